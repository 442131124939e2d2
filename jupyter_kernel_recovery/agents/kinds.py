"""Which agent a kernel gets."""

from collections.abc import Callable

from ..core.language import Language, language_of
from .base import Agent
from .none import NoAgent
from .protocol import Report
from .python.agent import PythonAgent
from .r.agent import make_r_agent

#: Each is told where to report, and whether to save.
KINDS: dict[Language, Callable[[Callable[[Report], None], bool], Agent]] = {
    Language.PYTHON: PythonAgent,
    Language.R: make_r_agent,
}


def make_agent(language: str, on_report: Callable[[Report], None], *, snapshots: bool) -> Agent:
    kind = KINDS.get(language_of(language))
    try:
        return kind(on_report, snapshots) if kind else NoAgent()
    except OSError as error:
        return NoAgent(
            f"No temp folder could be written when this kernel started ({error.strerror}), so "
            "it has no snapshots or crash tracebacks until it is restarted."
        )
