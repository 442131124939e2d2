"""Which agent a kernel gets."""

from collections.abc import Callable

from .base import Agent
from .none import NoAgent
from .protocol import Report
from .python.agent import PythonAgent

#: By how the kernelspec's language begins. Each is told where to report, and whether to save.
KINDS: dict[str, Callable[[Callable[[Report], None], bool], Agent]] = {
    "python": PythonAgent,
}


def make_agent(language: str, on_report: Callable[[Report], None], *, snapshots: bool) -> Agent:
    kind = next((kind for name, kind in KINDS.items() if language.lower().startswith(name)), None)
    try:
        return kind(on_report, snapshots) if kind else NoAgent()
    except OSError as error:
        return NoAgent(
            f"No temp folder could be written when this kernel started ({error.strerror}), so "
            "it has no snapshots or crash tracebacks until it is restarted."
        )
