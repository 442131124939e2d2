# Which cell each execution count was, and which cell made each variable. Plans are made from it.
#
# It never looks at a value. R would count that reference, and copy the value at its next change.

history <- new.env()

MOST_RUNS <- 2000L
LONGEST_CODE <- 2L^17L

begin_history <- function(as_of = 0L, runs = list(), origins = list()) {
  history$as_of <- as_of
  history$has_run <- as_of > 0L
  history$runs <- runs
  history$origins <- list2env(origins, parent = emptyenv(), hash = TRUE)
  history$names <- names(globalenv())
}

note_run <- function(cell, outcome) {
  history$has_run <- TRUE
  if (exists(OPT_OUT, globalenv(), inherits = FALSE)) note_secrets()
  if (is.null(cell$count)) {
    return()
  }
  code <- if (nchar(cell$code, "bytes") <= LONGEST_CODE) cell$code
  run <- list(count = cell$count, cell_id = cell$cell_id, outcome = outcome, code = code)
  runs <- c(history$runs, list(run))
  history$runs <- if (length(runs) > MOST_RUNS) runs[-1L] else runs
  history$as_of <- cell$count
  present <- names(globalenv())
  for (name in present[!present %in% history$names]) {
    history$origins[[name]] <- list(cell = cell$count, cell_id = cell$cell_id)
  }
  history$names <- present
}

# The cell after which the name was first there.
origin_of <- function(name) {
  origin <- history$origins[[name]]
  list(cell = origin[["cell"]], cell_id = origin[["cell_id"]])
}

# The last cell whose code assigns to the name. That is dearer to find, so it is for what is lost.
maker_of <- function(name) {
  first <- origin_of(name)
  for (run in rev(history$runs)) {
    if (isTRUE(run$count <= first$cell)) break
    if (run$outcome == "ok" && mentions(run$code, name) && assigns(run$code, name)) {
      return(list(cell = run$count, cell_id = run$cell_id))
    }
  }
  first
}

mentions <- function(code, text) {
  !is.null(code) && any(grepl(as_text(text), code, fixed = TRUE, useBytes = TRUE))
}

assigns <- function(code, name) {
  is_among <- function(calls) any(vapply(Filter(is.call, as.list(calls)), is_in, NA))
  is_in <- function(call) {
    verb <- if (is.name(call[[1L]])) as.character(call[[1L]]) else ""
    if (verb %in% c("<-", "=", "<<-") && identical(call[[2L]], as.name(name))) {
      return(TRUE)
    }
    !verb %in% c("function", "local") && is_among(call)
  }
  tryCatch(is_among(parse(text = code, keep.source = FALSE)), error = function(e) FALSE)
}
