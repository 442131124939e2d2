"""What a gateway offers, found by asking it."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass

from ...core.message import Json
from ...core.text import one_line
from ..bodies import Feature, FeatureName, ModeName
from ..features import FEATURES, features
from .far import Far, Unreachable

_ABSENT = "The gateway does not run jupyter-kernel-recovery"
_LIMITED = "cells are answered, but deaths are not explained and variables are not restored"


@dataclass(frozen=True)
class Offer:
    mode: ModeName
    detail: str
    features: tuple[Feature, ...]
    #: It runs this extension, which watches its kernels. None if it could not be asked.
    supervises: bool | None


def unknown_offer(why: str) -> Offer:
    detail = f"kernels run behind a gateway, and what works there is not known. {why}"
    return Offer("partial", detail.rstrip("."), features(dict.fromkeys(FEATURES, why)), None)


async def offer_within(seconds: float, asking: Awaitable[Offer]) -> Offer:
    try:
        return await asyncio.wait_for(asking, seconds)
    except asyncio.TimeoutError:
        return unknown_offer(f"The gateway has not answered for {seconds:.0f} s.")
    except Unreachable as why:
        return unknown_offer(str(why))


async def ask_for_offer(far: Far) -> Offer:
    """Raises Unreachable."""
    status = await _status(far)
    if not status:
        # The refusal may have been a proxy's, with the gateway about to come up behind it.
        await far.kernelspecs()
        status = await _status(far)
    if status.get("mode") in ("full", "partial"):
        return _supervised(status)
    why = f"{_ABSENT}."
    if status:
        why = f"The gateway supervises no kernel: {one_line(str(status.get('detail')), 200)}."
    lacking: dict[FeatureName, str] = {"explanations": why, "restore": why, "guard": why}
    detail = f"kernels run behind a gateway that does not supervise them; {_LIMITED}"
    return Offer("partial", detail, features(lacking), False)


async def _status(far: Far) -> Json:
    """Empty if it has no such route."""
    try:
        answer = await far.ours("GET", "status")
    except Unreachable as error:
        if error.status is None:
            raise
        return {}
    return answer.json if answer.status == 200 and "mode" in answer.json else {}


def _supervised(status: Json) -> Offer:
    its_detail = one_line(str(status.get("detail")), 300)
    theirs = {each.get("name"): each for each in status.get("features", ())}
    lacking: dict[FeatureName, str] = {
        name: f"On the gateway: {theirs[name].get('reason')}"
        for name in FEATURES
        if name in theirs and not theirs[name].get("works")
    }
    # This server's own clients are WebSockets to the gateway, like any other.
    lacking.pop("server_side_execution", None)
    if "answers" in lacking:
        lacking["server_side_execution"] = lacking["answers"]
    mode: ModeName = "full" if status["mode"] == "full" else "partial"
    return Offer(mode, f"kernels run behind a gateway, where {its_detail}", features(lacking), True)
