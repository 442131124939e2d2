"""How a supervisor refuses a request. Each message says why, for the user."""


class CannotDo(RuntimeError):
    pass


class NoSuchSnapshot(CannotDo):
    pass


class NotReady(CannotDo):
    """The old kernel was told to end, and no new one takes cells."""
