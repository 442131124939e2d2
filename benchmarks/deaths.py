"""How soon a death is told and repaired."""

import os
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from tests.support.client import Connection
from tests.support.lab import LAB_CONFIG, Tab, open_browser, prepare_home, write_notebook
from tests.support.server import Server

from .figures import Figure, scratch, seconds, served

#: Stock looks at each kernel this often, from its start. Kills are spread evenly over that time.
STOCK_POLL = 3.0
WHEN_SHOWN = """selector => { window.shown = new Promise(done => new MutationObserver(() =>
  document.querySelector(selector) && requestAnimationFrame(() => done(Date.now()))
).observe(document.body, {childList: true, subtree: true, attributes: true})); }"""


def pid_of(client: Connection) -> int:
    return int(client.run("__import__('os').getpid()").text)


def _kills(server: Server, count: int, spread: float) -> tuple[float, ...]:
    times = []
    for number in range(count):
        began = time.perf_counter()
        client = server.api.start_kernel().connect()
        pid = pid_of(client)
        cold = time.perf_counter() - began
        time.sleep(spread * (number + 0.5) / count)
        began = time.perf_counter()
        os.kill(pid, signal.SIGKILL)
        client.wait_for_status("restarting")
        told = time.perf_counter() - began
        # As JupyterLab does. Stock's old sockets can miss the new kernel's first output.
        client.close()
        client.reconnect()
        client.run("1")
        times.append((told, time.perf_counter() - began, cold))
        client.kernel.shutdown()
    return tuple(1000 * median(column) for column in zip(*times, strict=True))


def kill() -> Iterator[Figure]:
    with served(stock=True) as server:
        stock = _kills(server, 20, STOCK_POLL)
    with served() as server:
        ours = _kills(server, 20, 1.5)
    yield Figure("kill to client told, median of 20", ours[0], "ms", stock[0], ratio_target=1 / 50)
    yield Figure(
        "kill to next answer", ours[1], "ms", stock[2], "stock's cold start", ratio_target=1.3
    )
    yield Figure("kill to next answer", ours[1], "ms", stock[1])


def _shown(count: int, *, stock: bool) -> float:
    times = []
    with scratch() as home, open_browser() as browser:
        prepare_home(home)
        with Server(home, app="jupyterlab", config=LAB_CONFIG, stock=stock) as server:
            for number in range(count):
                write_notebook(server.root / f"{number}.ipynb", ["1"])
                tab = Tab(browser.new_page(), server.api, f"{number}.ipynb")
                tab.open(route=f"lab/workspaces/w{number}/tree")
                pid = pid_of(tab.kernel.connect())
                tab.page.evaluate(
                    WHEN_SHOWN, ".jp-Dialog" if stock else ".jp-KernelRecovery-banner"
                )
                time.sleep(1 + STOCK_POLL * number / count)
                began = time.time()
                os.kill(pid, signal.SIGKILL)
                times.append(tab.page.evaluate("window.shown") - began * 1000)
                tab.page.close()
                tab.kernel.shutdown()
    return float(median(times))


def banner() -> Iterator[Figure]:
    ours, stock = _shown(7, stock=False), _shown(7, stock=True)
    yield Figure(
        "kill to banner, median of 7", ours, "ms", stock, "stock's dialog", ratio_target=0.1
    )


def _storm(server: Server) -> tuple[float, float, int]:
    clients = [server.api.start_kernel().connect() for _ in range(30)]
    pids = list(map(pid_of, clients))
    time.sleep(2)

    def recover(client: Connection) -> tuple[float, bool]:
        client.wait_for_status("restarting")
        told = time.perf_counter() - began
        client.close()
        client.reconnect()
        return told, client.run("1 + 1").text == "2"

    with ThreadPoolExecutor(len(clients)) as pool:
        began = time.perf_counter()
        recoveries = [pool.submit(recover, client) for client in clients]
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        slowest = 0.0
        while not all(recovery.done() for recovery in recoveries):
            slowest = max(slowest, seconds(partial(server.api.call, "GET", "api/status")))
            time.sleep(0.02)
    told, recovered = zip(*(recovery.result() for recovery in recoveries), strict=True)
    return 1000 * max(told), 1000 * slowest, recovered.count(False)


def storm() -> Iterator[Figure]:
    with served() as server:
        ours = _storm(server)
    with served(stock=True) as server:
        stock = _storm(server)
    yield Figure("30 killed at once, until the last is told", ours[0], "ms", stock[0], target=1000)
    yield Figure("slowest other request meanwhile", ours[1], "ms", stock[1], target=250)
    yield Figure("not recovered", ours[2], "kernels", stock[2], target=0)
