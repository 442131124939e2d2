# A fork that holds the kernel's state, and has it written unless a newer fork takes its place.
#
# A worker does the writing. If a value crashes or hangs it, another worker leaves that value out.

LOOK_MS <- 20L
# Seconds for which a worker may sleep over one value.
ASLEEP <- 3
MOST_WORKERS <- 12L
MOST_REQUESTS <- 2L
# As the server knows them.
HOLDER_NAME <- "kernel-state"
WRITER_NAME <- "kernel-snapshot"
DISMISSED <- "dismissed"

dismissal_of <- function(pid) file.path(agent$folder, sprintf("dismiss-%d", pid))

# It has why there is no snapshot, or nothing if there is one.
outcome_file_of <- function(pid) file.path(agent$folder, sprintf("outcome-%d", pid))

hold <- function(seconds, kernel, older, taken) {
  pid <- Sys.getpid()
  outcome <- tryCatch(
    {
      write_text(HOLDER_NAME, "/proc/self/comm")
      close_descriptors()
      write_text("1000", "/proc/self/oom_score_adj")
      if (is_dismissed_within(seconds, kernel, older)) DISMISSED else run_workers(taken)
    },
    error = message_of
  )
  if (!is.null(outcome)) write_text(outcome, outcome_file_of(pid))
}

# It also waits for older holders, so that snapshots land in order.
is_dismissed_within <- function(seconds, kernel, older) {
  dismissal <- dismissal_of(Sys.getpid())
  until <- now() + seconds
  while (!file.exists(dismissal)) {
    older <- Filter(is_holder, older)
    if (!length(older) && (now() >= until || !is_running(kernel))) {
      return(FALSE)
    }
    pause(LOOK_MS)
  }
  TRUE
}

is_holder <- function(pid) {
  name <- function() read_lines(sprintf("/proc/%d/comm", pid))
  # One that has not yet named itself is called as the kernel is.
  ours <- c(HOLDER_NAME, WRITER_NAME, agent$process_name)
  is_running(pid) && tryCatch(name() %in% ours, error = function(e) FALSE)
}

# Returns why there is no snapshot. NULL if the courier has said how it went.
run_workers <- function(taken) {
  write_text(WRITER_NAME, "/proc/self/comm")
  tools::psnice(value = min(19L, tools::psnice() + 10L))
  job <- list(holder = Sys.getpid(), taken = taken, harms = character(), requests = 0L)
  for (attempt in seq_len(MOST_WORKERS)) {
    job$may_ask_for_room <- job$requests < MOST_REQUESTS
    ending <- watch_worker(fork_child(function() work_on(job)))
    if (!is.null(ending$harm) && !is.null(ending$at)) {
      job$harms[[ending$at]] <- paste("saving it", ending$harm)
    } else if (isTRUE(ending$has_more_room)) {
      job$requests <- job$requests + 1L
    } else {
      return(if (is.null(ending$harm)) ending$error else paste("writing it", ending$harm))
    }
  }
  "too many variables crash or hang when they are saved"
}

work_on <- function(job) {
  ending <- tryCatch(
    list(has_more_room = write_snapshot(job, function(name) tell_parent(list(at = name)))),
    error = function(e) list(error = message_of(e))
  )
  tell_parent(c(ending, is_last = TRUE))
}

# Returns the worker's last word; or else what befell it, and the value that it was `at`.
watch_worker <- function(pid) {
  on.exit(kill_process(pid))
  at <- ticks <- NULL
  asleep <- 0
  repeat {
    if (has_news(pid, LOOK_MS / 1000)) {
      said <- hear_child(pid)
      if (is.null(said)) {
        on.exit()
        return(list(harm = "ends the process", at = at))
      }
      if (isTRUE(said$is_last)) {
        return(said)
      }
      at <- said$at
      asleep <- 0
    } else if (!is.null(at)) {
      status <- status_of(pid)
      is_still <- identical(status$state, "S") && identical(status$ticks, ticks)
      asleep <- if (is_still) asleep + LOOK_MS / 1000 else 0
      ticks <- status$ticks
      if (asleep > ASLEEP) {
        return(list(harm = "hangs", at = at))
      }
    }
  }
}
