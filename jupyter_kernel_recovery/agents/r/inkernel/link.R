# The kernel's end of the channel: lines of JSON over a Unix socket in the private folder.
#
# It is a ZeroMQ socket of the kind that carries plain bytes. So it can be polled beside the
# kernel's own, and is none of R's connections.

link <- new.env()

LINGER_MS <- 0L
CONNECT_MS <- 2000L

open_link <- function(path) {
  socket <- pbdZMQ::zmq.socket(zmq_context(), pbdZMQ::ZMQ.ST()$STREAM)
  pbdZMQ::zmq.setsockopt(socket, pbdZMQ::ZMQ.SO()$LINGER, LINGER_MS)
  # Whoever listens there after our server is someone else.
  pbdZMQ::zmq.setsockopt(socket, pbdZMQ::ZMQ.SO()$RECONNECT_IVL, -1L)
  pbdZMQ::zmq.connect(socket, paste0("ipc://", path))
  if (is_readable(socket, CONNECT_MS)) {
    link$peer <- pbdZMQ::zmq.recv.multipart(socket, unserialize = FALSE)[[1L]]
    link$socket <- socket
    link$unread <- raw()
  }
}

is_linked <- function() !is.null(link$socket)

is_readable <- function(socket, milliseconds) {
  pbdZMQ::zmq.poll(list(socket), 1L, milliseconds)[[1L]] > 0L
}

report <- function(kind, ...) {
  if (is_linked()) {
    line <- json_line(list(kind, list(...)))
    pbdZMQ::zmq.send.multipart(link$socket, list(link$peer, line), serialize = FALSE)
  }
}

# Each order is a list of its kind and its fields.
read_orders <- function(milliseconds = 0L) {
  while (is_linked() && is_readable(link$socket, milliseconds)) {
    bytes <- pbdZMQ::zmq.recv.multipart(link$socket, unserialize = FALSE)[[2L]]
    # No bytes mean that the server has gone.
    if (length(bytes)) link$unread <- c(link$unread, bytes) else link$socket <- NULL
    milliseconds <- 0L
  }
  end <- max(0L, which(link$unread == as.raw(10L)))
  if (end == 0L) {
    return(list())
  }
  text <- rawToChar(link$unread[seq_len(end)])
  link$unread <- link$unread[-seq_len(end)]
  lapply(strsplit(text, "\n", fixed = TRUE)[[1L]], jsonlite::parse_json)
}

# A vector of one element is a JSON array only if it is given as a list.
json_line <- function(value) {
  text <- jsonlite::toJSON(value, auto_unbox = TRUE, null = "null", na = "null", digits = NA)
  c(charToRaw(text), as.raw(10L))
}

# Valid UTF-8, whatever the locale and the bytes.
as_text <- function(x) {
  x <- as.character(x)
  is_utf8 <- Encoding(x) != "latin1" & validUTF8(x)
  x[!is_utf8] <- iconv(enc2utf8(x[!is_utf8]), "UTF-8", "UTF-8", sub = "byte")
  Encoding(x) <- "UTF-8"
  x
}

# The server's paths are to reach the system byte for byte.
as_path <- function(text) `Encoding<-`(text, "unknown")

strings <- function(json_array) as.character(unlist(json_array))
