"""Starts servers by forking a process that has imported jupyter_server, but nothing of ours.

Those imports are most of what a server costs to start. Each fork is a process like any other, with
its own folder, environment and log, and it runs the module that `python -m` would.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_IMPORTED = ("jupyter_server.serverapp", "ipykernel.kernelspec", "psutil")


class Template:
    def __init__(self) -> None:
        pipe, self._one_at_a_time = subprocess.PIPE, threading.Lock()
        self._process = subprocess.Popen([sys.executable, __file__], stdin=pipe, stdout=pipe)

    def start(
        self, module: str, arguments: Sequence[str], env: Mapping[str, str], cwd: Path, log: Path
    ) -> "Fork":
        order = {"argv": [module, *arguments], "env": env, "cwd": str(cwd), "log": str(log)}
        return Fork(self, self._ask(order))

    def reap(self, pid: int) -> int | None:
        return self._ask({"reap": pid})

    def close(self) -> None:
        self._process.communicate()

    def _ask(self, order: dict[str, Any]) -> Any:
        with self._one_at_a_time:
            self._process.stdin.write(json.dumps(order).encode() + b"\n")
            self._process.stdin.flush()
            return json.loads(self._process.stdout.readline())


class Fork:
    """The part of `subprocess.Popen` that tests use. Its pid stays taken until it is polled."""

    def __init__(self, template: Template, pid: int) -> None:
        self._template, self.pid = template, pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None:
            self.returncode = self._template.reap(self.pid)
        return self.returncode

    def wait(self, timeout: float = float("inf")) -> int:
        deadline = time.monotonic() + timeout
        while (code := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.01)
        return code

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def _take_orders() -> dict[str, Any]:
    """Returns only in a fork, with the order that made it."""
    forks = set()
    with contextlib.suppress(KeyboardInterrupt):
        for order in map(json.loads, sys.stdin):
            if "reap" in order:
                ended, status = os.waitpid(order["reap"], os.WNOHANG)
                answer = os.waitstatus_to_exitcode(status) if ended else None
                forks.discard(ended)
            elif answer := os.fork():
                forks.add(answer)
            else:
                return order
            print(json.dumps(answer), flush=True)
    # The tests were cut short.
    for pid in forks:
        os.kill(pid, signal.SIGTERM)
    os._exit(0)


def _become(argv: list[str], env: dict[str, str], cwd: str, log: str) -> None:
    # Linux shares processors among sessions, and each kernel has its own. A server that shared
    # one with all the tests would lose races with its kernels that it wins anywhere else.
    os.setsid()
    with open(os.devnull) as nothing, open(log, "a") as output:
        for descriptor, file in enumerate((nothing, output, output)):
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv[:] = argv
    sys.path.insert(0, cwd)
    runpy.run_module(argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    del sys.path[0]
    for name in _IMPORTED:
        importlib.import_module(name)
    # Or each fork's collector would walk, and so copy, all that has been imported.
    gc.freeze()
    _become(**_take_orders())
