"""What a save tells whoever follows it, and asks of its sandbox."""

from __future__ import annotations

from .sandbox import policy


class Watcher:
    """Follows a save. This one has no sandbox, so no user's or library's code may be run."""

    #: The folder that pickling code may write to.
    scratch: str | None = None
    #: The system holds native code to that too.
    is_enforced = False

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
