# What cells change outside their variables. Each kind reads a named list, and writes one item.
#
# Only what differs from the kernel's start is saved, so the server's environment stays off disk.

setting_kind <- function(label, read, write, is_early = FALSE, is_always_saved = FALSE) {
  as.list(environment())
}

# A kind with one item. `read()` gives NULL if there is nothing to say.
single_setting <- function(label, read, write, ...) {
  write_item <- function(key, value) write(value)
  setting_kind(function(key) label, function() list(it = read()), write_item, ...)
}

of_package <- function(package, read) function() if (isNamespaceLoaded(package)) read()

LOCALE_PARTS <- c("LC_COLLATE", "LC_CTYPE", "LC_MONETARY", "LC_NUMERIC", "LC_TIME", "LC_MESSAGES")

# In the order in which they are put back. The early ones come before the variables.
SETTINGS <- list(
  environ = setting_kind(
    function(name) paste0("$", name),
    function() environment_variables(),
    function(name, value) {
      if (is.null(value)) Sys.unsetenv(name) else do.call(Sys.setenv, `names<-`(list(value), name))
    },
    is_early = TRUE
  ),
  folder = single_setting("working folder", getwd, function(path) {
    if (is.null(path) || !dir.exists(path)) stop("the folder is gone")
    setwd(path)
  }, is_early = TRUE),
  umask = single_setting("umask", function() Sys.umask(NA), Sys.umask, is_early = TRUE),
  locale = setting_kind(
    function(part) sprintf("locale (%s)", part),
    function() sapply(LOCALE_PARTS, Sys.getlocale, simplify = FALSE),
    function(part, name) if (!nzchar(Sys.setlocale(part, name))) stop("there is no such locale"),
    is_early = TRUE
  ),
  libraries = single_setting(".libPaths()", function() .libPaths(), function(paths) {
    # Before R 4.1 it always adds the site's libraries.
    if (getRversion() >= "4.1") .libPaths(paths, include.site = FALSE) else .libPaths(paths)
  }, is_early = TRUE),
  packages = single_setting(
    # The loader has `write_packages` put them back, one by one.
    "packages", function() read_packages(), NULL,
    is_early = TRUE, is_always_saved = TRUE
  ),
  attached = setting_kind(
    function(name) sprintf("attach(%s)", name),
    function() lapply(attached_by_user(), bindings_of),
    function(name, bindings) if (!is.null(bindings)) bind(bindings, as.environment(name))
  ),
  method = setting_kind(
    function(key) sprintf("S3 method %s", key),
    function() registered_methods(),
    function(key, method) {
      parts <- strsplit(key, "::", fixed = TRUE)[[1L]]
      if (!is.null(method)) assign(parts[[2L]], method, s3_table_of(parts[[1L]]))
    }
  ),
  hook = setting_kind(
    function(name) sprintf("setHook(%s)", name),
    function() Filter(function(hooks) any(vapply(c(hooks), is_users, NA)), as.list(.userHooksEnv)),
    function(name, hooks) setHook(name, hooks, "replace")
  ),
  option = setting_kind(
    function(name) sprintf("options(%s)", name),
    function() options(),
    function(name, value) options(`names<-`(list(value), name))
  ),
  palette = single_setting(
    "palette()", function() grDevices::palette(), function(colours) grDevices::palette(colours)
  ),
  theme = single_setting(
    "ggplot2 theme",
    of_package("ggplot2", function() ggplot2::theme_get()),
    function(theme) ggplot2::theme_set(theme)
  ),
  # Last, since to load a package may draw numbers.
  random = single_setting(
    "random state",
    function() list(kinds = RNGkind(), seed = globalenv()[[".Random.seed"]]),
    function(state) {
      do.call(RNGkind, as.list(state$kinds))
      unbind(".Random.seed", globalenv())
      if (!is.null(state$seed)) assign(".Random.seed", state$seed, globalenv())
    }
  )
)

note_first_settings <- function() {
  agent$first_search <- search()
  agent$first_settings <- lapply(SETTINGS, function(kind) if (!kind$is_always_saved) kind$read())
}

changed_settings <- function() {
  of_kind <- function(name) {
    kind <- SETTINGS[[name]]
    first <- agent$first_settings[[name]]
    present <- kind$read()
    keys <- union(names(present), names(first))
    lapply(keys[!vapply(keys, function(k) identical(present[[k]], first[[k]]), NA)], function(key) {
      value <- present[[key]]
      caveat <- if (name == "random" && value$kinds[[2L]] == "Box-Muller") {
        "Box-Muller keeps every second number where it cannot be saved"
      }
      list(kind = name, key = key, label = kind$label(key), value = value, caveat = caveat)
    })
  }
  or_unsaved <- function(name) {
    tryCatch(of_kind(name), error = function(e) {
      list(unsaved_setting(SETTINGS[[name]]$label("..."), paste("reading failed:", message_of(e))))
    })
  }
  c(do.call(c, lapply(names(SETTINGS), or_unsaved)), unsaved_settings())
}

unsaved_settings <- function() {
  files <- unlist(lapply(.Devices, attr, "filepath"))
  labels <- c(
    if (sink.number() > 0L) "sink()",
    sprintf("graphics device (%s)", setdiff(files, nullfile()))
  )
  lapply(labels, unsaved_setting, "it was open")
}

unsaved_setting <- function(label, why) list(kind = "unsaved", label = label, refusal = why)

# `Sys.getenv()` fails on a value that is not valid in the locale.
environment_variables <- function() {
  pairs <- .Internal(Sys.getenv(character(), ""))
  values <- as.list(sub("^[^=]*=", "", pairs, useBytes = TRUE))
  `names<-`(values, sub("(?s)=.*", "", pairs, useBytes = TRUE, perl = TRUE))
}

is_users <- function(f) {
  typeof(f) == "closure" && identical(topenv(environment(f), NULL), globalenv())
}

s3_table_of <- function(package) asNamespace(package)[[".__S3MethodsTable__."]]

# Those that a cell gave to `registerS3method` or `.S3method`.
registered_methods <- function() {
  found <- list()
  for (package in loadedNamespaces()) {
    table <- s3_table_of(package)
    values <- if (!is.null(table)) .Internal(getVarsFromFrame(names(table), table, FALSE))
    for (name in names(values)[types_in(values) == "closure"]) {
      if (is_users(values[[name]])) {
        found[[paste0(package, "::", name)]] <- values[[name]]
      }
    }
  }
  found
}
