"""The first rule that fits wins, so the strongest evidence comes first."""

from collections.abc import Callable

from ..evidence import Evidence
from . import (
    crashed,
    failed_to_start,
    hung_restore,
    killed,
    memory_guard,
    out_of_memory,
    quit,
    resource_limit,
)
from .diagnosis import Diagnosis

RULES: tuple[Callable[[Evidence], Diagnosis | None], ...] = (
    memory_guard.diagnose,
    hung_restore.diagnose,
    resource_limit.diagnose,
    out_of_memory.diagnose,
    failed_to_start.diagnose,
    crashed.diagnose,
    killed.diagnose,
    quit.diagnose,
)
