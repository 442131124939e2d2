# Forks that the kernel does not notice. All that we use of the private names of `parallel` is here.

parallel_ <- function(name) get(name, asNamespace("parallel"))

# R reads a package's function from disk at its first use, which each fork would do anew.
load_forking <- function() {
  lapply(c("mcfork", "sendMaster", "readChild", "rmChild", "closeFD"), parallel_)
  list(tools::pskill, tools::SIGKILL)
  if (is.null(agent$libc)) {
    mapped <- grep("/(libc[.-]|ld-musl)[^/]*$", read_lines("/proc/self/maps"), value = TRUE)
    agent$libc <- sub("^[^/]*", "", mapped[[1L]])
  }
}

# Runs `work()` in a process that is no child of this one, and returns its pid.
#
# `parallel` kills its children when R ends. And the end of a child is a signal, which would cut
# short some later call of ZeroMQ's. So a go-between forks it, and is gone before we go on.
fork_detached <- function(work) {
  go_between <- fork_child(function() {
    leave_group_and_ports()
    # An interrupt that waits for the kernel is inherited, and would end the new process.
    tryCatch(allowInterrupts(look_for_interrupt()), interrupt = function(condition) NULL)
    child <- parallel_("mcfork")(estranged = TRUE)
    if (inherits(child, "masterProcess")) without_finalizers(work) else tell_parent(child$pid)
  })
  pid <- hear_child(go_between)
  reap(go_between)
  if (!is.integer(pid)) stop("the kernel could not be forked")
  pid
}

# Whatever `work()` does, the child never returns into the caller's code, nor runs R's own exit.
fork_child <- function(work) {
  child <- parallel_("mcfork")()
  if (inherits(child, "masterProcess")) {
    on.exit(kill_process(Sys.getpid()))
    work()
  }
  child$pid
}

# A finalizer may close a database or remove a file. R runs none while another is running.
without_finalizers <- function(work) {
  reg.finalizer(new.env(), function(bait) {
    on.exit(kill_process(Sys.getpid()))
    suspendInterrupts(quietly(tryCatch(work(), error = function(e) NULL)))
  })
  gc(verbose = FALSE, full = FALSE)
  gc(verbose = FALSE, full = TRUE)
}

tell_parent <- function(value) parallel_("sendMaster")(value, raw.asis = FALSE)

# Blocks. NULL once the child has ended.
hear_child <- function(pid) {
  said <- parallel_("readChild")(pid)
  if (is.raw(said)) unserialize(said)
}

has_news <- function(pid, seconds) is.integer(parallel_("selectChildren")(pid, seconds))

# For a child that is ending.
reap <- function(pid) {
  while (is_running(pid)) pause(1L)
  parallel_("rmChild")(pid)
}

kill_process <- function(pid) tools::pskill(pid, tools::SIGKILL)

# `Sys.sleep` would run the handlers of event loops, which are the user's code.
pause <- function(milliseconds) pbdZMQ::zmq.poll(list(), integer(), milliseconds)

# Its state and its CPU time. NULL if there is no such process.
status_of <- function(pid) {
  path <- sprintf("/proc/%d/stat", pid)
  line <- if (file.exists(path)) tryCatch(read_lines(path), error = function(e) NULL)
  if (length(line)) {
    fields <- strsplit(sub(".*[)] ", "", line[[1L]], useBytes = TRUE), " ", fixed = TRUE)[[1L]]
    list(state = fields[[1L]], ticks = sum(as.numeric(fields[12:13])))
  }
}

is_running <- function(pid) isTRUE(!status_of(pid)$state %in% c("Z", "X"))

read_lines <- function(path) {
  connection <- file(path, "rb", raw = TRUE)
  on.exit(close(connection))
  readLines(connection)
}

# Returns whether it could.
write_text <- function(text, path) {
  tryCatch(is.null(writeBin(charToRaw(text), path)), error = function(e) FALSE)
}

# While the kernel still waits: a fork may not get a core before its kernel has been replaced.
leave_group_and_ports <- function() {
  # R has no function for it, but the C library's takes no argument.
  .C(getNativeSymbolInfo("setsid", dyn.load(agent$libc)))
  paths <- list.files("/proc/self/fd", full.names = TRUE)
  sockets <- paths[which(startsWith(Sys.readlink(paths), "socket:"))]
  parallel_("closeFD")(as.integer(basename(sockets)))
}

# The pipes and locks of the kernel's user among them.
close_descriptors <- function() {
  parallel_("closeStdout")(to.null = TRUE)
  parallel_("closeStderr")(to.null = TRUE)
  descriptors <- as.integer(list.files("/proc/self/fd"))
  parallel_("closeFD")(descriptors[descriptors > 2L])
}
