# Turns the session into a snapshot's entries: one for each variable and setting, and one for each
# set of nodes that the same of those share. An entry has `about`, for the manifest, and `records`.

SETTING <- "setting:"

# `trying(name)` is called before each value is first touched.
gather_entries <- function(graph, settings, harms, trying) {
  attempt <- function(name, make) {
    if (name %in% names(harms)) {
      return(list(refusal = harms[[name]]))
    }
    trying(name)
    tryCatch(make(), error = function(e) list(refusal = paste("saving it failed:", message_of(e))))
  }
  names <- users_names()
  names <- names[order(as_text(names), method = "radix")]
  twins <- addresses_with_several_names(names)
  variables <- lapply(names, function(name) {
    entry <- attempt(as_text(name), function() variable_entry(graph, name, twins))
    origin <- if (is.null(entry$refusal)) origin_of(name) else maker_of(name)
    entry$about <- c(list(name = as_text(name)), origin, entry$about)
    entry
  })
  settings <- lapply(settings, function(setting) {
    name <- paste0(SETTING, as_text(setting$label))
    entry <- attempt(name, function() setting_entry(graph, setting))
    entry$about <- c(list(name = name, where = list(setting$kind)), entry$about)
    entry
  })
  share_out(graph, c(variables, settings))
}

addresses_with_several_names <- function(names) {
  values <- bindings_of(globalenv(), names)$values
  is_data <- !types_in(values) %in% c(PLAIN_TYPES, "promise")
  addresses <- vapply(which(is_data), address_at, "", values = values)
  addresses[duplicated(addresses)]
}

variable_entry <- function(graph, name, twins) {
  if (name %in% graph$secrets$names) {
    return(list(refusal = OPTED_OUT))
  }
  record <- c(list(kind = "variable"), bindings_of(globalenv(), name))
  type <- c(types_in(record$values), "active")[[1L]]
  value <- if (!type %in% c("active", "promise", "symbol")) record$values[[1L]]
  if (address_of(value) %in% twins && utils::object.size(value) >= LARGE) {
    record$values[[1L]] <- stand_in_for(graph, value)
  }
  entry <- entry_of(graph, record, name, address_of(value))
  if (is_handle(value, name, entry$own_losses)) {
    return(list(refusal = entry$own_losses[[1L]]))
  }
  role <- if (startsWith(name, ".__") || name == ".requireCachedGenerics") {
    "metadata"
  } else if (type == "closure") {
    "definition"
  }
  is_fixed <- !length(entry$reached) && type != "active"
  entry$about <- c(entry$about, role = role, list(fixed = is_fixed))
  entry
}

setting_entry <- function(graph, setting) {
  if (!is.null(setting$refusal)) {
    return(list(refusal = setting$refusal))
  }
  if (isTRUE(setting$key %in% graph$secrets$names)) {
    return(list(refusal = OPTED_OUT))
  }
  if (setting$kind != "packages" && holds_secret(setting$value, graph$secrets)) {
    return(list(refusal = paste("it holds a value that is", OPTED_OUT)))
  }
  record <- list(kind = "setting", key = setting$key, values = list(value = setting$value))
  entry <- entry_of(graph, record, "value", NULL)
  if ("value" %in% names(entry$own_losses)) {
    return(list(refusal = entry$own_losses[["value"]]))
  }
  entry$about <- c(entry$about, list(early = SETTINGS[[setting$kind]]$is_early))
  entry$about$changes <- c(entry$about$changes, as.list(setting$caveat))
  entry
}

# `own_id` is the id that the value itself has, if it is a node.
entry_of <- function(graph, record, name, own_id) {
  prepared <- prepare(graph, record)
  reached <- reach(graph, prepared$nodes, function(node) prepared_node(graph, node)$nodes)
  nodes <- lapply(reached, node_at, graph = graph)
  refusals <- c(prepared$refusal, unlist(lapply(nodes, function(node) node$prepared$refusal)))
  list(
    records = list(prepared$record), reached = reached, refusal = refusals[1L],
    own_losses = prepared$losses,
    about = list(changes = describe_changes(name, prepared$losses, nodes, own_id))
  )
}

prepared_node <- function(graph, node) {
  if (is.null(node$prepared)) {
    value <- node$value[[1L]]
    node$prepared <- if (is.null(node$stand_in)) {
      prepare(graph, environment_record(graph, value, node$id))
    } else {
      prepare(graph, list(kind = "object", id = node$id, values = list(x = value)), is_table = TRUE)
    }
  }
  node$prepared
}

environment_record <- function(graph, env, id) {
  record <- c(list(kind = "environment", id = id), bindings_of(env), list(
    reference = reference_to(graph, env), parent = parent.env(env), attributes = attributes(env),
    is_locked = environmentIsLocked(env), is_s4 = isS4(env)
  ))
  if (has_class(env, "srcfile") && spells_secret(env, graph$secrets)) {
    record$values <- without_secrets(record$values)
  }
  record
}
