"""The drill's client, with what only tests and benchmarks need of one."""

import contextlib
import time
import uuid

from jupyter_kernel_recovery.cli import client
from jupyter_kernel_recovery.cli.client import PATIENCE, RECOVERY


def eventually(look, what, seconds=PATIENCE):
    """For states that announce themselves by no event, such as a file or a process."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting for {what}")
        time.sleep(0.02)
    return found


class Api(client.Api):
    def start_kernel(self, name="python3", path=None, *, title=...):
        """`title` is the session's name, by default its path."""
        if path is None:
            return Kernel(self, super().start_kernel(name).id)
        title = path if title is ... else title
        session = {"path": path, "name": title, "type": "notebook", "kernel": {"name": name}}
        return Kernel(self, self.call("POST", "api/sessions", session)["kernel"]["id"])


class Kernel(client.Kernel):
    def route(self, method, name, body=None):
        return self.api.call(method, f"{RECOVERY}/kernels/{self.id}/{name}", body)

    def restore(self):
        return self.route("POST", "restore", {})["variables"]

    def stack(self):
        return self.route("GET", "stack")

    def save(self):
        return self.route("POST", "snapshots", {})

    def connect(self, session_id=None, *, at_once=False):
        """Returns once its first start is over, which stock's WebSocket waits for and ours not."""
        connection = Connection(self, session_id or uuid.uuid4().hex)
        # Only a supervised kernel has a health.
        with contextlib.suppress(client.HttpError):
            self.until(lambda health: at_once or health["phase"] != "starting")
        return connection


class Connection(client.Connection):
    def wait_for_status(self, state, after=0):
        """Wait for a status that belongs to no cell. Returns how many messages lead up to it."""
        while True:
            for index, message in enumerate(self.messages[after:], after + 1):
                unprompted = message["parent_header"].get("msg_type") in (None, "shutdown_request")
                if unprompted and message["content"].get("execution_state") == state:
                    return index
            after = len(self.messages)
            self.receive()
