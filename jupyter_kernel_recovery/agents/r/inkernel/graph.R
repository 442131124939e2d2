# What values refer to. Each environment, data.table, and large value with several names is a
# *node*: it is saved once, apart from all that hold it, so that it is shared after a restore too.

# Bytes from which a value is worth keeping apart.
LARGE <- 2^20

new_graph <- function(secrets = NULL) {
  graph <- new.env()
  graph$secrets <- secrets
  # By address: the stored name of each environment or stand-in; and the number of each node.
  graph$references <- new.env()
  graph$numbers <- new.env()
  graph$nodes <- new.env()
  graph$count <- 0L
  graph$sink <- file(nullfile(), "wb", raw = TRUE)
  for (env in c(kernel_environments(), environment(new_graph))) {
    graph$references[[address_of(env)]] <- "kernel"
  }
  for (name in search()[-1L]) {
    graph$references[[address_of(as.environment(name))]] <- c("attached", name)
  }
  graph
}

close_graph <- function(graph) close(graph$sink)

node_at <- function(graph, number) graph$nodes[[sprintf("%d", number)]]

add_node <- function(graph, id, value) {
  graph$numbers[[id]] <- graph$count <- graph$count + 1L
  graph$nodes[[sprintf("%d", graph$count)]] <- list2env(list(id = id, value = list(value)))
}

# What `serialize` is to write in place of an environment. NULL has it write the thing itself.
reference_to <- function(graph, x) {
  if (typeof(x) != "environment" || (has_class(x, "srcfile") && !spells_secret(x, graph$secrets))) {
    return(NULL)
  }
  if (is.null(graph$knows_packages)) note_package_environments(graph)
  id <- address_of(x)
  if (is.null(graph$references[[id]])) {
    add_node(graph, id, x)
    graph$references[[id]] <- c("environment", id, sprintf("%09d", table_size(x)))
  }
  graph$references[[id]]
}

# Zero for a function's frame, which has no hash table.
table_size <- function(env) sum(env.profile(env)$size)

# Such as ggplot2's `GeomPoint`. The new kernel has its own, and a copy would not be that.
note_package_environments <- function(graph) {
  graph$knows_packages <- TRUE
  # Only rlang can tell which have been loaded. IRkernel needs it, by way of pillar.
  packages <- if (isNamespaceLoaded("rlang")) sort(setdiff(loadedNamespaces(), "base"))
  for (package in packages) {
    space <- asNamespace(package)
    names <- names(space)
    names <- names[!(rlang::env_binding_are_lazy(space, names) | startsWith(names, ".__"))]
    values <- mget(names[!rlang::env_binding_are_active(space, names)], space)
    for (index in which(types_in(values) == "environment")) {
      id <- address_at(values, index)
      if (is.null(graph$references[[id]])) {
        graph$references[[id]] <- c("package", package, names(values)[[index]])
      }
    }
  }
}

# An environment that takes the place of a value, since `serialize` asks us only about those.
stand_in_for <- function(graph, value) {
  id <- address_of(value)
  if (is.null(graph$numbers[[id]])) {
    node <- add_node(graph, id, value)
    node$stand_in <- new.env()
    graph$references[[address_of(node$stand_in)]] <- c("object", id)
  }
  node_at(graph, graph$numbers[[id]])$stand_in
}

# A trial of saving the value: the nodes that it refers to, and the pointers that it holds.
look_into <- function(graph, value) {
  nodes <- integer()
  pointers <- list()
  holds_kernel <- FALSE
  serialize(value, graph$sink, xdr = FALSE, refhook = function(x) {
    reference <- reference_to(graph, x)
    if (typeof(x) != "environment") {
      pointers[[length(pointers) + 1L]] <<- x
    } else if (identical(reference, "kernel")) {
      holds_kernel <<- TRUE
    } else if (isTRUE(reference[1L] %in% c("environment", "object"))) {
      nodes[[length(nodes) + 1L]] <<- graph$numbers[[reference[[2L]]]]
    }
    reference
  })
  list(nodes = unique(nodes), pointers = pointers, holds_kernel = holds_kernel)
}

# The numbers of all the nodes that these lead to. `visit(node)` gives a node's own.
reach <- function(graph, numbers, visit) {
  graph$journey <- journey <- sum(graph$journey, 1L)
  found <- integer()
  waiting <- numbers
  done <- 0L
  while (done < length(waiting)) {
    done <- done + 1L
    node <- node_at(graph, waiting[[done]])
    if (!identical(node$journey, journey)) {
      node$journey <- journey
      found[[length(found) + 1L]] <- waiting[[done]]
      further <- visit(node)
      waiting[length(waiting) + seq_along(further)] <- further
    }
  }
  found
}
