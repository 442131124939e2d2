"""The contract of what carries the relay's messages to one generation of a kernel, and back."""

from typing import Protocol

from ..core.message import Message


class Transport(Protocol):
    """It is made with a callback, which it gives each of the kernel's messages, in order."""

    @property
    def connected(self) -> bool:
        """A prompt for input would now reach us."""

    @property
    def has_heartbeat(self) -> bool:
        """The kernel has answered one at least once. Some never do."""

    def send(self, message: Message) -> None:
        """Never waits."""

    def beat(self) -> bool:
        """Send a heartbeat. True if the kernel has said anything since the last one."""

    async def drain(self) -> None:
        """Pass on all that a dead kernel had sent."""

    def close(self) -> None:
        """What is unsent is dropped, so that it cannot reach a replacement."""
