"""The ledger of requests: each one that goes in comes out exactly once."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from .aliases import disguise
from .incident import CellRef, Cells
from .message import Json, Message

#: Answered requests whose `idle` is still due. Some kernels never send one for some requests.
_AWAITING_IDLE = 1024
#: Ids of cells that are remembered, which is more than a kernel's log holds.
_USED_IDS = 8192

Key = tuple[str, str]


def key_of(header: Json) -> Key:
    return str(header.get("session")), str(header.get("msg_id"))


@dataclass(eq=False)
class Request:
    message: Message
    #: The session id of the connection that sent it.
    client: str
    started: bool = False
    idle: bool = False
    replied: bool = False
    awaits_input: bool = False
    handed_over: bool = False
    count: int | None = None
    #: The kernel has passed over it. It is still owed a reply, but nothing waits for it.
    ignored: bool = False
    #: It has opened any widget; one that takes input; and has shown one that needs the kernel.
    opened_comms: bool = False
    opened_controls: bool = False
    shows_widgets: bool = False
    #: How many messages of output it has had, and the last, with its time, if that was text.
    outputs: int = 0
    last_stream: tuple[Message, float] | None = None
    #: As it went to the kernel, if that was under another id.
    alias: Message | None = None

    @property
    def sent(self) -> Message:
        return self.alias or self.message

    @property
    def is_cell(self) -> bool:
        return self.message.msg_type == "execute_request"

    @property
    def lane(self) -> tuple[str, str]:
        """Requests in one lane run in order; each subshell is a lane."""
        return self.message.channel, str(self.message.header.get("subshell_id") or "")

    @property
    def stops_on_error(self) -> bool:
        content = self.message.content
        return bool(content.get("stop_on_error", True)) and not content.get("silent")

    @property
    def ref(self) -> CellRef:
        cell_id = self.message.metadata.get("cellId")
        return CellRef(self.message.msg_id, cell_id if isinstance(cell_id, str) else None)


class CellStatus(Enum):
    """What a kernel recorded about a cell, outside its own process."""

    NEVER_STARTED = auto()
    STARTED = auto()
    SUCCEEDED = auto()
    FAILED = auto()


Proof = Callable[[str], tuple[CellStatus, int | None]]


@dataclass
class Settlement:
    """The fate of every request that was open when a generation ended."""

    #: The kernel replied but its `idle` never came.
    need_idle: list[Request] = field(default_factory=list)
    #: Cells that ran to their end, but whose reply died with the kernel.
    finished: list[tuple[Request, CellStatus]] = field(default_factory=list)
    running: list[Request] = field(default_factory=list)
    may_have_run: list[Request] = field(default_factory=list)
    not_run: list[Request] = field(default_factory=list)
    #: These stay in the ledger, for the replacement.
    handed_over: list[Request] = field(default_factory=list)
    #: Requests other than cells.
    others: list[Request] = field(default_factory=list)

    @property
    def cells(self) -> Cells:
        """With subshells several cells can be running; all but one are listed as `may_have_run`."""
        running = [request.ref for request in self.running]
        return Cells(
            running=running[0] if running else None,
            may_have_run=(*running[1:], *(request.ref for request in self.may_have_run)),
            not_run=tuple(request.ref for request in self.not_run),
            handed_over=tuple(request.ref for request in self.handed_over),
        )


class Ledger:
    def __init__(self) -> None:
        #: Never sent to any kernel, in order. Comm messages wait here too.
        self.waiting: deque[Request] = deque()
        self._sent: dict[Key, Request] = {}
        self._used_ids: dict[str, None] = {}
        self._aliases = itertools.count(1)
        self._awaiting_idle: dict[Key, Request] = {}
        self._cells: dict[Request, None] = {}
        #: Those of them that have started, so that a long queue need not be searched.
        self._begun: dict[Request, None] = {}

    def __iter__(self) -> Iterator[Request]:
        """Every request that is still owed a reply."""
        yield from self._sent.values()
        yield from self.waiting

    @property
    def cells_sent(self) -> bool:
        return self.current_cell is not None

    @property
    def current_cell(self) -> Request | None:
        """The oldest cell that the kernel has started and not answered, or else will start."""
        first = next((cell for cell in self._cells if not cell.ignored), None)
        if first is None or first.started:
            return first
        return next((cell for cell in self._begun if not cell.ignored), first)

    @property
    def last_queued(self) -> str | None:
        """The id of the last cell, if it waits behind another: in the kernel, or held for it."""
        if self.waiting and self.waiting[-1].is_cell and len(self._cells) + len(self.waiting) > 1:
            return self.waiting[-1].sent.msg_id
        return next(reversed(self._cells)).sent.msg_id if len(self._cells) > 1 else None

    @property
    def is_at_rest(self) -> bool:
        """A request that has gone idle with no reply is of a type that the kernel does not know."""
        return all(r.ignored or (r.idle and not r.is_cell) for r in self)

    @property
    def newly_waiting(self) -> int:
        return sum(not request.handed_over for request in self.waiting)

    def put(self, request: Request) -> None:
        self.waiting.append(request)

    def put_first(self, request: Request) -> None:
        self.waiting.appendleft(request)

    def unstarted(self) -> list[Request]:
        return [r for r in self._sent.values() if not (r.started or r.ignored)]

    def note_used(self, msg_id: str) -> None:
        """The kernel's log of a cell goes by its id alone."""
        self._used_ids[msg_id] = None
        if len(self._used_ids) > _USED_IDS:
            del self._used_ids[next(iter(self._used_ids))]

    def release(self, *, one_at_a_time: bool) -> list[Request]:
        """Take what may be sent now.

        With `one_at_a_time`, a cell waits for the one before it in its lane, which is the proof
        that it never started if the kernel dies.
        """
        released: list[Request] = []
        kept: deque[Request] = deque()
        blocked = set()
        busy = {c.lane for c in self._cells if not c.ignored} if one_at_a_time else set()
        for request in self.waiting:
            if one_at_a_time:
                lane = request.lane
                if lane in blocked or (request.is_cell and lane in busy):
                    blocked.add(lane)
                    kept.append(request)
                    continue
            released.append(request)
            # With no id, no answer could be told to be its own.
            if request.message.msg_type.endswith("_request") and "msg_id" in request.message.header:
                self._track(request)
                busy |= {request.lane} if request.is_cell else set()
        self.waiting = kept
        return released

    def withdraw(self, wanted: Callable[[Request], bool]) -> list[Request]:
        """Take waiting requests out. The caller owes each its reply."""
        taken = [request for request in self.waiting if wanted(request)]
        self.waiting = deque(request for request in self.waiting if not wanted(request))
        return taken

    def find(self, parent: Json) -> Request | None:
        key = key_of(parent)
        return self._sent.get(key) or self._awaiting_idle.get(key)

    def sent_cell(self, sent_id: str) -> Request | None:
        """One that is still owed its reply, by the id that the kernel knows it by."""
        return next((cell for cell in self._cells if cell.sent.msg_id == sent_id), None)

    def saw_start(self, request: Request) -> None:
        request.started = True
        if request in self._cells:
            self._begun[request] = None

    def saw_idle(self, request: Request) -> None:
        request.idle = True
        self._awaiting_idle.pop(key_of(request.sent.header), None)

    def saw_reply(self, request: Request) -> None:
        if request.replied:
            return
        request.replied = True
        del self._sent[key_of(request.sent.header)]
        if request.is_cell:
            for earlier in itertools.takewhile(lambda cell: cell is not request, self._cells):
                earlier.ignored |= earlier.lane == request.lane and not earlier.count
        self._cells.pop(request, None)
        self._begun.pop(request, None)
        if not request.idle and request.message.channel == "shell":
            self.keep_in_mind(request)

    def keep_in_mind(self, request: Request) -> None:
        """It is answered, but the kernel may still say something about it."""
        self._awaiting_idle[key_of(request.sent.header)] = request
        if len(self._awaiting_idle) > _AWAITING_IDLE:
            del self._awaiting_idle[next(iter(self._awaiting_idle))]

    def settle(self, proof: Proof | None, queued_cells: str, *, only_sent: bool) -> Settlement:
        """Close the books on a generation. `queued_cells` is `auto`, `run` or `abort`.

        With `only_sent`, what waits was meant for the next generation, and goes on waiting.
        """
        result = Settlement(need_idle=[r for r in self._awaiting_idle.values() if not r.idle])
        result.others = [request for request in self._sent.values() if not request.is_cell]
        queued = self._sort_sent_cells(proof, result)
        if not only_sent:
            queued += self.withdraw(lambda request: request.is_cell)
            result.others += self.withdraw(lambda request: True)
        self._sent, self._awaiting_idle, self._cells, self._used_ids = {}, {}, {}, {}
        self._begun = {}

        failed = [request for request, status in result.finished if status is CellStatus.FAILED]
        stop = any(r.stops_on_error for r in (*result.running, *result.may_have_run, *failed))
        run = queued_cells == "run" or (queued_cells == "auto" and not stop)
        for request in queued:
            # A subshell dies with its kernel, so its cells have nowhere to go.
            if run and request.lane == ("shell", "") and not request.ignored:
                request.handed_over, request.started, request.idle = True, False, False
                result.handed_over.append(request)
            else:
                result.not_run.append(request)
        self.waiting.extendleft(reversed(result.handed_over))
        return result

    def _track(self, request: Request) -> None:
        message = request.message
        is_used = self.find(message.header) or (
            request.is_cell and message.msg_id in self._used_ids
        )
        request.alias = disguise(message, next(self._aliases)) if is_used else None
        self._sent[key_of(request.sent.header)] = request
        if request.is_cell:
            self._cells[request] = None
            self.note_used(request.sent.msg_id)

    def _sort_sent_cells(self, proof: Proof | None, result: Settlement) -> list[Request]:
        never_started = []
        for request in self._cells:
            if proof is None or request.message.channel != "shell":
                (result.running if request.started else result.may_have_run).append(request)
                continue
            status, count = proof(request.sent.msg_id)
            request.count = request.count or count
            if status is CellStatus.NEVER_STARTED and request.count is None:
                never_started.append(request)
            elif status in (CellStatus.SUCCEEDED, CellStatus.FAILED):
                result.finished.append((request, status))
            else:
                result.running.append(request)
        return never_started
