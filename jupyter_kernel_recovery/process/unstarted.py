"""A kernel with no process: one that is yet to be launched, or could not be."""

from .base import Callbacks, Command, Exit, KernelProcess


class Unstarted(KernelProcess):
    def __init__(self, command: Command, callbacks: Callbacks, error: str | None = None) -> None:
        """A program that cannot be run is a death like any other."""
        super().__init__(command, callbacks)
        self.launch_error = error
        if error:
            self._exit()

    async def identify(self, reported_pid: int | None) -> KernelProcess:
        return self

    async def exit(self) -> Exit:
        return Exit()

    async def interrupt(self) -> None:
        pass

    async def ask_to_end(self, *, restart: bool) -> None:
        pass

    async def kill(self, *, whole_group: bool, restart: bool) -> None:
        pass

    async def gone(self, seconds: float) -> bool:
        return True

    async def close(self, *, reap: bool) -> None:
        pass
