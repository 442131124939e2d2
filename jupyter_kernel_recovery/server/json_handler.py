"""What all our handlers share: typed bodies in and out, and refusals that say why."""

import json
import re
from typing import Any, NoReturn, TypeVar

from tornado import web

from ..core.wire import from_json, to_json
from .operations import Query
from .upstream import QuietHandler

T = TypeVar("T")


class _Refusal(web.HTTPError):
    def __init__(self, status: int, words: str) -> None:
        # Tornado takes the message for a format string, and the words may quote a path.
        super().__init__(status, "%s", words)
        self.words = words


def refuse(status: int, words: str) -> NoReturn:
    raise _Refusal(status, words)


class JsonHandler(QuietHandler):
    auth_resource = "kernels"

    def reply(self, value: Any) -> None:
        self.finish(json.dumps(to_json(value)))

    def done(self) -> None:
        self.set_status(204)
        self.finish()

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        if status_code == 405:
            own = [name for name in self.SUPPORTED_METHODS if name.lower() in vars(type(self))]
            self.set_header("Allow", ", ".join([*own, "OPTIONS"]))
        if isinstance(error := kwargs.get("exc_info", (None, None))[1], _Refusal):
            self.finish(json.dumps({"message": error.words, "reason": None}))
        else:
            super().write_error(status_code, **kwargs)

    def body(self, kind: type[T]) -> T:
        fields = ", ".join(kind.__annotations__)
        try:
            data = json.loads(self.request.body)
            if not isinstance(data, dict) or data.keys() - kind.__annotations__.keys():
                refuse(400, f"The body must be a JSON object with no fields but: {fields}.")
            return from_json(kind, data)
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
            refuse(400, "The body is not JSON.")
        except ValueError as error:
            refuse(
                400, f"In the body, {re.sub(' cannot be .*', ' has the wrong type', str(error))}."
            )

    def number(self, query: Query) -> int:
        text, most = self.get_query_argument(query.name, "") or str(query.default), query.maximum
        if not re.fullmatch("[0-9]{1,10}", text) or int(text) > (most or 0):
            refuse(400, f"{query.name} must be a whole number, from 0 to {most}.")
        return int(text)
