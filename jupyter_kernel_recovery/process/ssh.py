"""A kernel on another host, behind a local `ssh`. The end of that is not the end of the kernel."""

from .local import LocalProcess
from .managed import Launch

#: ssh's own failure, and how a shell reports a hang-up, a kill or a termination.
_CUT_OFF = (255, 129, 137, 143)


class SshProcess(LocalProcess):
    @classmethod
    def fits(cls, launch: Launch) -> bool:
        return launch.through_ssh and super().fits(launch)

    def _launcher_exited(self) -> None:
        code = self._child.poll()
        if code is None or code < 0 or code in _CUT_OFF:
            self._doubt(
                "The launcher (ssh) lost its connection, which says nothing about the kernel. "
                "You can force a restart; the old kernel may then still be running."
            )
        else:
            self._exit()
