"""The comm package, through which widgets talk to a front end."""

from __future__ import annotations

from typing import ClassVar

from ..protocol import LIVE_WIDGET
from .contract import Library


class Comm(Library):
    modules = ("comm",)
    refused: ClassVar[dict[str, str]] = {"comm.base_comm.BaseComm": LIVE_WIDGET}
