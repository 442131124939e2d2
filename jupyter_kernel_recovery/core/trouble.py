"""When a living kernel is in trouble, and the words for that. Nothing here ends a kernel."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from .activity import ON_ITS_OWN, Doing
from .causes.diagnosis import Diagnosis
from .causes.wording import CRASHES
from .enums import Cause, TroubleKind
from .health import Trouble
from .sizes import format_size
from .stack import Sight
from .status import Status
from .text import one_line

#: Seconds: after Stop; after a launch; with no answer; and with no progress after a worker's death.
AFTER_STOP, AFTER_LAUNCH, UNANSWERED, NO_PROGRESS = 5.0, 30.0, 6.0, 4.0

_MULTIPROCESSING = re.compile(r"[/\\]multiprocess(ing)?[/\\](?!pool\.py)")
_CATCHES = re.compile(r"\bexcept( +(BaseException|KeyboardInterrupt)( as \w+)?)? *:")
#: The cell waits for threads, which may well be at work.
_FOR_THREADS = re.compile(r"concurrent[/\\]futures|multiprocess(ing)?[/\\]pool\.py")


@dataclass(frozen=True)
class Death:
    """Of a worker."""

    pid: int
    status: Status
    #: When it was seen, by the monotonic clock.
    at: float
    in_pool: bool = False
    is_spawned: bool = False
    #: It ended while the running cell ran.
    in_this_cell: bool = False
    #: That cell had started it, and nobody has reaped it.
    is_unnoticed: bool = False
    #: The kernel's own code ended it.
    is_meant: bool = False


def strands(death: Death, sight: Sight) -> bool:
    """Whether a cell that makes no progress looks to be waiting for this worker."""
    activity, frames = sight.activity, sight.frames
    if death.pid in sight.workers.awaited:
        return True
    # One that sleeps or waits on the network may yet give the cell what it waits for.
    if not (activity and set(activity.workers) <= {*ON_ITS_OWN, Doing.WAITING}):
        return False
    if death.in_pool:
        return death.pid in sight.workers.maybe_awaited
    if sight.has_own_threads or not death.in_this_cell or activity.wait.doing not in ON_ITS_OWN:
        return False
    if any(_MULTIPROCESSING.search(frame.file) for frame in frames):
        return not (death.is_meant and death.status.signal == "SIGTERM")
    if any(_FOR_THREADS.search(frame.file) or frame.function == "join" for frame in frames):
        return False
    is_violent = death.status.signal in (*CRASHES, "SIGKILL", "SIGTERM")
    return death.is_unnoticed and is_violent and not death.is_meant


def way_out(as_of: int | None, *, is_program: bool) -> str:
    """It follows "To get out,". `as_of` is that of the snapshot, if one has variables."""
    if as_of is None:
        return "restart the kernel."
    how = 'call restart("latest")' if is_program else "force a stop"
    return f"{how}, which keeps the variables as of cell [{as_of}]."


def how_to_force(route: str) -> str:
    """For a client with no button."""
    return f'To force a stop from here, POST {{"restore": "latest"}} to the server at {route}.'


def ignores_interrupt(sight: Sight, code: str, way: str) -> Trouble:
    why = "Compiled code does not see an interrupt until it returns, and other code may catch one."
    if sight.activity and sight.activity.wait.doing is Doing.OUTPUT:
        why = (
            "If compiled code writes much while it holds the GIL, nothing can read it. Have it "
            "write less, or set `c.IPKernelApp.capture_fd_output = False`."
        )
    elif catch := _CATCHES.search(code):
        why = f"The cell has `{one_line(catch[0])}`, which catches an interrupt too."
    summary = f"The cell is still running {AFTER_STOP:.0f} s after it was interrupted."
    return Trouble(
        TroubleKind.IGNORES_INTERRUPT,
        f"{summary} {sight.words}".strip(),
        f"{why} To get out, {way}",
    )


def worker_died(causes: Sequence[Diagnosis], limit: int | None, sight: Sight, way: str) -> Trouble:
    cause = next((c for c in causes if c.cause is Cause.OUT_OF_MEMORY), causes[0])
    facts, advice = cause.summary, cause.advice
    if cause.cause is Cause.OUT_OF_MEMORY:
        facts += f" The limit is {format_size(limit)}." if limit else ""
        advice = f"Use fewer workers. {advice}"
    if others := len(causes) - 1:
        facts += f" {others} more ended too."
    return Trouble(
        TroubleKind.WORKER_DIED,
        f"{facts} The cell has made no progress since, and may never finish. {sight.words}".strip(),
        f"{advice} Interrupt the cell. If that does not end it, {way}",
    )


def slow_start(name: str, sight: Sight, last_words: str) -> Trouble:
    file = sight.activity.newest_file if sight.activity and not sight.frames else ""
    summary = (
        f"The kernel `{one_line(name)}` has not answered {AFTER_LAUNCH:.0f} s after its launch."
    )
    facts = (
        sight.words,
        "" if file in sight.words else f"The last file it opened is `{one_line(file, 200)}`.",
        last_words and f"It last wrote: {last_words}",
    )
    summary = " ".join(filter(None, (summary, *facts)))
    advice = "It may still start. If not, check its kernelspec and its start-up files, and restart."
    if "history.sqlite" in summary:
        advice = (
            "IPython locks its history file, and locks can hang on a network disk. Set "
            '`c.HistoryManager.hist_file = ":memory:"` in ipython_config.py, and restart.'
        )
    return Trouble(TroubleKind.SLOW_START, summary, advice)


def not_answering(sight: Sight, way: str) -> Trouble:
    if any(f.function == "_shutdown" and f.file.endswith("threading.py") for f in sight.frames):
        summary = (
            "The kernel is not answering: it quit or its event loop was stopped, and it now waits "
            "for a thread that a cell started."
        )
        return Trouble(TroubleKind.NOT_ANSWERING, summary, f"To get out, {way}")
    why = "A task, a callback or a thread that a cell left behind may be holding it up."
    if any(frame.function == "do_complete" for frame in sight.frames):
        why = (
            "It is working on a tab completion, which an interrupt ends. "
            "`%config Completer.use_jedi = False` makes those quicker."
        )
    return Trouble(
        TroubleKind.NOT_ANSWERING,
        f"The kernel is not answering, though no cell is running. {sight.words}".strip(),
        f"{why} To get out, {way}",
    )


def cannot_reply(why: str, repair: str | None, way: str) -> Trouble:
    return Trouble(
        TroubleKind.NOT_ANSWERING,
        f"Cells run to their end, but the kernel cannot reply to them: {one_line(why)}.",
        f"To repair it, run: `{repair}`" if repair else f"To get out, {way}",
    )
