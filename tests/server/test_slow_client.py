"""How far a client may fall behind. Real sockets cannot hold a reader at an exact point."""

import asyncio

import pytest

from jupyter_kernel_recovery.core.backlog import Entry
from jupyter_kernel_recovery.core.message import Message
from jupyter_kernel_recovery.relay import client as module

OUTPUT = Message.make("iopub", "display_data", {"text": "x" * 2**21}, session="kernel")
COMM = Message.make("iopub", "comm_msg", {"text": "x" * 2**21}, session="kernel")


class Recorder:
    def __init__(self):
        self.written = []

    def write(self, message, number):
        self.written.append(message)
        return True


@pytest.mark.parametrize("trickles", [True, False], ids=["a byte now and then", "no sign"])
def test_only_a_client_that_has_stopped_reading_loses_output(monkeypatch, trickles):
    # A tick is then one turn of the event loop.
    monkeypatch.setattr(module, "_TICK", 0)
    client, sink = module.Client("session"), Recorder()

    async def flood():
        client.attach(sink)
        for number in range(200):
            for message in (OUTPUT, COMM):
                client.send(Entry(message, essential=False))
            if trickles and number % 10 == 0:
                client.saw_reading(sink)
            await asyncio.sleep(0)
        while not client.in_touch:
            client.acknowledge(sink, len(sink.written))

    asyncio.run(flood())
    assert (sink.written.count(OUTPUT) == 200, sink.written.count(COMM)) == (trickles, 200)
