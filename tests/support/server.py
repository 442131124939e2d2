"""A scratch Jupyter server on loopback, with folders of its own."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from jupyter_kernel_recovery.cli.client import HttpError
from jupyter_kernel_recovery.host.processes import KILL, is_alive, send_signal

from .client import Api, eventually
from .template import Template

_STOCK = """
c.ServerApp.jpserver_extensions = {"jupyter_kernel_recovery": False}
"""


def free_port() -> int:
    """Left in TIME_WAIT: for a minute, only a listener that asks for it by number can get it."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def scratch_environment(home: Path) -> dict[str, str]:
    """An environment in which Jupyter, IPython and this package keep everything under `home`."""
    places = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "IPYTHONDIR": "ipython",
        "XDG_CACHE_HOME": "cache",
        "LOCALAPPDATA": "cache",
    }
    environment = {**os.environ, **{name: str(home / place) for name, place in places.items()}}
    environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    # ipykernel stops capturing descriptors 1 and 2 when it sees this.
    environment.pop("PYTEST_CURRENT_TEST", None)
    return environment


def add_kernelspec(home: Path, name: str, argv: Sequence[str], **fields: object) -> None:
    folder = home / "data" / "kernels" / name
    folder.mkdir(parents=True, exist_ok=True)
    spec = {"argv": list(argv), "display_name": name, "language": "python", **fields}
    (folder / "kernel.json").write_text(json.dumps(spec))


class Server:
    def __init__(
        self,
        home: Path,
        *arguments: str,
        app: str = "jupyter_server",
        stock: bool = False,
        config: str = "",
        base_url: str = "/",
        port: int = 0,
        token: str = "",
        prefix: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        template: Template | None = None,
    ) -> None:
        """`config` is Python for its config file. `prefix` is a wrapper that ends in exec.

        It is forked from `template`, unless a `prefix` or an `env` calls for a new interpreter.
        """
        self.home, self.root, self.stock = home, home / "work", stock
        name = secrets.token_hex(4)
        self._log, config_file = home / f"server-{name}.log", home / f"config-{name}.py"
        self.root.mkdir(parents=True, exist_ok=True)
        config_file.write_text(config + _STOCK * stock)
        self.token = token or secrets.token_hex(16)
        flags = [
            "--no-browser", "--allow-root", "--ip=127.0.0.1",
            f"--port={port or free_port()}", f"--ServerApp.root_dir={self.root}",
            f"--ServerApp.base_url={base_url}",
            f"--ServerApp.config_file={config_file}", *arguments,
        ]  # fmt: skip
        self.environment = {**scratch_environment(home), "JUPYTER_TOKEN": self.token, **(env or {})}
        with open(self._log, "wb") as log:
            if template and not (prefix or env):
                self.process = template.start(app, flags, self.environment, home, self._log)
            else:
                self.process = subprocess.Popen(
                    [*prefix, sys.executable, "-m", app, *flags],
                    env=self.environment,
                    cwd=home,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    # On Windows: a console of its own, as if it had been started in a terminal.
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                )
        try:
            self.api = eventually(lambda: self._reachable(base_url), "the server")
            if stock and "jupyter_kernel_recovery" in self.log:
                raise RuntimeError("the extension was loaded in a server that should be stock")
        except BaseException:
            self.stop()
            raise

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def descendants(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            if self.process.poll() is None:
                return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def stop(self) -> list[psutil.Process]:
        """Returns the descendants that it left running, which have now been killed."""
        family = self.descendants()
        self._ask_to_stop()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(TimeoutError):
            eventually(lambda: not any(map(is_alive, family)), "its kernels to go", 2)
        left = list(filter(is_alive, family))
        send_signal(left, KILL)
        return left

    def _ask_to_stop(self) -> None:
        if sys.platform == "win32" and hasattr(self, "api"):
            # SIGTERM would kill it.
            with contextlib.suppress(OSError, HttpError):
                self.api.call("POST", "api/shutdown", {})
        else:
            self.process.send_signal(signal.SIGTERM)

    def _reachable(self, base_url: str) -> Api | None:
        if self.process.poll() is not None:
            raise ChildProcessError(
                f"the server exited with {self.process.returncode}:\n{self.log}"
            )
        with contextlib.suppress(OSError, ValueError, HttpError):
            # On Windows, a venv's python.exe is only a launcher.
            inner = self.descendants() if sys.platform == "win32" else []
            pids = (process.pid for process in (self.process, *inner))
            infos = [self.home / "runtime" / f"jpserver-{pid}.json" for pid in pids]
            info = next(filter(Path.exists, infos), infos[0])
            self.port = int(json.loads(info.read_text())["port"])
            api = Api(f"http://127.0.0.1:{self.port}{base_url}", self.token)
            api.call("GET", "api")
            return api
        return None
