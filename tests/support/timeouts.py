"""The product's long time-outs, and what a test that must outlast one sets it to.

They are private, so only this table names them. Each shorter value still leaves room for a loaded
machine, in the tests that ask for it.
"""

import importlib

SHORTER = {
    "restore without progress": ("supervision.restoration._STALL", 2.0),
    "writer that stands still": ("process.writer._STILL", 1.0),
    "process that will not die": ("supervision.generation._STUCK_AFTER", 1.0),
    "provisioner's answer": ("process.managed.PROVISIONER_WAIT", 1.0),
    "reply that never comes": ("relay.inbound._REPLY_WAIT", 1.0),
    "reply after a cell's end": ("supervision.suspicions._REPLY_WAIT", 1.0),
    "start that never ends": ("core.trouble.AFTER_LAUNCH", 5.0),
    "silence": ("core.health.SILENCE", 5.0),
    "gateway poll": ("server.gateway.service._POLL", 0.3),
    "next socket to a gateway": ("server.gateway.kept_socket._LONGEST_PAUSE", 0.2),
    "client that stops reading": ("relay.client._TICK", 0.01),
    "interrupt that is ignored": ("headless.kernel._INTERRUPT_WAIT", 1.0),
}

#: A cell after which partial snapshots come within a second. It leaves no variable.
QUICK_PARTIALS = """def _(sys=__import__("sys")):
    module = sys.modules["_jupyter_kernel_recovery.partials"]
    for name in "_FIRST _EVERY _EVERY_SLOW _PATIENCE _LEAST_PATIENCE _LASTING".split():
        setattr(module, name, getattr(module, name) / 10)
_(); del _"""


def seconds(timeout: str) -> float:
    return SHORTER[timeout][1]


def shortened(*timeouts: str) -> str:
    """Lines for a server's config."""
    return "".join(
        f"import {module}; {module}.{name} = {seconds(timeout)}\n"
        for timeout in timeouts
        for module, name in [_place(timeout)]
    )


def shorten(monkeypatch, timeout: str) -> None:
    """In this process, for one test."""
    monkeypatch.setattr(".".join(_place(timeout)), seconds(timeout))


def _place(timeout: str) -> tuple[str, str]:
    module, _, name = f"jupyter_kernel_recovery.{SHORTER[timeout][0]}".rpartition(".")
    # Checked here, since a server only logs an error in its config, and starts.
    if not hasattr(importlib.import_module(module), name):
        raise LookupError(f"{module}.{name} has moved: mend its row in {__file__}")
    return module, name
