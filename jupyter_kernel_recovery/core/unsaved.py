"""The cells that a page would lack if it opened the notebook now, as the REST API gives them."""

from dataclasses import dataclass
from typing import Literal

from .message import Message, timestamp
from .outputs import as_in_a_file
from .transcripts import Transcript

CellState = Literal["queued", "running", "finished", "saved"]


@dataclass(frozen=True)
class InputPrompt:
    prompt: str
    password: bool


@dataclass(frozen=True)
class UnsavedCell:
    """The last run of one cell."""

    cell_id: str
    #: Of its execute_request.
    msg_id: str
    #: The id of the session whose page ran it. Null if another kind of client did.
    notebook: str | None
    code: str
    #: A saved cell is listed only on request, and only if it has displays that can be updated.
    state: CellState
    #: Of its reply: ok, error or aborted.
    status: str | None
    execution_count: int | None
    #: As in a notebook's file.
    outputs: tuple[dict, ...]  # type: ignore[type-arg]
    #: Some of its output is missing, and a note stands in that place.
    truncated: bool
    #: What it waits to be told.
    input: InputPrompt | None
    #: Of the displays that a later cell can update.
    display_ids: tuple[str, ...]
    #: When the kernel last said anything of it.
    changed_at: str


@dataclass(frozen=True)
class UnsavedCells:
    #: In the order in which they were sent.
    cells: tuple[UnsavedCell, ...]
    #: How many older ones had to be forgotten, for want of room.
    forgotten: int


def describe(transcript: Transcript, prompt: Message | None, *, with_outputs: bool) -> UnsavedCell:
    state: CellState = "running" if transcript.started else "queued"
    if transcript.is_over:
        state = "saved" if transcript.is_saved else "finished"
    asked = prompt.content if prompt and transcript.reply is None else None
    return UnsavedCell(
        cell_id=transcript.cell_id,
        msg_id=transcript.msg_id,
        notebook=transcript.notebook,
        code=transcript.code,
        state=state,
        status=transcript.reply["status"] if transcript.reply else None,
        execution_count=transcript.count,
        outputs=tuple(as_in_a_file(transcript.outputs)) if with_outputs else (),
        truncated=not transcript.outputs.is_whole,
        input=InputPrompt(str(asked.get("prompt")), bool(asked.get("password"))) if asked else None,
        display_ids=tuple(transcript.outputs.displays),
        changed_at=timestamp(transcript.changed_at),
    )
