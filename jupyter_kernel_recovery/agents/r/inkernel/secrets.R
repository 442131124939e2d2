# What the user keeps out of snapshots: the names in `.no_snapshot`, and the texts that they hold.

OPT_OUT <- ".no_snapshot"
# The server knows these words.
OPTED_OUT <- "listed in .no_snapshot"
SHORTEST_SECRET <- 4L
LONGEST_SECRET <- 200L
MOST_SECRETS <- 200L
SECRET_DEPTH <- 4L

listed_secrets <- function() {
  if (!OPT_OUT %in% names(globalenv())) {
    return(character())
  }
  values <- bindings_of(globalenv(), OPT_OUT)$values
  if (!isTRUE(types_in(values) %in% c("character", "NULL"))) {
    # Guessing could put on disk the very secret that the user meant to keep off it.
    stop(OPT_OUT, " must be a character vector of variable names, in quotes")
  }
  listed <- as.character(unclass(values[[1L]]))
  setdiff(c(listed, unlist(strsplit(listed, "[, ]+"))), c("", NA))
}

# Cells that name these stay off the disk, even once the list is changed or removed.
note_secrets <- function() {
  listed <- tryCatch(listed_secrets(), error = function(e) NULL)
  history$once_secret <- union(history$once_secret, listed)
}

# NULL if nothing has been listed.
find_secrets <- function() {
  listed <- listed_secrets()
  if (length(listed) || length(history$once_secret)) {
    held <- bindings_of(globalenv(), intersect(listed, names(globalenv())))$values
    texts <- texts_in(c(unname(held), list(Sys.getenv(c(listed, history$once_secret)))), SECRET_DEPTH)
    texts <- as_text(texts[!is.na(texts) & nchar(texts, "bytes") >= SHORTEST_SECRET])
    list(names = listed, texts = unique(substr(texts, 1L, LONGEST_SECRET)))
  }
}

texts_in <- function(values, depth) {
  first <- function(x) .subset(x, seq_len(min(length(unclass(x)), MOST_SECRETS)))
  texts_at <- function(index) {
    switch(type_at(values, index),
      character = first(values[[index]]),
      list = texts_in(first(values[[index]]), depth - 1L),
      environment = texts_in(first(bindings_of(values[[index]])$values), depth - 1L)
    )
  }
  if (depth > 0L) first(as.character(unlist(lapply(seq_along(values), texts_at))))
}

# Code that names a secret may spell it.
is_secret_code <- function(code, secrets) {
  any(vapply(c(secrets$names, secrets$texts, history$once_secret), mentions, NA, code = code))
}

holds_secret <- function(value, secrets) {
  if (!length(secrets$texts)) {
    return(FALSE)
  }
  bytes <- serialize(value, NULL)
  is_in <- function(text) length(grepRaw(charToRaw(text), bytes, fixed = TRUE)) > 0L
  any(vapply(secrets$texts, is_in, NA))
}

# A function keeps the text of the whole cell that defined it, in a `srcfile`.
spells_secret <- function(srcfile, secrets) {
  if (is.null(secrets) || !"lines" %in% names(srcfile)) {
    return(FALSE)
  }
  values <- bindings_of(srcfile, "lines")$values
  identical(types_in(values), "character") && is_secret_code(values[[1L]], secrets)
}

# The bindings of such a `srcfile`, with blanks for all but the text of its functions.
without_secrets <- function(values) {
  lines <- unlist(strsplit(paste0(values$lines, "\n"), "\n", fixed = TRUE))
  bytes <- lapply(lines, charToRaw)
  kept <- lapply(bytes, function(line) rep(charToRaw(" "), length(line)))
  keep_functions <- function(call) {
    if (!identical(call[[1L]], as.name("function"))) {
      return(lapply(Filter(is.call, as.list(call)), keep_functions))
    }
    span <- unclass(call[[4L]])
    for (line in span[[1L]]:span[[3L]]) {
      at <- seq_along(bytes[[line]])
      at <- at[(line > span[[1L]] | at >= span[[2L]]) & (line < span[[3L]] | at <= span[[4L]])]
      kept[[line]][at] <<- bytes[[line]][at]
    }
  }
  code <- tryCatch(parse(text = lines, keep.source = TRUE), error = function(e) NULL)
  lapply(Filter(is.call, as.list(code)), keep_functions)
  values$lines <- as_text(vapply(kept, rawToChar, ""))
  values[names(values) != "parseData"]
}
