"""A server in a unit of the real systemd, made from the recipe in docs/deployment.md."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

from jupyter_kernel_recovery.cli.client import HttpError

from .client import Api, eventually
from .faults import Unavailable
from .server import free_port, scratch_environment

_RECIPE = Path(__file__).parents[2] / "docs" / "deployment.md"
_UNITS = Path("/run/systemd/system")


def systemctl(*arguments: str) -> str:
    return subprocess.check_output(["systemctl", *arguments], text=True).strip()


class Unit:
    def __init__(self, home: Path, name: str, port: int) -> None:
        self.home, self.name = home, name
        self.api = Api(f"http://127.0.0.1:{port}/", name)

    def show(self, setting: str) -> str:
        return systemctl("show", "--value", "-p", setting, self.name)

    def start(self) -> None:
        def answers() -> bool:
            with contextlib.suppress(OSError, HttpError):
                return bool(self.api.call("GET", "api"))
            return False

        systemctl("start", self.name)
        eventually(answers, "the server", 300)

    def wait_for_end(self) -> str:
        """Returns systemd's word for how it ended."""
        eventually(lambda: self.show("ActiveState") in ("failed", "inactive"), "its end", 300)
        return self.show("Result")


@contextlib.contextmanager
def unit(home: Path, config: str, **settings: str) -> Iterator[Unit]:
    """`config` is Python for the server. `settings` take the place of the recipe's."""
    if "DISPOSABLE_MACHINE" not in os.environ or not _UNITS.is_dir():
        raise Unavailable("adds a unit to systemd, so only in .ci/cgroup-v2")
    name, port = f"kernel-recovery-{uuid.uuid4().hex[:8]}.service", free_port()
    (home / "work").mkdir(exist_ok=True)
    (home / "config.py").write_text(config)
    environment = {**scratch_environment(home), "JUPYTER_TOKEN": name}
    (home / "environment").write_text(
        "".join(f"{k}={shlex.quote(v)}\n" for k, v in environment.items())
    )
    recipe = re.findall(
        r"```ini\n.*?\[Service\]\n(.*?)(?:\n\n|```)", _RECIPE.read_text("utf-8"), re.DOTALL
    )[0]
    service = dict(re.findall(r"^(\w+)=(.*)$", recipe, re.MULTILINE)) | {
        "User": "",
        "Restart": "no",
        "WorkingDirectory": str(home / "work"),
        "EnvironmentFile": str(home / "environment"),
        "StandardOutput": f"append:{home / 'server.log'}",
        "ExecStart": f"{sys.executable} -m jupyter_server --allow-root --ip=127.0.0.1 --port={port} "
        f"--ServerApp.config_file={home / 'config.py'}",
    }
    lines = (f"{key}={value}\n" for key, value in (service | settings).items() if value)
    (_UNITS / name).write_text("[Service]\n" + "".join(lines))
    try:
        yield Unit(home, name, port)
    finally:
        systemctl("stop", name)
        (_UNITS / name).unlink()
