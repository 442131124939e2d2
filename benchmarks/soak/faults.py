"""The faults. Each leaves the subject to settle by itself."""

import contextlib
import random
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jupyter_kernel_recovery.cli.client import Answer
from tests.support.client import eventually
from tests.support.faults import stopped

from .subject import Broken, Subject

Fault = Callable[[Subject, random.Random], None]


def _kill(subject: Subject, chance: random.Random) -> None:
    if process := subject.process:
        subject.doomed[process.pid] = ("killed",)
        process.send_signal(chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))


def _queue(subject: Subject, chance: random.Random) -> None:
    stop = chance.random() < 0.5
    for _ in range(chance.randrange(1, 6)):
        subject.submit(chance.randrange(2), chance.choice([0, 0, 0.05]), stop=stop)


def _worth_saving(subject: Subject) -> None:
    subject.answer(subject.submit(pause=0.95))


def kill_while_idle(subject: Subject, chance: random.Random) -> None:
    time.sleep(chance.uniform(0, 1.2))
    _kill(subject, chance)


def kill_among_cells(subject: Subject, chance: random.Random) -> None:
    _queue(subject, chance)
    time.sleep(chance.uniform(0, 0.06))
    _kill(subject, chance)
    _queue(subject, chance)


def kill_in_a_snapshot(subject: Subject, chance: random.Random) -> None:
    _worth_saving(subject)
    time.sleep(chance.uniform(0, 0.03))
    with contextlib.suppress(Exception):
        if subject.process and chance.random() < 0.5:
            chance.choice(subject.process.children(recursive=True)).kill()
    _kill(subject, chance)


def kill_in_a_start_or_restore(subject: Subject, chance: random.Random) -> None:
    _worth_saving(subject)
    first = subject.pid
    _kill(subject, chance)
    eventually(lambda: subject.pid != first, "the replacement", subject.patience)
    if chance.random() < 0.5:
        time.sleep(chance.uniform(0, 0.5))
    else:
        eventually(lambda: subject.kernel.health()["phase"] != "restarting", "its start")
    _kill(subject, chance)


def crash(subject: Subject, chance: random.Random) -> None:
    code, cause = chance.choice(subject.language.crashes)
    subject.doomed[subject.pid] = (cause,)
    token = subject.submit(middle=code, stop=chance.random() < 0.5)
    subject.begun(token)
    _queue(subject, chance)


def run_out_of_memory(subject: Subject, chance: random.Random) -> None:
    subject.doomed[subject.pid] = ("out_of_memory",)
    subject.submit(middle=subject.language.too_much)


def freeze(subject: Subject, chance: random.Random) -> None:
    with stopped(subject.pid):
        _queue(subject, chance)
        time.sleep(chance.uniform(0, 3))


def drop_a_connection(subject: Subject, chance: random.Random) -> None:
    client = subject.clients[0]
    subject.begun(subject.submit(0, pause=0.1))
    client.close() if chance.random() < 0.5 else client.socket.shutdown()
    if chance.random() < 0.3:
        _kill(subject, chance)
    time.sleep(chance.uniform(0, 0.3))
    client.reconnect()


def _force_stop(subject: Subject) -> None:
    pid = subject.pid
    subject.kept[pid] = subject.kernel.route("POST", "restart", {"restore": "latest"})["variables"]


def hang(subject: Subject, chance: random.Random) -> None:
    """Nothing but the user's word may end it."""
    pid, code = subject.pid, chance.choice(subject.language.hangs)
    (hung := subject.folder / "hung").unlink(missing_ok=True)
    subject.begun(subject.submit(middle=code, stop=chance.random() < 0.5))
    _queue(subject, chance)
    if chance.random() < 0.5:
        eventually(hung.exists, "the hang", subject.patience)
        subject.kernel.action("interrupt")
        subject.kernel.until(lambda health: health["trouble"])
    if (subject.pid, bool(subject.process)) != (pid, True):
        raise Broken("a kernel that hung was ended unasked")
    _force_stop(subject)


def force_stop(subject: Subject, chance: random.Random) -> None:
    """Of a kernel that is idle, or in a cell, or frozen."""
    if chance.random() < 0.5:
        subject.begun(subject.submit(pause=30))
        if chance.random() < 0.5 and subject.process:
            subject.process.suspend()
    _force_stop(subject)


def reload(subject: Subject, chance: random.Random) -> None:
    """The page that ran a cell goes for good. Another takes the cell up, with its output."""
    pause = chance.choice([0, 0.1])
    token = subject.submit(0, pause, subject.language.shows, cell_id=f"cell-{chance.random()}")
    subject.begun(token)
    gone, msg_id = subject.sent[token]
    gone.close()
    if chance.random() < 0.3:
        _kill(subject, chance)
    time.sleep(chance.uniform(0, 0.3))
    with contextlib.closing(subject.kernel.connect()) as page:
        subject.kernel.route("PUT", f"clients/{page.session_id}", {"notebook": subject.name})
        page.send("kernel_recovery_follow", {}, header={"msg_id": msg_id})
        subject.sent[token] = page, msg_id
        answer = subject.answer(token)
    kinds = [message["msg_type"] for message in answer.messages]
    since_replay = Answer(answer.messages[kinds.index("clear_output") :])
    is_whole = answer.status == "ok" and "missing" not in answer.stream("stderr")
    if is_whole and (shown := since_replay.stream()) != "shown\n":
        raise Broken(f"after a reload, cell {token} shows {shown!r}")
    subject.clients[0] = subject.kernel.connect()


def restart(subject: Subject, chance: random.Random) -> None:
    # With no cell in flight: an interrupted one would leave a torn state, rightly, on offer.
    pid = subject.pid
    subject.excused.add(pid)
    subject.restarted_before.add(pid)
    with ThreadPoolExecutor() as pool:
        asked = [pool.submit(subject.kernel.action, "restart") for _ in range(chance.randint(1, 3))]
        if (process := subject.process) and process.pid == pid and chance.random() < 0.3:
            with contextlib.suppress(Exception):
                process.kill()
        for request in asked:
            request.result()


def shut_down(subject: Subject, chance: random.Random) -> None:
    _queue(subject, chance)
    if chance.random() < 0.5:
        _kill(subject, chance)
    subject.shut_down()
    subject.start()


class Disk:
    """A file system for the server's folders that can be made full at once."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder, threading.Lock()

    @contextlib.contextmanager
    def mounted(self) -> Iterator[bool]:
        self.folder.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", "size=4g", "soak", str(self.folder)]
        if subprocess.run(mount, capture_output=True).returncode:
            yield False
            return
        try:
            yield True
        finally:
            subprocess.run(["umount", "-l", self.folder], check=True)

    def fill(self, subject: Subject, chance: random.Random) -> None:
        with self._lock:
            self._resize(shutil.disk_usage(self.folder).used + 1)
            try:
                _worth_saving(subject)
                _kill(subject, chance)
                subject.settle()
            finally:
                self._resize(2**32)

    def _resize(self, size: int) -> None:
        subprocess.run(["mount", "-o", f"remount,size={size}", self.folder], capture_output=True)


ANYWHERE: list[Fault] = [
    kill_while_idle, kill_among_cells, kill_among_cells, kill_in_a_snapshot,
    kill_in_a_start_or_restore, crash, freeze, drop_a_connection, drop_a_connection, restart,
    shut_down, hang, force_stop, reload,
]  # fmt: skip
