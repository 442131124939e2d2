"""The first rule that fits wins, so the strongest evidence comes first."""

from collections.abc import Callable

from ..evidence import Evidence
from . import (
    crashed,
    exhausted,
    failed_to_start,
    hung_restore,
    interrupted,
    killed,
    memory_guard,
    only_a_code,
    out_of_memory,
    own_signal,
    quit,
    recursion,
    resource_limit,
    stopped_loop,
)
from .diagnosis import Diagnosis

RULES: tuple[Callable[[Evidence], Diagnosis | None], ...] = (
    memory_guard.diagnose,
    hung_restore.diagnose,
    own_signal.diagnose,
    resource_limit.diagnose,
    out_of_memory.diagnose,
    failed_to_start.diagnose,
    recursion.diagnose,
    exhausted.diagnose,
    crashed.diagnose,
    interrupted.diagnose,
    stopped_loop.diagnose,
    killed.diagnose,
    only_a_code.diagnose,
    quit.diagnose,
)
