# Ties the parts together: what happens at the start, around each cell, and on each order.

agent <- new.env()

# Milliseconds that a first cell's reply may wait for the server to prepare the folder.
FOLDER_WAIT_MS <- 1000L
# Milliseconds after a reply in which the next cell of a queue comes, and finds nothing in its way.
NEXT_CELL_MS <- 20L

install_agent <- function(folder) {
  setup <- file.path(folder, "setup.json")
  if (file.exists(setup)) {
    agent$folder <- folder
    agent$setup <- jsonlite::read_json(setup)
    hook_main_loop(function() contained(start_agent()), wait_for_request)
  }
}

start_agent <- function() {
  hook_cells(
    function(cell) contained(before_cell(cell)),
    function(cell, outcome) contained(after_cell(cell, outcome))
  )
  open_link(file.path(agent$folder, "socket"))
  agent$process_name <- read_lines("/proc/self/comm")
  agent$profiles_names <- users_names()
  begin_history()
  note_first_settings()
  version <- getRversion()
  agent$runtime <- sprintf("R %d.%d", version$major, version$minor)
  report("Hello", runtime = agent$runtime, pid = Sys.getpid())
}

# The kernel's loop takes a poll that found nothing in its stride, and comes back here.
wait_for_request <- function(sockets, events, ...) {
  milliseconds <- if (isTRUE(agent$has_just_replied)) NEXT_CELL_MS else contained(while_idle())
  agent$has_just_replied <- FALSE
  if (is_linked()) {
    sockets <- c(sockets, link$socket)
    events <- c(events, 1L)
  }
  pbdZMQ::zmq.poll(sockets, events, if (is.null(milliseconds)) -1L else milliseconds, ...)
}

# Returns the milliseconds until there is more to do, if there will be any.
while_idle <- function() {
  take_orders()
  if (!is.null(order <- agent$load)) {
    agent$load <- NULL
    load_snapshot(order)
  }
  snapshot_if_due()
}

before_cell <- function(cell) {
  snapshot_before_cell(cell)
  agent$undo <- begin_replay(cell)
  agent$began <- now()
}

after_cell <- function(cell, outcome) {
  seconds <- max(0, now() - agent$began)
  agent$has_just_replied <- TRUE
  undo <- agent$undo
  agent$undo <- NULL
  if (!is.null(undo)) undo()
  if (!cell$is_silent) {
    note_run(cell, outcome)
    take_orders()
    if (isTRUE(agent$expects_folder)) take_orders(FOLDER_WAIT_MS)
    agent$expects_folder <- FALSE
    snapshot_after_cell(cell, seconds)
  }
}

# Orders only leave notes, since they are also read while a reply waits.
take_orders <- function(milliseconds = 0L) {
  for (order in read_orders(milliseconds)) {
    kind <- order[[1L]]
    fields <- order[[2L]]
    if (kind %in% c("AboutToSave", "SaveTo", "StopSaving")) {
      agent$expects_folder <- kind == "AboutToSave"
    }
    switch(kind,
      SaveTo = aim_snapshots(fields),
      StopSaving = aim_snapshots(NULL),
      SaveNow = demand_snapshot(fields$ticket),
      SaveAgain = note_change(),
      Queued = snapshots$last_queued <- fields$last,
      Cgroup = snapshots$cgroup <- fields,
      NoCgroup = snapshots$cgroup <- NULL,
      Load = {
        agent$load <- fields
        agent$skips_load <- FALSE
      },
      SkipRestore = agent$skips_load <- TRUE
    )
  }
}

# No error, warning or interrupt leaves this. Outside a cell, an interrupt would end IRkernel.
contained <- function(work) {
  # To compile our code would hold up the first cells for longer than it would ever save.
  jit <- compiler::enableJIT(0L)
  on.exit(compiler::enableJIT(jit))
  result <- NULL
  tryCatch(
    {
      suspendInterrupts(result <- tryCatch(quietly(work), error = report_failure))
      look_for_interrupt()
    },
    interrupt = function(condition) NULL
  )
  result
}

# R does so once in a thousand steps.
look_for_interrupt <- function() for (step in seq_len(1001L)) step

quietly <- function(work) {
  withCallingHandlers(work,
    warning = function(condition) tryInvokeRestart("muffleWarning"),
    message = function(condition) tryInvokeRestart("muffleMessage")
  )
}

report_failure <- function(error) {
  place <- deparse(conditionCall(error)[[1L]], nlines = 1L)
  words <- sprintf("Error in %s: %s", place, message_of(error))
  tryCatch(report("Failure", traceback = words), error = function(e) NULL)
  NULL
}

message_of <- function(condition) {
  substr(gsub("\\s+", " ", as_text(conditionMessage(condition)[1L])), 1L, 300L)
}

now <- function() unclass(Sys.time())
