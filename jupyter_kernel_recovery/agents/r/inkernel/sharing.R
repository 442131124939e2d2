# Decides which entry each node is saved in, and in what order.

# An environment with more names than this is not searched for large values.
MOST_NAMES <- 1000L

# Nodes that one entry alone leads to go into it. The rest go into shared entries, which come first.
share_out <- function(graph, entries) {
  users <- vector("list", graph$count)
  for (index in which(vapply(entries, function(entry) is.null(entry$refusal), NA))) {
    for (number in entries[[index]]$reached) users[[number]] <- c(users[[number]], index)
  }
  used <- which(lengths(users) > 0L)
  groups <- split(used, vapply(users[used], paste, "", collapse = " "))
  # What a node refers to has all of its users, so it is in the same group or an earlier one.
  groups <- groups[order(-vapply(groups, function(group) length(users[[group[[1L]]]]), 0L))]
  shared <- list()
  for (group in groups) {
    records <- records_of(graph, group)
    indexes <- users[[group[[1L]]]]
    if (length(indexes) == 1L) {
      entries[[indexes]]$records <- c(records, entries[[indexes]]$records)
      next
    }
    name <- paste0("shared:", node_at(graph, group[[1L]])$id)
    shared[[name]] <- list(about = list(name = name, where = list("shared")), records = records)
    for (index in indexes) {
      entries[[index]]$about$needs <- c(entries[[index]]$about$needs, list(name))
    }
  }
  c(unname(shared), entries)
}

# An object has to be loaded before whatever refers to it. An environment can be filled later.
records_of <- function(graph, group) {
  is_object <- function(node) !is.null(node$stand_in)
  depth <- function(node) {
    inner <- Filter(is_object, lapply(node$prepared$nodes, node_at, graph = graph))
    1 + max(0, vapply(inner, depth, 0))
  }
  nodes <- lapply(group, node_at, graph = graph)
  rank <- vapply(nodes, function(node) if (is_object(node)) depth(node) else Inf, 0)
  do.call(c, lapply(nodes[order(rank)], function(node) split_record(node$prepared$record)))
}

# A large value gets a record of its own, so that a change beside it does not store it again.
split_record <- function(record) {
  values <- record$values
  is_large <- function(index) utils::object.size(values[index]) >= LARGE
  if (record$kind != "environment" || length(values) > MOST_NAMES || !is_large(seq_along(values))) {
    return(list(record))
  }
  large <- Filter(is_large, seq_along(values))
  apart <- lapply(large, function(i) list(kind = "binding", id = record$id, values = values[i]))
  record$values[large] <- list(NULL)
  c(apart, list(record))
}
