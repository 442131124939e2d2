"""A child of this process, so the system itself says when and how it ends."""

import asyncio
import signal

from jupyter_client.provisioning.local_provisioner import LocalProvisioner
from jupyter_client.win_interrupt import send_interrupt

from ..host.exits import watch_exit
from ..tasks import happens, now
from .managed import Launch, ManagedProcess

#: Seconds. A large process can take long to give its memory back.
_STATUS_WAIT = 5.0


class LocalProcess(ManagedProcess):
    @classmethod
    def fits(cls, launch: Launch) -> bool:
        # Where poll() is someone else's, a local process may be no more than a client.
        poll = getattr(type(launch.around.manager.provisioner), "poll", None)
        return launch.child is not None and poll is LocalProvisioner.poll

    async def kill(self, *, whole_group: bool, restart: bool) -> None:
        runs = not self._launcher_watch.exited.is_set()
        await self._kill(by_provisioner=whole_group and runs, restart=restart)

    def signal(self, number: int) -> None:
        # On Windows, jupyter_client gives each kernel an event that stands for SIGINT.
        event = getattr(self._child, "win32_interrupt_event", None)
        if event and number == signal.SIGINT:
            send_interrupt(event)
        else:
            super().signal(number)

    def _watch(self) -> None:
        assert self._launch.child
        self._child = self._launch.child
        self._launcher_watch = watch_exit(self._child.pid, self._launcher_exited)
        self._prefer_as_victim(self._child.pid)

    def _stop_watching(self) -> None:
        self._launcher_watch.close()

    def _launcher_exited(self) -> None:
        self._exit()

    async def _return_code(self, patience: float) -> int | None:
        if not await happens(self._launcher_watch.exited, patience):
            return None
        # kqueue tells of an exit before the status can be had.
        deadline = now() + _STATUS_WAIT
        while self._child.poll() is None and now() < deadline:
            await asyncio.sleep(0.002)
        return self._child.returncode

    def _proofs(self) -> list[asyncio.Event]:
        return [watch.exited for watch in (self._launcher_watch, self._interpreter_watch) if watch]
