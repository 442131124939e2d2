# Runs a row of a plan so that it leaves the kernel's other variables as they are.
#
# The server's `Replay` says what to do, and comes in the metadata of the cell's request.

# By name: the bindings that the last rows made before they were put back. NULL for a removal.
replays <- list2env(list(aside = list()))

SHIELDED_SETTINGS <- c("environ", "folder", "option")

# Returns what to call when the cell ends, if anything.
begin_replay <- function(cell) {
  order <- cell$replay
  if (isTRUE(order[["shield"]])) {
    return(shield(order))
  }
  if (!cell$is_silent) replays$aside <- list()
  if (length(names <- strings(order[["keeps"]]))) {
    kept <- each_binding(globalenv(), intersect(names, names(globalenv())))
    function() set_bindings(globalenv(), kept)
  }
}

shield <- function(order) {
  makes <- strings(order[["makes"]])
  before <- each_binding(globalenv())
  own <- before[setdiff(names(before), makes)]
  environments <- environments_in(own)
  contents <- lapply(environments, each_binding)
  settings <- lapply(SETTINGS[SHIELDED_SETTINGS], function(kind) kind$read())

  borrowed <- replays$aside[intersect(strings(order[["borrows"]]), names(replays$aside))]
  copies <- setdiff(intersect(strings(order[["copies"]]), names(own)), names(borrowed))
  copy_tables(globalenv(), copies)
  for (env in environments_in(own[copies])) copy_tables(env, names(env))
  set_bindings(globalenv(), borrowed)

  function() {
    after <- each_binding(globalenv())
    changed <- setdiff(differing(before, after), makes)
    for (name in setdiff(union(changed, strings(order[["binds"]])), makes)) {
      replays$aside[name] <- list(after[[name]])
    }
    if (isTRUE(order[["is_last"]])) replays$aside <- list()
    set_bindings(globalenv(), sapply(changed, function(name) before[[name]], simplify = FALSE))
    Map(put_back_contents, environments, contents)
    Map(put_back_settings, SETTINGS[SHIELDED_SETTINGS], settings)
  }
}

each_binding <- function(env, names = base::names(env)) {
  sapply(names, bindings_of, env = env, simplify = FALSE)
}

# A locked environment can neither gain nor lose a name, so a plain value is set where it is.
set_bindings <- function(env, bindings) {
  for (name in names(bindings)) {
    binding <- bindings[[name]]
    if (!environmentIsLocked(env)) {
      unbind(name, env)
    } else if (bindingIsLocked(name, env)) {
      unlockBinding(name, env)
    }
    if (!is.null(binding)) bind(binding, env)
  }
}

# By identity: an equal copy of a data.table is not that table.
differing <- function(before, after) {
  mark <- function(binding) {
    if (!is.null(binding)) c(address_at(c(binding$values, binding$active), 1L), binding$locked)
  }
  names <- union(names(before), names(after))
  names[!vapply(names, function(name) identical(mark(before[[name]]), mark(after[[name]])), NA)]
}

put_back_contents <- function(env, before) {
  changed <- differing(before, each_binding(env))
  if (environmentIsLocked(env)) changed <- intersect(changed, intersect(names(before), names(env)))
  set_bindings(env, sapply(changed, function(name) before[[name]], simplify = FALSE))
}

# What the cell adds stays: a package that it loads needs its options.
put_back_settings <- function(kind, before) {
  after <- kind$read()
  for (key in names(before)) {
    if (!identical(after[[key]], before[[key]])) kind$write(key, before[[key]])
  }
}

# All that the values lead to, but those of packages.
environments_in <- function(values) {
  graph <- new_graph()
  on.exit(close_graph(graph))
  inside <- function(x) tryCatch(look_into(graph, x)$nodes, error = function(e) integer())
  visit <- function(node) {
    env <- node$value[[1L]]
    inside(list(bindings_of(env), parent.env(env), attributes(env)))
  }
  numbers <- reach(graph, as.integer(unlist(lapply(values, inside))), visit)
  lapply(numbers, function(number) node_at(graph, number)$value[[1L]])
}

# A data.table is changed in place, so the cell gets a copy.
copy_tables <- function(env, names) {
  holds_table <- function(x) {
    typeof(x) == "list" && (is_data_table(x) || any(vapply(unclass(x), holds_table, NA)))
  }
  values <- if (isNamespaceLoaded("data.table")) bindings_of(env, names)$values
  for (name in names(values)[types_in(values) == "list"]) {
    if (holds_table(values[[name]])) replace_binding(name, data.table::copy(values[[name]]), env)
  }
}
