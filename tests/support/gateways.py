"""Gateways on loopback, and near servers that use them."""

import contextlib
import secrets
import subprocess
import sys
from pathlib import Path

from jupyter_kernel_recovery.cli.client import HttpError

from .client import Api, eventually
from .server import free_port, scratch_environment
from .timeouts import shortened

#: For a gateway without this extension, which otherwise looks for a death every 3 s.
QUICK_RESTARTS = "c.KernelRestarter.time_to_dead = 0.3\n"
_TIMEOUTS = ("gateway poll", "next socket to a gateway", "silence")


def near_config(url: str, token: str) -> str:
    return (
        f"c.GatewayClient.url = {url.rstrip('/')!r}\n"
        f"c.GatewayClient.auth_token = {token!r}\n"
        f"c.GatewayClient.auth_scheme = 'token'\n{shortened(*_TIMEOUTS)}"
    )


class KernelGateway:
    """The real one, from PyPI's jupyter-kernel-gateway."""

    def __init__(
        self, home: Path, config: str, kernel_path: str, port: int = 0, token: str = ""
    ) -> None:
        self.port, self.token = port or free_port(), token or secrets.token_hex(16)
        (home / "config").mkdir(parents=True)
        (home / "config" / "jupyter_kernel_gateway_config.py").write_text(config)
        flags = [
            "--KernelGatewayApp.ip=127.0.0.1", f"--KernelGatewayApp.port={self.port}",
            "--KernelGatewayApp.port_retries=0", f"--KernelGatewayApp.auth_token={self.token}",
            "--KernelGatewayApp.env_process_whitelist=PYTHONPATH",
            "--KernelGatewayApp.env_process_whitelist=IPYTHONDIR",
            "--JupyterWebsocketPersonality.list_kernels=True",
        ]  # fmt: skip
        self._log = home / "gateway.log"
        with open(self._log, "wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "kernel_gateway", *flags],
                env={**scratch_environment(home), "PYTHONPATH": kernel_path},
                cwd=home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.api = Api(f"http://127.0.0.1:{self.port}/", self.token)

    def __enter__(self) -> "KernelGateway":
        try:
            eventually(self._answers, "Kernel Gateway")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        self.process.kill()
        self.process.wait()

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def _answers(self) -> bool:
        if self.process.poll() is not None:
            raise ChildProcessError(f"Kernel Gateway exited:\n{self.log}")
        with contextlib.suppress(OSError, HttpError):
            return bool(self.api.call("GET", "api"))
        return False
