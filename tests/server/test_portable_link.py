"""The link and the guard's stop as Windows has them: no Unix sockets, FIFOs or signals."""

import asyncio
import socket
import threading

import psutil
import pytest
from scenes import SEGFAULT, grow_past, saved

from jupyter_kernel_recovery.agents.python.channel import Channel
from jupyter_kernel_recovery.agents.python.inkernel import channel as inkernel
from jupyter_kernel_recovery.agents.python.inkernel.protocol import Loading, SaveNow, encode
from jupyter_kernel_recovery.agents.python.listeners import LoopbackListener

PORTABLE = """from jupyter_kernel_recovery.host.system import HOST
HOST.has_unix_sockets, HOST.stop_signal = False, None
"""


def test_cell_is_stopped_and_variables_come_back(serve):
    server = serve(config=PORTABLE, settings={"memory_limit": "250M"})
    client = server.api.start_kernel().connect()
    pid = saved(client, "import os; kept = 42")["pid"]
    listed = client.run("sorted(os.listdir(os.environ['JUPYTER_KERNEL_RECOVERY']))").text
    assert ("setup.json" in listed, "socket" in listed, "pipe" in listed) == (True, False, False)

    error = client.run(f"big = []\n{grow_past(250)}").error
    assert error.startswith("MemoryError") and "`big`" in error
    assert saved(client, "del big")["pid"] == pid
    assert "at line 1 of a cell" in client.run(SEGFAULT).error
    assert client.run("kept").text == "42"


class Link:
    """The server's end. Make it in a running loop."""

    def __init__(self, stack):
        listener, self.reports = LoopbackListener(), asyncio.Queue()
        self.directions, self._stack = listener.directions, stack
        self.server = Channel(listener, self.reports.put_nowait)
        stack.callback(self.server.close)

    async def stranger(self, words=b""):
        connection = self._stack.enter_context(socket.socket())
        await asyncio.to_thread(connection.connect, ("127.0.0.1", self.directions["port"]))
        connection.sendall(words)
        return connection

    async def kernel(self):
        orders, loop = asyncio.Queue(), asyncio.get_running_loop()
        kernel = await asyncio.to_thread(inkernel.Channel, self.directions)
        kernel.listen(lambda order: loop.call_soon_threadsafe(orders.put_nowait, order))
        return kernel, orders


async def all_that_it_gets(connection):
    try:
        return await asyncio.to_thread(connection.recv, 99)
    except ConnectionError:
        return b""


async def test_strangers_get_nothing_and_do_not_keep_the_kernel_out(stack):
    link, lie = Link(stack), encode(Loading("a lie"))
    password = link.directions["password"].encode()
    wrong = [await link.stranger(words) for words in (lie * 9, password[:-1] + b"x" + lie)]
    assert [await all_that_it_gets(each) for each in wrong] == [b"", b""]
    silent = [await link.stranger(password[:length]) for length in range(40)]

    kernel, orders = await link.kernel()
    kernel.send(Loading("x"))
    link.server.send(SaveNow(1))
    assert (await link.reports.get(), await orders.get()) == (Loading("x"), SaveNow(1))
    assert {await all_that_it_gets(each) for each in silent} == {b""}
    assert link.reports.empty()
    links = psutil.Process().net_connections()
    assert link.directions["port"] not in [n.laddr.port for n in links if n.status == "LISTEN"]


def test_kernel_obeys_no_server_that_lacks_the_secret(monkeypatch):
    monkeypatch.setattr(inkernel, "_ATTEMPTS", 1)

    def answer():
        with impostor.accept()[0] as connection:
            connection.sendall(connection.recv(64) + encode(SaveNow(1)))

    with socket.create_server(("127.0.0.1", 0)) as impostor:
        threading.Thread(target=answer, daemon=True).start()
        directions = {"port": impostor.getsockname()[1], "password": "a" * 64, "reply": "b" * 64}
        with pytest.raises(ConnectionError, match="does not answer"):
            inkernel.Channel(directions)


async def test_large_messages_pass_both_ways_and_a_flush_waits_until_they_are_read(stack):
    link = Link(stack)
    kernel, orders = await link.kernel()
    report, order = Loading("x" * 2**23), SaveNow("y" * 2**22)
    kernel.send(report)
    link.server.send(order)
    await asyncio.to_thread(kernel.flush)
    assert link.reports.get_nowait() == report
    assert await orders.get() == order
