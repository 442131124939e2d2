"""What a save tells whoever follows it, and asks of the place in which it runs."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Callable

from .sandbox import policy


class Watcher:
    """Follows a save. This one takes the objects for its own, and has no sandbox."""

    #: The folder that pickling code may write to.
    scratch: str | None = None
    #: The system holds native code to that too.
    is_enforced = False
    #: The objects are the kernel's own, and not a fork's copies, so nothing may change them.
    is_inline = False

    def __init__(self) -> None:
        #: What reducers have found out about handles, by their class, for the length of the save.
        self.handles: dict[type, Any] = {}
        #: For what has to be new in each snapshot, and the same each time that it is pickled.
        self.salt = os.urandom(12).hex()

    def tick(self) -> None:
        """Raises NoSnapshot if the save is to stop."""

    def begin_variable(self, index: int) -> None:
        pass

    def begin_setting(self, key: str) -> None:
        pass

    def begin_trial(self, owner: int | str) -> None:
        """Of an object that this variable or setting holds."""

    def attempted(self) -> policy.Attempt:
        """What was refused since the variable began, or since `forget_attempt`."""
        return policy.Attempt.NONE

    def forget_attempt(self) -> None:
        pass

    def is_restless(self, name: str) -> bool:
        """Something else has been seen to change this variable during the save."""
        return False

    def go_deeper(self) -> bool:
        """After a RecursionError. True if there is now room for more calls."""
        return False

    def watch(self) -> Callable[[], bool]:
        """What it returns tells whether all else has stood still since."""
        return lambda: True

    def alone(self) -> contextlib.AbstractContextManager[None]:
        """None of the user's code runs meanwhile. Raises CannotSave if some might."""
        return contextlib.nullcontext()

    def afterwards(self, undo: Callable[[], object]) -> None:
        """Call it before the next cell begins. A fork has no need to."""

    def keep(self, value: object) -> None:
        """The save has it in hand, and the user's code may let go of it meanwhile."""

    def to_hurry(self, interrupt: Callable[[], object]) -> None:
        """Another thread calls it, again and again, while a cell waits for the save to stop."""
