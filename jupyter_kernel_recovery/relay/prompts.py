"""The kernel's open requests for input. Each takes one answer, from whichever client is first."""

from dataclasses import dataclass

from ..core.message import Message

#: A prompt that an interrupt has ended is never answered.
_MOST_OPEN = 16
#: As JupyterLab shows it.
_HIDDEN = "········"


@dataclass(frozen=True)
class Prompt:
    message: Message
    client: str | None

    def echo(self, answer: Message) -> str:
        asked = self.message.content
        value = _HIDDEN if asked.get("password") else answer.content.get("value")
        return f"{asked.get('prompt')} {value}\n"


class Prompts:
    def __init__(self) -> None:
        #: By the msg_id of the request that asks, oldest first.
        self._open: dict[str, Prompt] = {}

    def of(self, msg_id: str) -> Prompt | None:
        return self._open.get(msg_id)

    def ask(self, message: Message, client: str | None) -> None:
        self._open.pop(key := str(message.parent.get("msg_id")), None)
        self._open[key] = Prompt(message, client)
        if len(self._open) > _MOST_OPEN:
            del self._open[next(iter(self._open))]

    def take(self, answer: Message, client: str) -> Prompt | None:
        """None for an answer that comes late or twice. It must not answer the next prompt."""
        newest_first = list(reversed(self._open.items()))
        if answer.parent.get("msg_type") == "input_request":
            asked = answer.parent.get("msg_id")
            fitting = [key for key, prompt in newest_first if prompt.message.msg_id == asked]
        else:
            own = [key for key, prompt in newest_first if prompt.client == client]
            fitting = own or [key for key, _ in newest_first]
        return self._open.pop(fitting[0]) if fitting else None

    def clear(self) -> None:
        self._open.clear()
