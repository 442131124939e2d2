"""What a cell's messages say of it, in the terms that plans are made in."""

import re
from collections.abc import Iterable

from ..core.ledger import Request, Settlement
from ..core.message import Message
from ..core.plan.account import Fate, Outcome, Run, Unfinished
from ..core.plan.rows import Replay

#: A cell, and the id of the row that it was sent as.
CutShort = tuple[Unfinished, str | None]

_WIDGET_VIEW = b"application/vnd.jupyter.widget-view+json"
#: What a progress bar is made of. It is over when its cell is.
_PASSIVE_WIDGET = re.compile(r"(Layout|\w*Style|\w*Progress|HTML|Label|[HV]?Box)Model")
_STOPS = ("KeyboardInterrupt", "MemoryError")


def run_of(request: Request, outcome: Outcome) -> Run:
    return Run(
        _id_of(request),
        request.count or 0,
        request.ref.cell_id,
        _code_of(request),
        outcome,
        shows_widgets=request.shows_widgets,
    )


def outcome_of(reply: Message) -> Outcome:
    content = reply.content
    if content.get("status") == "ok":
        return Outcome.OK
    was_stopped = content.get("status") == "abort" or content.get("ename") in _STOPS
    return Outcome.STOPPED if was_stopped else Outcome.FAILED


def replay_of(request: Request) -> Replay | None:
    order = request.message.metadata.get("kernel_recovery")
    if isinstance(order, dict) and isinstance(order.get("row"), str):
        return Replay(order["row"], shield=order.get("shield") is True)
    return None


def cut_short(settlement: Settlement, fate: Fate) -> list[CutShort]:
    """`fate` is that of the cells that were running."""
    return [
        *unfinished(settlement.running, fate),
        *unfinished(settlement.may_have_run, Fate.MAY_HAVE_RUN),
        *unfinished(settlement.not_run, Fate.NOT_RUN),
    ]


def unfinished(requests: Iterable[Request], fate: Fate) -> list[CutShort]:
    return [
        (
            Unfinished(
                _id_of(request), request.ref.cell_id, _code_of(request), request.count, fate
            ),
            replay.row if (replay := replay_of(request)) else None,
        )
        for request in requests
        if request.message.is_users_cell
    ]


def watch_for_widgets(request: Request, message: Message) -> None:
    if message.msg_type == "comm_open":
        request.opened_comms = True
        data = message.content.get("data")
        state = data.get("state") if isinstance(data, dict) else None
        model = str(state.get("_model_name")) if isinstance(state, dict) else "LayoutModel"
        request.opened_controls |= not _PASSIVE_WIDGET.fullmatch(model)
    elif message.msg_type in ("display_data", "execute_result"):
        is_more_than_a_bar = request.opened_controls or not request.opened_comms
        request.shows_widgets |= is_more_than_a_bar and _WIDGET_VIEW in message.parts[3]


def is_use_of_widget(message: Message) -> bool:
    """Not what a page sends by itself: a request for a state, or what an Output has captured."""
    data = message.content.get("data") if message.msg_type == "comm_msg" else None
    if not isinstance(data, dict) or data.get("method") in ("request_state", "request_states"):
        return False
    state = data.get("state") if data.get("method") == "update" else None
    return not isinstance(state, dict) or any(k != "outputs" and k[:1] != "_" for k in state)


def _id_of(request: Request) -> str:
    """A client may use a msg_id twice."""
    return f"{request.message.msg_id[:64]}-{request.count or 0}"


def _code_of(request: Request) -> str:
    return str(request.message.content.get("code"))
