"""What one generation has done, as far as its messages show."""

from ..core.ledger import Request


class Progress:
    def __init__(self) -> None:
        #: The gate has been open for it.
        self.opened = False
        #: By its own status messages, which cover requests that did not pass through us.
        self.busy = False
        #: The id of the comm message that it is handling, which may run a widget's callback.
        self.callback: str | None = None
        #: How often a widget has been used, and how often that was at the last cell or save.
        self.widget_uses = self.saved_widget_uses = 0
        #: The ids of the uses that it has yet to handle.
        self.coming_widget_uses: set[str] = set()
        self.asked_to_shut_down = False
        #: When a client last had it interrupted.
        self.interrupted_at: float | None = None
        #: Execution counts of user's cells: the first and last begun, and the last finished.
        self.first_count = self.last_count = self.finished_count = 0
        self.began_a_cell = self.finished_a_cell = False
        #: The reply to the last cell was its own, and not ours for it.
        self.kernel_replied_last = True
        self.active_at = 0.0

    @property
    def finished(self) -> range:
        return range(self.first_count, self.finished_count + 1) if self.first_count else range(0)

    def open(self, now: float) -> None:
        self.opened, self.active_at = True, now

    def saw_activity(self, now: float) -> None:
        self.active_at = now

    def saw_status(self, state: str) -> None:
        self.busy = state == "busy"

    def saw_callback(self, msg_id: str, state: str) -> None:
        self.callback = msg_id if state == "busy" else None
        self.widget_uses += msg_id in self.coming_widget_uses
        self.coming_widget_uses.discard(msg_id)

    def saw_interrupt(self, now: float) -> None:
        self.interrupted_at = now

    def saw_shutdown_request(self) -> None:
        self.asked_to_shut_down = True

    def saw_begin(self, count: int | None) -> None:
        """`count` is None for a cell that is not a user's, or did not pass through us."""
        self.began_a_cell = True
        if count:
            self.first_count, self.last_count = self.first_count or count, count

    def saw_reply(self, *, is_ours: bool) -> None:
        self.kernel_replied_last = not is_ours

    def saw_cut_short(self, request: Request) -> None:
        self.last_count = max(self.last_count, request.count or 0)

    def saw_finish(self, request: Request) -> None:
        self.finished_a_cell |= not request.message.content.get("silent")
        if request.message.is_users_cell and request.count:
            self.first_count = self.first_count or request.count
            self.finished_count = max(self.finished_count, request.count)
            self.saved_widget_uses = self.widget_uses
            self.last_count = max(self.last_count, request.count)
