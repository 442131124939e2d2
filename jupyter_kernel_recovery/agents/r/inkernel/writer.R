# Streams a snapshot's entries to the courier, which stores them. Its end is `courier/store.py`.

# The courier's exit status when the server has made room for what did not fit.
MORE_ROOM <- 3L

courier_command <- function(...) {
  words <- as_path(c(strings(agent$setup$courier), ...))
  # R adds folders to it, where the server's Python could find another Python's library.
  libraries <- shQuote(as_path(agent$setup$library_path), "sh")
  command <- paste(shQuote(words, "sh"), collapse = " ")
  sprintf("export LD_LIBRARY_PATH=%s; exec %s", libraries, command)
}

# Returns whether another try would have more room.
write_snapshot <- function(job, trying) {
  graph <- new_graph(find_secrets())
  settings <- changed_settings()
  # When R crashes it runs `rm` on its temp folder, and this one is the kernel's.
  Sys.setenv(PATH = nullfile())
  entries <- gather_entries(graph, settings, job$harms, trying)
  # From here on, to stand still is to wait for the disk.
  trying(NULL)
  stream <- pipe(courier_command("store"), "wb")
  mark <- readBin(file("/dev/urandom", "rb", raw = TRUE), "raw", 16L)
  say <- function(...) writeBin(c(mark, json_line(list(...))), stream)
  send <- function() {
    say("job", job_fields(job))
    for (entry in entries) write_entry(entry, graph, stream, say)
    say("commit", session_fields(job, graph$secrets))
    flush(stream)
  }
  # A courier that gives up closes the pipe, and says why itself.
  problem <- tryCatch(send(), error = identity)
  status <- tryCatch(close(stream), error = function(e) 0L)
  if (!file.exists(outcome_file_of(job$holder)) && inherits(problem, "error")) stop(problem)
  isTRUE(status %in% c(MORE_ROOM, MORE_ROOM * 256L))
}

write_entry <- function(entry, graph, stream, say) {
  if (!is.null(entry$refusal)) {
    return(say("lost", c(entry$about, reason = as_text(entry$refusal))))
  }
  say("entry", c(entry$about, records = length(entry$records)))
  is_apart <- FALSE
  for (record in entry$records) {
    was_apart <- is_apart
    is_apart <- record$kind != "environment"
    if (length(entry$records) > 1L && (is_apart || was_apart)) say("cut", NULL)
    serialize(record, stream, xdr = FALSE, refhook = function(x) reference_to(graph, x))
  }
}

job_fields <- function(job) {
  list(
    folder = snapshots$target$folder, quota = snapshots$target$quota, cgroup = snapshots$cgroup,
    holder = job$holder, outcome = as_text(outcome_file_of(job$holder)),
    may_ask_for_room = job$may_ask_for_room
  )
}

session_fields <- function(job, secrets) {
  runs <- history$runs
  column <- function(field, none) {
    vapply(runs, function(run) if (is.null(run[[field]])) none else run[[field]], none)
  }
  code <- column("code", NA_character_)
  code[vapply(code, is_secret_code, NA, secrets)] <- NA
  list(
    as_of = history$as_of, taken = unclass(job$taken), runtime = agent$runtime,
    has_secrets = !is.null(secrets), counts = I(column("count", 0L)), code = I(code),
    cell_ids = I(column("cell_id", NA_character_)), outcomes = I(column("outcome", ""))
  )
}
