"""A child of this process, so the system itself says when and how it ends."""

import asyncio

from jupyter_client.provisioning.local_provisioner import LocalProvisioner

from ..host.exits import watch_exit
from ..tasks import happens
from .managed import Launch, ManagedProcess


class LocalProcess(ManagedProcess):
    @classmethod
    def fits(cls, launch: Launch) -> bool:
        # Where poll() is someone else's, a local process may be no more than a client.
        poll = getattr(type(launch.around.manager.provisioner), "poll", None)
        return launch.child is not None and poll is LocalProvisioner.poll

    async def kill(self, *, whole_group: bool, restart: bool) -> None:
        runs = not self._launcher_watch.exited.is_set()
        await self._kill(by_provisioner=whole_group and runs, restart=restart)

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
        return self._child.poll() if await happens(self._launcher_watch.exited, patience) else None

    def _proofs(self) -> list[asyncio.Event]:
        return [watch.exited for watch in (self._launcher_watch, self._interpreter_watch) if watch]
