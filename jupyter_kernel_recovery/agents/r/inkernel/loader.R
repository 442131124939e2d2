# Loads a snapshot into the kernel. The server has checked it, and says what to load in what order.

SKIPPED <- "it was skipped"
KEEPS_ITS_OWN <- "cells had run, so the kernel keeps its own"

load_snapshot <- function(order) {
  load <- list2env(list(
    order = order, reader = new_reader(), is_untouched = order$automatic || !history$has_run,
    lost = list(), kept = character(), settings = character(), settings_lost = list()
  ))
  on.exit({
    close_stream(load)
    report("LoadEnded",
      lost = by_name(load$lost), kept = as.list(load$kept), is_untouched = load$is_untouched,
      settings = as.list(as_text(load$settings)), settings_lost = by_name(load$settings_lost),
      is_complete = isTRUE(load$is_complete)
    )
  })
  if (load$is_untouched) {
    # The profile made these, and the session may have removed or replaced them.
    present <- if (order$automatic) users_names() else agent$profiles_names
    unbind(present[!as_text(present) %in% strings(order$spared)], globalenv())
  }
  for (entry in order$entries) load_entry(load, entry)
  if (any(startsWith(names(globalenv()), ".__"))) {
    tryCatch(methods::cacheMetaData(globalenv()), error = function(e) {
      load$settings_lost[["S4 classes and methods"]] <- message_of(e)
    })
  }
  take_up_history(load)
  load$is_complete <- TRUE
}

# With names, even an empty list is a JSON object.
by_name <- function(reasons) `names<-`(reasons, as_text(names(reasons)))

# NULL if the work went well. If it ends the kernel, the server knows what to leave out next time.
why_failed <- function(load, name, work) {
  take_orders()
  if (agent$skips_load) {
    return(SKIPPED)
  }
  if (!is.null(reason <- load$order$skip[[name]])) {
    return(reason)
  }
  report("Loading", name = name)
  tryCatch(
    {
      allowInterrupts(work)
      NULL
    },
    error = function(e) paste("loading it failed:", message_of(e)),
    interrupt = function(condition) {
      take_orders()
      if (agent$skips_load) SKIPPED else "loading it hung, or was interrupted"
    }
  )
}

load_entry <- function(load, entry) {
  failed <- intersect(strings(entry$needs), names(load$lost))
  reason <- if (length(failed)) {
    load$lost[[failed[[1L]]]]
  } else {
    why_failed(load, entry$name, put_back(load, entry))
  }
  if (!is.null(reason)) {
    load$lost[[entry$name]] <- reason
    # Where the stream stands is no longer known.
    close_stream(load)
  }
}

put_back <- function(load, entry) {
  if (is.null(load$stream)) {
    order <- load$order
    command <- courier_command("fetch", order$folder, order$name, order$left_out, entry$place)
    load$stream <- pipe(command, "rb")
  }
  record <- read_entry(load$reader, load$stream, entry$records)
  switch(entry$kind,
    shared = NULL,
    variable = put_variable(load, record, entry$name),
    put_setting(load, entry$kind, record$key, record$values$value)
  )
}

close_stream <- function(load) {
  if (!is.null(stream <- load$stream)) {
    load$stream <- NULL
    close(stream)
  }
}

put_variable <- function(load, record, label) {
  name <- c(names(record$values), names(record$active))
  if (!name %in% names(globalenv())) {
    bind(record, globalenv())
  } else if (!identical(bindings_of(globalenv(), name), record[c("values", "active", "locked")])) {
    load$kept <- c(load$kept, label)
  }
}

put_setting <- function(load, kind_name, key, value) {
  kind <- SETTINGS[[kind_name]]
  if (kind_name == "packages") {
    outcome <- write_packages(value, only_adds = !load$is_untouched, function(label, work) {
      why_failed(load, paste0(SETTING, label), work)
    })
    load$settings <- c(load$settings, outcome$restored)
    load$settings_lost <- c(load$settings_lost, outcome$lost)
  } else if (!identical(kind$read()[[key]], value)) {
    is_empty <- kind_name == "attached" && !length(names(as.environment(key)))
    if (load$is_untouched || is_empty) {
      kind$write(key, value)
      load$settings <- c(load$settings, kind$label(key))
    } else {
      load$settings_lost[[kind$label(key)]] <- KEEPS_ITS_OWN
    }
  }
}

take_up_history <- function(load) {
  order <- load$order
  snapshots$has_state <- TRUE
  if (load$is_untouched) {
    begin_history(order$as_of, order$runs, order$origins)
    set_next_count(max(order$as_of, order$count) + 1L)
  } else {
    history$names <- names(globalenv())
  }
  # What an offer brought is in no snapshot of this kernel's own.
  if (!order$automatic) note_change()
}
