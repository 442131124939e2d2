# What the loss of a part means for its variable, and the words for it.
#
# `losses` has the reason for each part, named by its path where that is known.

MOST_LOSSES_NAMED <- 3L
# Bytes up to which an object with a pointer of its own is no more than a handle.
SMALL <- 2^14

# Nothing of use would be left: it is a connection or a pointer, a function that Rcpp compiled, or
# a small object around a pointer, such as a DBI connection.
is_handle <- function(value, name, losses) {
  paths <- paths_of(losses)
  if (name %in% paths || (is.function(value) && POINTER %in% losses)) {
    return(TRUE)
  }
  steps <- substring(paths[losses == POINTER & startsWith(paths, name)], nchar(name) + 1L)
  is_wrapper <- is.object(value) && !has_class(value, "data.frame")
  is_wrapper && any(grepl("^[$@][^$@[]+$", steps)) && utils::object.size(value) <= SMALL
}

paths_of <- function(losses) {
  if (is.null(names(losses))) character(length(losses)) else names(losses)
}

# A sentence for each of the first few parts that the variable, or a node of it, has lost.
describe_changes <- function(name, own_losses, nodes, own_id) {
  in_node <- function(node) {
    losses <- node$prepared$losses
    is_environment <- is.null(node$stand_in)
    # An object's record calls it `x`.
    steps <- if (is_environment) paste0("$", paths_of(losses)) else sub("^x", "", paths_of(losses))
    describe(losses, if (identical(node$id, own_id)) {
      sprintf("`%s%s`", name, steps)
    } else if (is_environment) {
      sprintf("`%s`, in an environment that it holds,", paths_of(losses))
    } else {
      sprintf("`%s`, in a table that it holds,", steps)
    })
  }
  damaged <- Filter(function(node) length(node$prepared$losses), nodes)
  own <- describe(own_losses, sprintf("`%s`", paths_of(own_losses)))
  changes <- unique(c(own, unlist(lapply(damaged, in_node))))
  if ((more <- length(changes) - MOST_LOSSES_NAMED) > 0L) {
    changes <- c(changes[seq_len(MOST_LOSSES_NAMED)], sprintf("so were %d more", more))
  }
  as.list(as_text(changes))
}

describe <- function(losses, places) {
  sprintf("%s was lost (%s)", ifelse(nzchar(paths_of(losses)), places, "a part of it"), losses)
}
