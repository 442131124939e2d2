# The packages that are loaded, and the search path in its order.

is_package <- function(names) startsWith(names, "package:")

# In a cell or in the profile.
attached_by_user <- function() {
  names <- setdiff(search(), c(".GlobalEnv", "Autoloads", IRKERNEL_ON_PATH))
  sapply(names[!is_package(names)], as.environment, simplify = FALSE)
}

read_packages <- function() {
  loaded <- setdiff(sort(loadedNamespaces()), c("base", "parallel"))
  attached <- intersect(sub("^package:", "", search()[is_package(search())]), loaded)
  in_part <- function(package) {
    names <- names(as.environment(paste0("package:", package)))
    exports <- getNamespaceExports(package)
    if (!all(exports[!startsWith(exports, ".__")] %in% names)) intersect(exports, names)
  }
  list(
    search = search(),
    versions = vapply(loaded, getNamespaceVersion, ""),
    libraries = vapply(loaded, function(package) dirname(getNamespaceInfo(package, "path")), ""),
    only = sapply(attached, in_part, simplify = FALSE)
  )
}

# One package that fails costs only itself. Returns the names of what is `restored`, and the reason
# for each that is `lost`. With `only_adds`, nothing that is attached is moved or removed.
# `why_failed(label, work)` does the work, and gives NULL if that went well.
write_packages <- function(saved, only_adds, why_failed) {
  lost <- list()
  attempt <- function(label, work) {
    if (is.null(lost[[label]])) lost[[label]] <<- why_failed(label, work)
  }
  libraries <- function(package) c(saved$libraries[names(saved$libraries) == package], .libPaths())
  for (package in names(saved$versions)) {
    attempt(sprintf("library(%s)", package), loadNamespace(package, libraries(package)))
  }
  before <- search()
  for (name in if (!only_adds) setdiff(before[is_package(before)], saved$search)) {
    attempt(sprintf("detach(%s)", name), detach(name, character.only = TRUE, force = TRUE))
  }
  below <- "package:base"
  for (name in rev(setdiff(saved$search, c(".GlobalEnv", below)))) {
    package <- sub("^package:", "", name)
    attempt(label_on_path(name), {
      is_too_low <- isTRUE(match(name, search()) > match(below, search()))
      if (is_too_low && is_package(name) && !only_adds) {
        detach(name, character.only = TRUE, force = TRUE)
      }
      if (!name %in% search()) {
        attach_at(match(below, search()), name, libraries(package), saved$only[[package]])
      }
      below <- name
    })
  }
  for (name in setdiff(saved$search[duplicated(saved$search)], agent$first_search)) {
    lost[[sprintf("a second %s", label_on_path(name))]] <- "only the first of a name is saved"
  }
  for (package in intersect(names(saved$versions), loadedNamespaces())) {
    versions <- c(saved$versions[[package]], getNamespaceVersion(package))
    if (versions[[1L]] != versions[[2L]]) {
      words <- sprintf("it was version %s, and is now %s", versions[[1L]], versions[[2L]])
      lost[[sprintf("library(%s)", package)]] <- words
    }
  }
  added <- setdiff(search(), before)
  list(restored = label_on_path(rev(added[is_package(added)])), lost = lost)
}

attach_at <- function(position, name, libraries, only) {
  if (!is_package(name)) {
    return(attach(NULL, position, name))
  }
  arguments <- list(
    sub("^package:", "", name),
    pos = position, lib.loc = libraries, character.only = TRUE, warn.conflicts = FALSE
  )
  do.call(library, c(arguments, if (!is.null(only)) list(include.only = only)))
}

label_on_path <- function(names) {
  sprintf("%s(%s)", ifelse(is_package(names), "library", "attach"), sub("^package:", "", names))
}
