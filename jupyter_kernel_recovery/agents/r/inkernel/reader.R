# Reads an entry's records, and makes the nodes that they describe.

# It keeps the nodes by id, for all the entries of one restore.
new_reader <- function() list2env(list(nodes = new.env(), apart = new.env()))

# Returns the entry's own record, which a shared entry does not have.
read_entry <- function(reader, stream, count) {
  for (index in seq_len(count)) {
    # R would only warn of a package that is gone, and use the global environment in its place.
    record <- withCallingHandlers(
      unserialize(stream, refhook = function(name) quietly(resolve(reader, name))),
      warning = function(condition) stop(conditionMessage(condition), call. = FALSE)
    )
    switch(record$kind,
      object = reader$nodes[[record$id]] <- revived(record$values$x),
      binding = reader$apart[[record$id]] <- c(reader$apart[[record$id]], record$values),
      environment = fill_environment(reader, record),
      return(record)
    )
  }
}

resolve <- function(reader, name) {
  switch(name[[1L]],
    environment = {
      id <- name[[2L]]
      size <- as.integer(name[[3L]])
      if (is.null(reader$nodes[[id]])) reader$nodes[[id]] <- new.env(size > 0L, emptyenv(), size)
      reader$nodes[[id]]
    },
    object = get(name[[2L]], reader$nodes, inherits = FALSE),
    package = get(name[[3L]], asNamespace(name[[2L]]), inherits = FALSE),
    attached = as.environment(name[[2L]]),
    kernel = new.env(parent = emptyenv()),
    stop("it has a reference of an unknown kind")
  )
}

# A data.table is read without the spare room that `:=` needs to add a column by reference.
revived <- function(x) {
  if (is_data_table(x) && requireNamespace("data.table", quietly = TRUE)) {
    return(data.table::setalloccol((x)))
  }
  x
}

fill_environment <- function(reader, record) {
  env <- resolve(reader, record$reference)
  apart <- reader$apart[[record$id]]
  record$values[names(apart)] <- apart
  bind(record, env)
  parent.env(env) <- record$parent
  # These change the environment itself, since none is ever copied.
  attributes(env) <- record$attributes
  if (record$is_s4) asS4(env, complete = FALSE)
  if (record$is_locked) lockEnvironment(env)
}
