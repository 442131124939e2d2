"""A blocking client of a Jupyter server, which knows only the public routes and the protocol."""

import contextlib
import json
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import websocket

from ..core.message import Json, timestamp

PATIENCE = 60.0
RECOVERY = "kernel-recovery/v1"
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class HttpError(Exception):
    def __init__(self, status: int, body: str) -> None:
        super().__init__(f"HTTP {status}: {body[:500]}")
        self.status, self.body = status, body


@dataclass
class Api:
    #: Ends in a slash.
    url: str
    token: str

    def text(self, method: str, path: str, body: object = None) -> str:
        data = body if isinstance(body, bytes) or body is None else json.dumps(body).encode()
        headers = {"Authorization": f"token {self.token}"} if self.token else {}
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            with _opener.open(request, timeout=PATIENCE) as response:
                return str(response.read().decode())
        except urllib.error.HTTPError as error:
            with error:
                raise HttpError(error.code, error.read().decode(errors="replace")) from None

    def call(self, method: str, path: str, body: object = None) -> Any:
        return json.loads(self.text(method, path, body) or "null")

    def socket(self, path: str, **options: Any) -> websocket.WebSocket:
        header = [f"Authorization: token {self.token}"]
        url = "ws" + self.url.removeprefix("http") + path
        options = {"skip_utf8_validation": True, "http_no_proxy": ["*"], **options}
        return websocket.create_connection(url, PATIENCE, header=header, **options)

    def start_kernel(self, name: str) -> "Kernel":
        return Kernel(self, self.call("POST", "api/kernels", {"name": name})["id"])


@dataclass
class Kernel:
    api: Api
    id: str

    def health(self) -> Json:
        return dict(self.api.call("GET", f"{RECOVERY}/kernels/{self.id}"))

    def incidents(self) -> list[Json]:
        return list(self.api.call("GET", f"{RECOVERY}/incidents?kernel_id={self.id}")["incidents"])

    def until(self, condition: Callable[[Json], object] = bool, **fields: object) -> Json:
        """Wait for health with these fields. An event is the hint to look again."""

        def look() -> Json | None:
            health = self.health()
            return health if fields.items() <= health.items() and condition(health) else None

        return self._on_events(look, lambda: f"{fields}, with health {self.health()}")

    def incident(self, number: int = 1, condition: Callable[[Json], object] | None = None) -> Json:
        """Wait until the kernel's nth incident meets the condition, or else has its outcome."""
        wanted = condition or (lambda incident: incident["recovery"]["state"] != "restarting")

        def look() -> Json | None:
            oldest_first = self.incidents()[::-1]
            return next(filter(wanted, oldest_first[number - 1 : number]), None)

        return self._on_events(look, lambda: f"incident {number}, with {self.incidents()}")

    def action(self, name: str) -> Any:
        return self.api.call("POST", f"api/kernels/{self.id}/{name}", {})

    def shutdown(self) -> None:
        self.api.call("DELETE", f"api/kernels/{self.id}")

    def connect(self) -> "Connection":
        return Connection(self, uuid.uuid4().hex)

    def _on_events(self, look: Callable[[], Json | None], what: Callable[[], str]) -> Json:
        if found := look():
            return found
        deadline = time.monotonic() + PATIENCE
        with contextlib.closing(self.api.socket("api/events/subscribe")) as events:
            # Readings of memory change with no event.
            events.settimeout(0.5)
            while not (found := look()):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"still waiting for {what()}")
                with contextlib.suppress(websocket.WebSocketTimeoutException):
                    events.recv()
        return found


@dataclass(frozen=True)
class Answer:
    """All that came back for one request."""

    messages: list[Json]

    def of(self, msg_type: str) -> list[Json]:
        return [m["content"] for m in self.messages if m["msg_type"] == msg_type]

    @property
    def replies(self) -> list[Json]:
        return [m["content"] for m in self.messages if m["channel"] in ("shell", "control")]

    @property
    def complete(self) -> bool:
        return bool(self.replies) and {"execution_state": "idle"} in self.of("status")

    @property
    def status(self) -> str:
        return str(self.replies[0]["status"])

    @property
    def error(self) -> str:
        return "".join(f"{e['ename']}: {e['evalue']}" for e in self.of("error"))

    @property
    def text(self) -> str:
        return "".join(value["data"]["text/plain"] for value in self.of("execute_result"))

    def stream(self, name: str = "stdout") -> str:
        return "".join(s["text"] for s in self.of("stream") if s["name"] == name)


class Connection:
    def __init__(self, kernel: Kernel, session_id: str) -> None:
        self.kernel, self.session_id = kernel, session_id
        #: Everything received, across reconnections.
        self.messages: list[Json] = []
        self._by_parent: dict[str, list[Json]] = {}
        self.reconnect()

    def reconnect(self) -> None:
        path = f"api/kernels/{self.kernel.id}/channels?session_id={self.session_id}"
        self.socket = self.kernel.api.socket(path)

    def close(self) -> None:
        self.socket.close(timeout=0)
        self.socket.shutdown()

    def send(self, msg_type: str, content: Json, channel: str = "shell", **more: Json) -> str:
        msg_id = uuid.uuid4().hex
        header = {"msg_id": msg_id, "msg_type": msg_type, "session": self.session_id}
        header.update(username="", version="5.3", date=timestamp(), **more.pop("header", {}))
        fields = {"parent_header": {}, "metadata": {}, **more}
        self.socket.send(
            json.dumps({"header": header, "content": content, "channel": channel, **fields})
        )
        return msg_id

    def submit(self, code: str, cell_id: str | None = None, **options: object) -> str:
        content: Json = {"code": code, "silent": False, "store_history": True, "allow_stdin": True}
        content.update({"stop_on_error": True, "user_expressions": {}, **options})
        return self.send(
            "execute_request", content, metadata={"cellId": cell_id} if cell_id else {}
        )

    def receive(self) -> Json:
        data = self.socket.recv()
        if not data:
            raise ConnectionError("the server closed the WebSocket")
        if isinstance(data, bytes):
            count, first = int.from_bytes(data[:4], "big"), int.from_bytes(data[4:8], "big")
            data = data[first : int.from_bytes(data[8:12], "big") if count > 1 else None]
        message: Json = json.loads(data)
        self.messages.append(message)
        self._by_parent.setdefault(message["parent_header"].get("msg_id"), []).append(message)
        return message

    def so_far(self, msg_id: str) -> Answer:
        return Answer(self._by_parent.setdefault(msg_id, []))

    def wait(self, msg_id: str, condition: Callable[[Answer], object] | None = None) -> Answer:
        answer = self.so_far(msg_id)
        while not (condition(answer) if condition else answer.complete):
            self.receive()
        return answer

    def run(self, code: str, cell_id: str | None = None, **options: object) -> Answer:
        return self.wait(self.submit(code, cell_id, **options))

    def begin(self, code: str, cell_id: str | None = None, **options: object) -> str:
        """Start a Python cell, and return once its code is running."""
        msg_id = self.submit(f"print('begun', flush=True)\n{code}", cell_id, **options)
        self.wait(msg_id, lambda answer: "begun" in answer.stream())
        return msg_id
