"""An R session of 1 GiB, beside `save.image` and `load`; and a Run All of quick cells."""

import contextlib
import os
import shutil
import signal
import statistics
import subprocess
from collections.abc import Iterator

from tests.support.faults import Unavailable
from tests.support.server import add_kernelspec

from .figures import Figure, seconds, served

IRKERNEL = ["R", "--slave", "-e", "IRkernel::main()", "--args", "{connection_file}"]
NO_AGENT = ["env", "-u", "R_PROFILE_USER", *IRKERNEL]
#: Four frames of 256 MiB: three columns of doubles, one of integers and a factor.
FILL = """set.seed(1); n <- 2^23
for (name in c("a", "b", "c", "d")) assign(name, data.frame(
  x = rnorm(n), y = runif(n), price = round(rlnorm(n), 2), id = sample.int(n),
  kind = structure(sample.int(26, n, TRUE), levels = letters, class = "factor")))"""
SUMS = "cat(sapply(list(a, b, c, d), function(f) sum(f$x, f$y, f$price, as.numeric(f$id))))"
QUICK_CELLS, ROUNDS = 300, 15


def r() -> Iterator[Figure]:
    _need_irkernel()
    with served() as ours, served(stock=True) as stock:
        yield from _gibibyte(ours, stock)


def r_cells() -> Iterator[Figure]:
    _need_irkernel()
    with served() as ours, served(stock=True) as stock:
        yield from _run_all(ours, stock)


def _need_irkernel() -> None:
    found = shutil.which("Rscript") and subprocess.run(["Rscript", "-e", "library(IRkernel)"])
    if not found or found.returncode:
        raise Unavailable("IRkernel is not installed")


@contextlib.contextmanager
def _client(server, argv=IRKERNEL):
    add_kernelspec(server.home, "r", argv, language="R")
    client = server.api.start_kernel("r").connect()
    # The peer's cells are silent for longer than a client usually waits.
    client.socket.settimeout(600)
    _run(client, "NULL")
    yield client
    client.close()
    client.kernel.shutdown()


def _run(client, code):
    answer = client.run(code)
    assert answer.status == "ok", answer.error
    return answer


def _run_all(ours, stock) -> Iterator[Figure]:
    def once(server, argv):
        with _client(server, argv) as client:
            cells = (f"x{n} <- {n}" for n in range(QUICK_CELLS))
            return seconds(lambda: client.wait([client.submit(cell) for cell in cells][-1]))

    kinds = ((ours, IRKERNEL), (ours, NO_AGENT), (stock, IRKERNEL))
    times = [[once(*kind) for kind in kinds] for _ in range(ROUNDS)]
    whole, no_agent, peer = map(statistics.median, zip(*times, strict=True))
    name = f"Run All of {QUICK_CELLS} quick cells, median of {ROUNDS}"
    yield Figure(name, whole, "s", no_agent, "our server with no agent", ratio_target=1.1)
    yield Figure(name, whole, "s", peer)


def _gibibyte(ours, stock) -> Iterator[Figure]:
    def in_r(client, code):
        return float(_run(client, f"cat(system.time({code})[['elapsed']])").stream())

    with _client(stock) as client:
        _run(client, FILL)
        sums, save = _run(client, SUMS).stream(), in_r(client, "save.image('packed.RData')")
        plain_save = in_r(client, "save.image('plain.RData', compress = FALSE)")
    loads = []
    for name in ("packed", "plain"):
        with _client(stock) as client:
            loads.append(in_r(client, f"load('{name}.RData', globalenv())"))

    with _client(ours) as client:
        _run(client, FILL)
        on_disk = seconds(lambda: _saved(client, "NULL"))
        pauses = []
        for n in range(5):
            pauses.append(seconds(lambda: _run(client, f"step <- {n}")))  # noqa: B023
            client.kernel.save()
        recovery = _recovery(client)
        assert _run(client, SUMS).stream() == sums
    with _client(ours) as client:
        _saved(client, "step <- 4")
        # `load` is timed in a kernel that has started already.
        restore = recovery - _recovery(client)

    yield Figure(
        "a whole cell with its fork, longest of 5", max(pauses), "s", save, "save.image", 0.05
    )
    yield Figure("the restore", restore, "s", loads[0], "load", 1.0)
    yield Figure("the same", restore, "s", loads[1], "load, uncompressed")
    yield Figure("from the kill to the next cell's reply", recovery, "s", loads[0], "load")
    yield Figure("until the first is on disk", on_disk, "s", plain_save, "save.image, uncompressed")


def _saved(client, code):
    count = _run(client, code).replies[0]["execution_count"]
    client.kernel.until(lambda health: health["snapshot"] and health["snapshot"]["as_of"] == count)


def _recovery(client):
    pid = client.kernel.health()["pid"]

    def die_and_go_on():
        os.kill(pid, signal.SIGKILL)
        client.kernel.incident()
        _run(client, "stopifnot(step == 4)")

    return seconds(die_and_go_on)
