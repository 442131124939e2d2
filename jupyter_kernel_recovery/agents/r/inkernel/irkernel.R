# All that we use of IRkernel's private names. The tests in tests/r run each of them.
#
# Nothing of ours is on the stack while a cell runs, so tracebacks and `sys.calls()` are stock's.

irkernel <- new.env()

# Where it keeps its own `quit` and `readline`.
IRKERNEL_ON_PATH <- "jupyter:irkernel"

# pbdZMQ keeps its settings in the global environment. The random state is saved as a setting.
users_names <- function() setdiff(names(globalenv()), c(".pbd_env", ".Random.seed"))

# Has `on_start()` called as the kernel begins to listen, and `wait()` in place of each of its
# waits for a request. That takes the arguments of `zmq.poll`.
hook_main_loop <- function(on_start, wait) {
  imports <- parent.env(asNamespace("IRkernel"))
  stock_poll <- imports$zmq.poll
  poll <- function(socket, type, ...) {
    # Its other polls are of one socket: for input, and for the requests to abort.
    if (length(socket) != 3L) {
      return(stock_poll(socket, type, ...))
    }
    if (is.null(irkernel$kernel)) {
      irkernel$kernel <- parent.env(parent.frame())
      on_start()
    }
    wait(socket, type, ...)
  }
  replace_binding("zmq.poll", poll, imports)
}

# `before(cell)` is called before a cell runs, and `after(cell, outcome)` before its reply is sent.
hook_cells <- function(before, after) {
  executor <- executor_fields()
  stopifnot(is.function(executor$send_response), is.integer(executor$execution_count))
  send <- executor$send_response
  executor$send_response <- function(msg_type, parent_msg, socket_name, content) {
    if (msg_type == "execute_input") before(cell_of(parent_msg))
    if (msg_type == "execute_reply") after(cell_of(parent_msg), outcome_of(content$status))
    send(msg_type, parent_msg, socket_name, content)
  }
}

cell_of <- function(request) {
  content <- request[["content"]]
  metadata <- request[["metadata"]]
  is_silent <- isTRUE(content[["silent"]])
  cell_id <- metadata[["cellId"]]
  list(
    msg_id = request[["header"]][["msg_id"]],
    code = paste(content[["code"]], collapse = "\n"),
    is_silent = is_silent,
    count = if (!is_silent && isTRUE(content[["store_history"]])) next_count(),
    cell_id = if (is.character(cell_id) && length(cell_id) == 1L) substr(cell_id, 1L, 200L),
    replay = if (is.list(metadata[["kernel_recovery"]])) metadata[["kernel_recovery"]]
  )
}

outcome_of <- function(status) switch(status, ok = "ok", abort = "stopped", "failed")

executor_fields <- function() as.environment(irkernel$kernel$executor)

next_count <- function() executor_fields()$execution_count

set_next_count <- function(count) assign("execution_count", as.integer(count), executor_fields())

# Ours shares its thread, so that a report leaves before the reply that follows it.
zmq_context <- function() irkernel$kernel$zmqctx

# A frame that the user has kept leads to these, and so to the key that signs messages.
kernel_environments <- function() {
  list(irkernel$kernel, executor_fields(), as.environment(irkernel$kernel$comm_manager))
}
