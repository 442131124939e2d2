# R runs this in place of the user's profile. It puts the environment back as it was, arranges to
# get into IRkernel if that is ever loaded, and then runs the profile that R would have chosen.

local(envir = new.env(parent = baseenv()), {
  here <- dirname(Sys.getenv("R_PROFILE_USER"))
  # After an `=`, it has the user's own value. Without one, the user had none.
  carried <- Sys.getenv("JUPYTER_KERNEL_RECOVERY_PROFILE")
  folder <- Sys.getenv("JUPYTER_KERNEL_RECOVERY")
  Sys.unsetenv(c("R_PROFILE_USER", "JUPYTER_KERNEL_RECOVERY_PROFILE"))
  theirs <- c(".Rprofile", "~/.Rprofile")
  if (nzchar(carried)) {
    theirs <- sub("^=", "", carried, useBytes = TRUE)
    Sys.setenv(R_PROFILE_USER = theirs)
  }

  # No name of the user's can hide one of base R's from this code.
  ours <- new.env(parent = baseenv())
  get_in <- function(...) {
    hooks <- getHook(event)
    setHook(event, hooks[!vapply(hooks, identical, NA, get_in)], "replace")
    tryCatch(
      {
        for (file in setdiff(list.files(here, "[.]R$"), "profile.R")) {
          sys.source(file.path(here, file), ours, keep.source = FALSE, toplevel.env = baseenv())
        }
        ours$install_agent(folder)
      },
      error = function(e) message("jupyter_kernel_recovery is off: ", conditionMessage(e))
    )
  }
  event <- packageEvent("IRkernel", "onLoad")
  if (getRversion() >= "4.0.0") {
    setHook(event, get_in)
    # IRkernel ends on an interrupt that comes between two cells, and a fork draws that moment out.
    # Only what no other handler has taken gets here.
    globalCallingHandlers(interrupt = function(condition) {
      if (!is.null(ours$irkernel$kernel)) tryInvokeRestart("resume")
    })
  }

  chosen <- theirs[file.access(theirs, 4L) == 0L][1L]
  if (!is.na(chosen) && !dir.exists(chosen)) source(chosen, print.eval = TRUE)
})
