"""How far a client may fall behind. Real sockets cannot hold a reader at an exact point."""

import pytest

from jupyter_kernel_recovery.core.backlog import Entry
from jupyter_kernel_recovery.core.message import Message
from jupyter_kernel_recovery.supervision.client import Client

OUTPUT = Message.make("iopub", "display_data", {"text": "x" * 2**21}, session="kernel")


class Recorder:
    def __init__(self):
        self.written = []

    def write(self, message, number, *, replayed):
        self.written.append(message)
        return True


@pytest.mark.parametrize(("reads_one_in", "whole"), [(20, True), (None, False)])
def test_reading_earns_room_for_a_burst(reads_one_in, whole):
    client, sink = Client("session"), Recorder()
    client.attach(sink)
    for number in range(1, 201):
        client.send(Entry(OUTPUT, essential=False))
        if reads_one_in and number % reads_one_in == 0:
            client.acknowledge(sink, number // reads_one_in)
    while not client.in_touch:
        client.acknowledge(sink, len(sink.written))
    assert (sink.written.count(OUTPUT) == 200) == whole
