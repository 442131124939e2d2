# Reads and writes the bindings of an environment. It forces no promise, and runs no active one.
#
# `values` may hold promises. To give one of its elements a name, or to pass it on, would force it.

bindings_of <- function(env, names = base::names(env)) {
  is_active <- vapply(names, bindingIsActive, NA, env, USE.NAMES = FALSE)
  is_locked <- vapply(names, bindingIsLocked, NA, env, USE.NAMES = FALSE)
  list(
    values = .Internal(getVarsFromFrame(names[!is_active], env, FALSE)),
    active = sapply(names[is_active], activeBindingFunction, env, simplify = FALSE),
    locked = names[is_locked]
  )
}

bind <- function(bindings, env) {
  # In this order, `as.list` gives them as it did.
  if (length(bindings$values)) list2env(rev(bindings$values), env)
  for (name in names(bindings$active)) makeActiveBinding(name, bindings$active[[name]], env)
  for (name in bindings$locked) lockBinding(name, env)
}

unbind <- function(names, env) rm(list = names[names %in% base::names(env)], envir = env)

replace_binding <- function(name, value, env) {
  if (bindingIsLocked(name, env)) {
    unlockBinding(name, env)
    on.exit(lockBinding(name, env))
  }
  assign(name, value, env)
}

type_at <- function(values, index) .Internal(typeof(.subset2(values, index)))

types_in <- function(values) vapply(seq_along(values), function(i) type_at(values, i), "")

address_at <- function(values, index) {
  pointer <- as.character(list(.Internal(address(.subset2(values, index)))))
  substr(pointer, 11L, nchar(pointer) - 1L)
}

address_of <- function(x) address_at(list(x), 1L)

# Unlike `inherits`, it runs no method, and loads no package for an S4 class.
has_class <- function(x, class) class %in% attr(x, "class", exact = TRUE)
