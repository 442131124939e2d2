"""What the relay costs a client inside the server, which on stock goes straight to the kernel."""

from collections.abc import Iterator
from statistics import median

from tests.support.inside import INSIDE, run_inside

from .figures import Figure, served

_TIMED = """
import time
client, times = manager.client(), []
await client.wait_for_ready()
for _ in range({count}):
    began = time.perf_counter()
    await run(client, {code!r})
    times.append(1000 * (time.perf_counter() - began))
client.stop_channels()
return times"""
_CELLS = {
    "a trivial cell": ("1", 100),
    "a cell with 2,000 displays": ("for _ in range(2000): display(1)", 2),
}


def _config(*, ours: bool) -> str:
    return f"c.ServerApp.jpserver_extensions = {{'jupyter_kernel_recovery': {ours}}}{INSIDE}"


def server_side() -> Iterator[Figure]:
    with served(config=_config(ours=True)) as ours, served(config=_config(ours=False)) as stock:
        kernels = [server.api.start_kernel() for server in (ours, stock)]
        for name, (code, count) in _CELLS.items():
            times: list[list[float]] = [[], []]
            for _ in range(5):
                for side, kernel in enumerate(kernels):
                    times[side] += run_inside(kernel, _TIMED.format(code=code, count=count))
            title = f"{name}, median of {len(times[0])}"
            yield Figure(title, median(times[0]), "ms", median(times[1]))
