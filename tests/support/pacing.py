"""Cells that go on when a test lets them."""

import uuid


class Pace:
    def __init__(self, folder):
        self._folder, self._name = folder, uuid.uuid4().hex

    def file(self, step):
        """It exists from that step on."""
        return f"{self._name}-{step}"

    def wait(self, step):
        """A line of code that waits for that step."""
        file = self.file(step)
        return f"while not __import__('os').path.exists({file!r}): __import__('time').sleep(0.01)"

    def numbered(self, until):
        """Code that prints numbered lines up to that step, and then how many they were."""
        return (
            f"import os, time\nn = 0\nwhile not os.path.exists({self.file(until)!r}):\n"
            "    print(n, flush=True); n += 1; time.sleep(0.02)\nprint('lines:', n)"
        )

    def go(self, step):
        (self._folder / self.file(step)).touch()
