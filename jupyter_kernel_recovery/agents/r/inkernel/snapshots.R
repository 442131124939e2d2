# Decides when the kernel's state is put in a fork.

snapshots <- list2env(list(
  # The tickets of the last snapshot that was demanded, and of the last that was begun.
  demanded = 0L, served = 0L,
  # Seconds of work that no holder has begun to write; and how much of it the newest one has.
  unsaved = 0, held = 0, written_from = 0, idle_since = Inf,
  shapes = character(), repeats = 0L, is_like_others = FALSE, holders = integer()
))

# Seconds that a holder waits for a newer one; none after this much work.
HOLD <- 0.7
LONG_CELL <- 0.9
MUCH_WORK <- 5
# Seconds of quiet that show that nobody is waiting: after a cell, and between those of a queue.
QUIET <- 0.02
QUIET_IN_A_QUEUE <- 0.5
# More like cells than this, one after another, come from a program's loop and count as a queue.
MOST_REPEATS <- 100L
MOST_SHAPES <- 200L
MOST_UNREAPED <- 1000L

aim_snapshots <- function(target) {
  snapshots$target <- target
  if (isTRUE(target$is_empty) && isTRUE(snapshots$has_state)) note_change()
}

demand_snapshot <- function(ticket) {
  snapshots$demanded <- ticket
  note_change()
}

# The state is nowhere else, and is to be taken after so many seconds of quiet.
note_change <- function(quiet = 0) {
  snapshots$has_state <- TRUE
  snapshots$due <- now() + quiet
}

is_unheld <- function() !is.null(snapshots$due) && !is.null(snapshots$target) && is_linked()

is_awaited <- function() snapshots$target$eager || snapshots$demanded > snapshots$served

is_in_a_queue <- function(cell) {
  last <- snapshots$last_queued
  (!is.null(last) && !identical(last, cell$msg_id)) || snapshots$repeats > MOST_REPEATS
}

# The last chance to keep the state that the cell finds.
snapshot_before_cell <- function(cell) {
  earn_by_rest(max(0, now() - snapshots$idle_since))
  if (cell$is_silent) {
    return()
  }
  # The same for cells that differ only in their numbers.
  shape <- gsub("\\w*\\d\\w*", "", substr(cell$code, 1L, 2000L), perl = TRUE)
  shapes <- snapshots$shapes
  snapshots$repeats <- if (identical(shape, shapes[1L])) snapshots$repeats + 1L else 0L
  snapshots$is_like_others <- shape %in% shapes
  snapshots$shapes <- utils::head(c(shape, shapes[shapes != shape]), MOST_SHAPES)
  take_if_allowed(cell, is_urgent = FALSE)
}

snapshot_after_cell <- function(cell, seconds) {
  if (now() >= snapshots$written_from) {
    snapshots$unsaved <- snapshots$unsaved - snapshots$held
    snapshots$held <- 0
  }
  snapshots$unsaved <- snapshots$unsaved + seconds
  earn_by_work(seconds)
  note_change(if (is_in_a_queue(cell)) QUIET_IN_A_QUEUE else max(QUIET, budget$price))
  take_if_allowed(cell, is_urgent = seconds >= LONG_CELL)
  snapshots$idle_since <- now()
}

# Returns the milliseconds until one is due, if any is.
snapshot_if_due <- function() {
  if (!is_unheld()) {
    return(NULL)
  }
  left <- min(snapshots$due - now(), MUCH_WORK)
  if (left > 0 && !is_awaited()) {
    return(as.integer(ceiling(1000 * left)))
  }
  take_snapshot(is_urgent = FALSE)
  NULL
}

# Now, while the user waits.
take_if_allowed <- function(cell, is_urgent) {
  in_a_queue <- is_in_a_queue(cell)
  if (is_unheld() && (is_awaited() || can_pay_for_fork(in_a_queue, snapshots$is_like_others))) {
    take_snapshot(is_urgent)
    pay_for_fork(in_a_queue, snapshots$is_like_others)
  }
}

take_snapshot <- function(is_urgent) {
  is_urgent <- is_urgent || is_awaited() || snapshots$unsaved >= MUCH_WORK
  folder <- snapshots$target$folder
  snapshots$due <- NULL
  snapshots$served <- ticket <- snapshots$demanded
  tryCatch(
    {
      load_forking()
      began <- now()
      hold_for <- if (is_urgent) 0 else HOLD
      pid <- start_holder(hold_for)
      report("Writing", pid = pid, folder = folder, as_of = history$as_of, ticket = ticket)
      note_fork_time(max(0, now() - began))
      snapshots$held <- snapshots$unsaved
      snapshots$written_from <- now() + hold_for
    },
    error = function(e) report("Saved", folder = folder, ticket = ticket, error = message_of(e))
  )
}

# Its forerunner is dismissed, unless that has begun to write.
start_holder <- function(seconds) {
  older <- snapshots$holders[dir.exists(sprintf("/proc/%d", snapshots$holders))]
  if (length(older) >= MOST_UNREAPED) {
    stop("this container's first process reaps no others. Start it with an init, such as tini")
  }
  kernel <- Sys.getpid()
  taken <- Sys.time()
  pid <- fork_detached(function() hold(seconds, kernel, older, taken))
  last <- if (identical(snapshots$last_folder, snapshots$target$folder)) older[length(older)]
  if (length(last) && is_running(last)) file.create(dismissal_of(last))
  snapshots$last_folder <- snapshots$target$folder
  snapshots$holders <- c(older, pid)
  pid
}
