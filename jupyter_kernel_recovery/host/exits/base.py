"""The contract that every back end keeps."""

import asyncio
from collections.abc import Callable


class ExitWatch:
    name = ""

    def __init__(self, pid: int, on_exit: Callable[[], None]) -> None:
        self.pid = pid
        self.exited = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._on_exit: Callable[[], None] | None = on_exit

    def return_code(self) -> int | None:
        """The status of a process that is not our child, where the system still has it."""
        return None

    def close(self) -> None:
        self._on_exit = None

    def _fire(self) -> None:
        on_exit, self._on_exit = self._on_exit, None
        if on_exit:
            self.exited.set()
            on_exit()
