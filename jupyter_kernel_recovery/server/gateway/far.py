"""Requests to the gateway, made with GatewayClient's settings and nothing of a user's request."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from jupyter_server.gateway.gateway_client import GatewayClient
from jupyter_server.utils import url_path_join
from tornado.httpclient import AsyncHTTPClient, HTTPClientError, HTTPRequest
from tornado.websocket import WebSocketClientConnection, WebSocketError, websocket_connect

from ...core.message import Json, parse
from ...core.sizes import GiB
from ...core.text import one_line
from ...core.wire import to_json
from ..framing import Frame
from ..operations import PREFIX

#: Of a message. The gateway would send one that we refused again and again.
LARGEST = 2 * GiB


class Unreachable(Exception):
    """Its words are for users, so they never have the gateway's URL, which may hold a secret."""

    def __init__(self, words: str, status: int | None = None) -> None:
        super().__init__(words)
        #: None if nothing answered at all.
        self.status = status

    @classmethod
    def by_status(cls, status: int) -> "Unreachable":
        if status in (401, 403) or 300 <= status < 400:
            return cls(f"The gateway refuses this server's credentials (HTTP {status}).", status)
        return cls(f"The gateway cannot be reached (HTTP {status}).", status)

    @classmethod
    def by_error(cls, error: Exception) -> "Unreachable":
        if isinstance(error, HTTPClientError) and error.code != 599:
            return cls.by_status(error.code)
        why = getattr(error, "strerror", None) or str(error)
        return cls(f"The gateway cannot be reached ({one_line(why, 120)}).")


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes

    @property
    def json(self) -> Json:
        return parse(self.body)

    @property
    def words(self) -> str:
        """Of a refusal."""
        return str(self.json.get("message") or f"The gateway answered with HTTP {self.status}.")


class Far:
    """Not by `gateway_request`, which gives a failed name lookup as 404, like a kernel's end."""

    def __init__(self, settings: GatewayClient) -> None:
        self._settings = settings
        # Apart from stock's, whose ten connections our slow routes would use up.
        self._http = AsyncHTTPClient(force_instance=True, max_clients=256)

    def kernel_path(self, kernel_id: str) -> str:
        return url_path_join(self._settings.kernels_endpoint, quote(kernel_id, safe=""))

    def channels_path(self, kernel_id: str, session_id: str) -> str:
        return f"{self.kernel_path(kernel_id)}/channels?{urlencode({'session_id': session_id})}"

    async def ours(
        self, method: str, route: str, body: object = None, /, **query: object
    ) -> Answer:
        """A route of this extension. `body` is bytes, or a dataclass."""
        return await self.call(method, f"{PREFIX}/{route}", body, **query)

    async def call(self, method: str, path: str, body: object = None, /, **query: object) -> Answer:
        if not isinstance(body, bytes):
            body = json.dumps(to_json(body or {})).encode()
        arguments = self._settings.load_connection_args(
            method=method,
            headers={"Content-Type": "application/json"},
            body=body if method in ("POST", "PUT", "PATCH") else None,
            follow_redirects=False,
        )
        # Our polls must not keep an idle gateway from being culled.
        given = {name: value for name, value in query.items() if value is not None}
        url = (
            f"{self._url(self._settings.url, path)}?{urlencode({**given, 'no_track_activity': 1})}"
        )
        try:
            response = await self._http.fetch(HTTPRequest(url, **arguments), raise_error=False)
        except (OSError, HTTPClientError) as error:
            raise Unreachable.by_error(error) from None
        if response.code in (401, 403, 502, 503, 504) or 300 <= response.code < 400:
            raise Unreachable.by_status(response.code)
        return Answer(response.code, response.body)

    async def kernelspecs(self) -> Json:
        """Every gateway has these, so this shows that it is the gateway that answers."""
        answer = await self.call("GET", self._settings.kernelspecs_endpoint)
        if answer.status != 200:
            raise Unreachable.by_status(answer.status)
        return answer.json

    async def has_kernel(self, kernel_id: str) -> bool:
        """A proxy with nothing behind it may say 404 too."""
        status = (await self.call("GET", self.kernel_path(kernel_id))).status
        if status == 404:
            await self.kernelspecs()
            status = (await self.call("GET", self.kernel_path(kernel_id))).status
        if status not in (200, 404):
            raise Unreachable.by_status(status)
        return status == 200

    async def connect(
        self, path: str, on_frame: Callable[[Frame | None], None]
    ) -> WebSocketClientConnection:
        url = self._url(self._settings.ws_url, path)
        request = HTTPRequest(url, **self._settings.load_connection_args())
        try:
            return await websocket_connect(
                request, on_message_callback=on_frame, max_message_size=LARGEST
            )
        except (OSError, HTTPClientError, WebSocketError) as error:
            raise Unreachable.by_error(error) from None

    @staticmethod
    def _url(base: str | None, path: str) -> str:
        return f"{(base or '').rstrip('/')}/{path.lstrip('/')}"
