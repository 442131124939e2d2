"""A real sshd on loopback, and a real `ssh -L` tunnel through it that can be cut or frozen."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
from pathlib import Path

import psutil

from jupyter_kernel_recovery.host.processes import KILL, send_signal

from .client import eventually
from .faults import Unavailable, stopped
from .server import free_port


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Sshd:
    def __init__(self, folder: Path) -> None:
        program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        if program is None or not shutil.which("ssh"):
            raise Unavailable("OpenSSH's server and client are not both installed")
        if os.geteuid() == 0:
            # As root, sshd wants the folder that its service would have made.
            os.makedirs("/run/sshd", mode=0o755, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        for key in ("host", "user"):
            subprocess.run(
                ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        port = free_port()
        (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        options = (
            f"ListenAddress=127.0.0.1:{port}", f"HostKey={folder / 'host'}", "PidFile=none",
            f"AuthorizedKeysFile={folder / 'user.pub'}", "StrictModes=no", "UsePAM=no",
            "PasswordAuthentication=no", "KbdInteractiveAuthentication=no", "LogLevel=ERROR",
        )  # fmt: skip
        self._process = subprocess.Popen(
            [program, "-Def", os.devnull, *(f"-o{o}" for o in options)]
        )
        #: The command that logs in.
        self.ssh = [
            "ssh", "-F", os.devnull, "-i", str(folder / "user"), "-p", str(port), "-oBatchMode=yes",
            f"-oUserKnownHostsFile={folder / 'known'}", "-oIdentitiesOnly=yes",
            f"{getpass.getuser()}@127.0.0.1",
        ]  # fmt: skip
        eventually(lambda: _accepts(port), "sshd")

    def connections(self) -> list[psutil.Process]:
        """The sshd processes that serve connections, without the commands that they run."""
        found = []
        for child in psutil.Process(self._process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found += [child] if child.name().startswith("sshd") else []
        return found

    def close(self) -> None:
        send_signal(psutil.Process(self._process.pid).children(recursive=True), KILL)
        self._process.kill()
        self._process.wait()


class Tunnel:
    def __init__(self, sshd: Sshd, target_port: int) -> None:
        self._sshd, self._target = sshd, target_port
        self.port = free_port()
        self.open()

    def open(self) -> None:
        """Also clears a cut: the tunnel comes back on the same port."""
        forward = f"-L127.0.0.1:{self.port}:127.0.0.1:{self._target}"
        program, *rest = self._sshd.ssh
        command = [program, "-Nq", "-oExitOnForwardFailure=yes", forward, *rest]
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        eventually(lambda: _accepts(self.port), "the tunnel")

    def cut(self) -> None:
        send_signal(self._sshd.connections(), KILL)
        self._process.wait()

    def frozen(self) -> contextlib.AbstractContextManager[None]:
        """Nothing passes, but every TCP connection stays up."""
        return stopped(*(process.pid for process in self._sshd.connections()))

    def half_open(self) -> contextlib.ExitStack:
        """The client loses its connections while the server sees no change. Then call `open`."""
        stack = contextlib.ExitStack()
        stack.enter_context(self.frozen())
        self.close()
        return stack

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
