"""A kernel that only its provisioner can vouch for, as on a cluster. It has to be asked."""

import asyncio

import psutil

from ..tasks import Tasks, happens
from . import managed
from .managed import Launch, ManagedProcess

#: Seconds between calls of poll().
_POLL = 0.5


class ProvisionedProcess(ManagedProcess):
    _code_is_foreign = True

    @classmethod
    def fits(cls, launch: Launch) -> bool:
        return True

    async def kill(self, *, whole_group: bool, restart: bool) -> None:
        await self._kill(by_provisioner=True, restart=restart)

    def _watch(self) -> None:
        self._code: int | None = None
        self._polled_exit = asyncio.Event()
        self._polling = Tasks(self._around.errors).spawn("polling a provisioner", self._poll())

    def _stop_watching(self) -> None:
        self._polling.cancel()

    async def _return_code(self, patience: float) -> int | None:
        await happens(self._polled_exit, 2 * _POLL if patience else 0)
        return self._code

    def _proofs(self) -> list[asyncio.Event]:
        return [self._interpreter_watch.exited if self._interpreter_watch else self._polled_exit]

    def _suspects(self) -> list[psutil.Process]:
        return super()._suspects() if self.interpreter else []

    async def _poll(self) -> None:
        provisioner = self._manager.provisioner
        assert provisioner
        while True:
            call = asyncio.ensure_future(provisioner.poll())
            try:
                if not (await asyncio.wait([call], timeout=managed.PROVISIONER_WAIT))[0]:
                    self._doubt("The kernel's provisioner does not answer.")
                    await asyncio.wait([call], timeout=10 * managed.PROVISIONER_WAIT)
            finally:
                call.cancel()
            if not call.done() or call.cancelled() or call.exception():
                self._doubt("The kernel's provisioner cannot tell whether it is running.")
            elif call.result() is None:
                self._doubt(None)
            else:
                self._code = call.result()
                self._polled_exit.set()
                return self._exit()
            await asyncio.sleep(_POLL)
