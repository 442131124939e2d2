# Makes a value fit to be saved: finds connections, pointers and data.tables in it, at any depth.
#
# It reads with `.subset2` and `attr`, so that no method of the user's is run.

CONNECTION <- "an open connection"
POINTER <- "an external pointer"
KERNEL <- "a part of the kernel itself"
NULL_POINTER <- unserialize(serialize(.Internal(address(NULL)), NULL))
# None of these is looked into.
PLAIN_TYPES <- c("NULL", "symbol", "environment", "builtin", "special", "char", "bytecode", "...")

# `record` has `values`, and maybe `attributes`. Returns it as it is to be saved, with the `nodes`
# that it refers to, the `losses` in it (the reason for each path), and a `refusal` if it cannot be.
prepare <- function(graph, record, is_table = FALSE) {
  seen <- look_into(graph, record)
  found <- list2env(list(graph = graph, losses = character()))
  refusal <- NULL
  if (length(seen$pointers)) {
    record$values <- mend_bindings(record$values, found, is_table)
    if (length(record$attributes)) {
      record$attributes <- mend_bindings(record$attributes, found, FALSE)
    }
    seen <- look_into(graph, record)
    left <- Filter(Negate(is_inert), seen$pointers)
    # Its number would be that of some other connection.
    if (any(vapply(left, is_connection_id, NA, graph))) {
      refusal <- "it holds a connection inside a call or `...`"
    }
    if (length(left) && !POINTER %in% found$losses) found$losses <- c(found$losses, POINTER)
  }
  losses <- c(found$losses, if (seen$holds_kernel) KERNEL)
  list(record = record, nodes = seen$nodes, losses = losses, refusal = refusal)
}

mend_bindings <- function(values, found, is_table) {
  types <- types_in(values)
  for (index in which(!types %in% PLAIN_TYPES)) {
    name <- names(values)[[index]]
    if (types[[index]] != "promise") {
      values[index] <- list(mend(values[[index]], name, found, is_table))
    } else if (is_forced_with_pointers(values[index], found$graph)) {
      values[index] <- list(mend(get(name, list2env(values[index])), name, found))
    }
  }
  values
}

# Pointers that are not in its code are in its value, so it has one.
is_forced_with_pointers <- function(binding, graph) {
  has_pointers <- function(x) length(look_into(graph, x)$pointers) > 0L
  if (!has_pointers(binding)) {
    return(FALSE)
  }
  code <- do.call(substitute, list(as.name(names(binding)), list2env(binding)))
  !is.language(code) || !has_pointers(code)
}

mend <- function(x, path, found, is_table = FALSE) {
  type <- typeof(x)
  if (type %in% c("externalptr", "weakref")) {
    if (!is_inert(x)) found$losses[[path]] <- POINTER
    return(x)
  }
  if (type == "integer" && has_class(x, "connection") && !is.null(attr(x, "conn_id"))) {
    if (is_open_connection(x)) found$losses[[path]] <- CONNECTION
    # No connection has this number, so it behaves as one that was closed.
    return(structure(-1L, class = attr(x, "class")))
  }
  if (!is_table && is_data_table(x)) {
    return(stand_in_for(found$graph, x))
  }
  if (type == "list") x <- mend_elements(x, path, found)
  mend_attributes(x, path, found)
}

mend_elements <- function(x, path, found) {
  class <- attr(x, "class", exact = TRUE)
  attr(x, "class") <- NULL
  names <- attr(x, "names", exact = TRUE)
  for (index in which(may_hold_pointers(x))) {
    is_named <- isTRUE(nzchar(names[index], keepNA = TRUE))
    step <- if (is_named) paste0("$", names[[index]]) else sprintf("[[%d]]", index)
    x[index] <- list(mend(x[[index]], paste0(path, step), found))
  }
  attr(x, "class") <- class
  x
}

mend_attributes <- function(x, path, found) {
  parts <- attributes(x)
  parts <- parts[setdiff(names(parts), c("class", "srcref"))]
  for (name in names(parts)[may_hold_pointers(parts)]) {
    place <- if (isS4(x)) paste0(path, "@", name) else sprintf('attr(%s, "%s")', path, name)
    # By this a data.table tells whether it has been copied. The reader has it made anew.
    mended <- if (name == ".internal.selfref") NULL_POINTER else mend(parts[[name]], place, found)
    if (address_of(mended) != address_of(parts[[name]])) attr(x, name) <- mended
  }
  x
}

may_hold_pointers <- function(values) {
  may <- function(index) {
    type <- type_at(values, index)
    type %in% c("list", "externalptr", "weakref") ||
      !(type %in% c(PLAIN_TYPES, "promise") || is.null(attributes(.subset2(values, index))))
  }
  vapply(seq_along(values), may, NA)
}

is_data_table <- function(x) typeof(x) == "list" && has_class(x, "data.table")

# It points at nothing: it is null, or a token such as those of S4 classes and data.tables.
is_inert <- function(pointer) {
  if (typeof(pointer) != "externalptr") {
    return(FALSE)
  }
  class_key <- get0(".newExternalptr", asNamespace("methods"), ifnotfound = function() NULL)()
  tokens <- list(NULL_POINTER, class_key, .Internal(address(NULL)))
  # `identical` would also compare their attributes.
  as.character(list(pointer)) %in% as.character(tokens)
}

# R gives the number of a closed connection to the next that is opened.
is_open_connection <- function(x) {
  number <- unclass(x)[[1L]]
  number %in% getAllConnections() &&
    identical(attr(getConnection(number), "conn_id"), attr(x, "conn_id"))
}

is_connection_id <- function(pointer, graph) {
  bytes <- function(x) serialize(x, NULL, refhook = function(y) if (is.environment(y)) "")
  identical(bytes(pointer), bytes(attr(graph$sink, "conn_id")))
}
