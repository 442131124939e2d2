"""One kernel under test: the cells that it is sent, and the checks on what they left behind."""

import contextlib
import itertools
import json
import sys
from collections import Counter
from pathlib import Path

import psutil
import websocket

from jupyter_kernel_recovery.cli.client import Answer, HttpError
from jupyter_kernel_recovery.host.processes import find_process, is_alive
from tests.support.client import Connection, eventually
from tests.support.faults import entering
from tests.support.server import Server, add_kernelspec

from .languages import Language

#: Becomes the kernel, holding a lock for as long as the process lives.
LAUNCHER = """
import fcntl, os, sys
lock = os.open("lock", os.O_CREAT | os.O_RDWR); os.set_inheritable(lock, True)
try: fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError: open("overlap", "w")
print(os.getpid(), file=open("pids", "a"), flush=True)
os.execvp(sys.argv[1], sys.argv[1:])
"""


class Broken(Exception):
    """A promise was broken."""


class Subject:
    def __init__(
        self, server: Server, name: str, language: Language, cgroup: Path | None, patience: float
    ) -> None:
        self.server, self.name, self.patience = server, name, patience
        self.language = language
        self.folder = server.root / name
        self.folder.mkdir()
        prefix = entering(cgroup) if cgroup else []
        argv = [*prefix, sys.executable, "-c", LAUNCHER, *language.argv]
        add_kernelspec(server.home, name, argv, language=language.name)
        self._tokens = 0
        #: Of each cell, by its token. A forced stop may bring back those of an earlier start.
        self._counts: dict[int, int] = {}
        #: By the pid of each kernel that died: the next had the values of its last finished cell.
        self.was_fresh: dict[int, bool] = {}
        self.start()

    def start(self) -> None:
        self.kernel = self.server.api.start_kernel(self.name, f"{self.name}/a.ipynb")
        self.clients = [self.kernel.connect() for _ in range(2)]
        self.sent: dict[int, tuple[Connection, str]] = {}
        #: Pids that a fault ended, with the causes that would be true; and those that one may have.
        self.doomed: dict[int, tuple[str, ...]] = {}
        self.excused: set[int] = set()
        self.restarted_before: set[int] = set()
        self.reported: dict[str, dict] = {}
        #: By the pid of each kernel that was stopped by force: what the answer said was back.
        self.kept: dict[int, dict] = {}
        (self.folder / "ran").write_text("")
        self.settle()

    def submit(
        self,
        side: int = 0,
        pause: float = 0,
        middle: str = "",
        stop: bool = True,
        cell_id: str | None = None,
    ) -> int:
        self._tokens = token = self._tokens + 1
        client = self.clients[side]
        middle = middle or self.language.nothing
        code = self.language.cell.format(token=token, pause=pause, middle=middle)
        self.sent[token] = client, client.submit(code, cell_id, stop_on_error=stop)
        return token

    def lines(self) -> list[list]:
        return [json.loads(line) for line in (self.folder / "ran").read_text().split("\n")[:-1]]

    def _counted_lines(self) -> list[list]:
        """R does not tell a cell its own count."""
        lines = self.lines()
        for line in (line for line in lines if line[2] is None):
            line[2] = self.answer(line[0]).replies[0].get("execution_count")
        return lines

    def begun(self, token: int) -> None:
        eventually(
            lambda: any(line[0] == token for line in self.lines()), "a cell to begin", self.patience
        )

    @property
    def pid(self) -> int:
        return int((self.folder / "pids").read_text().split()[-1])

    @property
    def process(self) -> psutil.Process | None:
        process = find_process(self.pid)
        return process if process and is_alive(process) else None

    def answer(self, token: int) -> Answer:
        client, msg_id = self.sent[token]
        client.socket.settimeout(self.patience)
        try:
            return client.wait(msg_id)
        except websocket.WebSocketTimeoutException:
            raise Broken(
                f"cell {token} was never answered: {client.so_far(msg_id).messages}"
            ) from None

    def settle(self) -> None:
        """Every request is answered, and then both clients get a cell through."""
        for token in list(self.sent):
            self.answer(token)
        for side in (0, 1):
            if not any(self.answer(self.submit(side)).status == "ok" for _ in range(3)):
                raise Broken("the kernel does not run cells any more")

    def check(self) -> None:
        if (self.folder / "overlap").exists():
            raise Broken("two interpreters lived at once")
        lines = self._counted_lines()
        runs = Counter(line[0] for line in lines)
        for token in self.sent:
            answer = self.answer(token)
            denied = answer.status == "aborted" or "This cell was not run" in answer.error
            if len(answer.replies) != 1:
                raise Broken(f"cell {token} got {len(answer.replies)} replies")
            if runs[token] > (0 if denied else 1) or (answer.status == "ok" and not runs[token]):
                raise Broken(f"cell {token} ran {runs[token]} times, and was told {answer.status}")
        for client in self.clients:
            if twice := [
                i for i, n in Counter(m["msg_id"] for m in client.messages).items() if n > 1
            ]:
                raise Broken(f"message {twice[0]} came twice")
        # Stock has no incidents at all, which would be too easy a way to fail it.
        if not self.server.stock:
            self._check_incidents()
        self._check_state(lines)

    def _check_incidents(self) -> None:
        def all_reported() -> bool:
            with contextlib.suppress(HttpError):
                self.reported.update(
                    {incident["id"]: incident for incident in self.kernel.incidents()}
                )
            return self.doomed.keys() <= {incident["pid"] for incident in self.reported.values()}

        with contextlib.suppress(TimeoutError):
            eventually(all_reported, "the incidents", 2)
        deaths = Counter(incident["pid"] for incident in self.reported.values())
        if wrong := [
            pid
            for pid in {*deaths, *self.doomed}
            if deaths[pid] != (pid in self.doomed)
            and not (pid in self.excused and deaths[pid] == 1)
        ]:
            raise Broken(f"pid {wrong[0]} has {deaths[wrong[0]]} incidents")
        for incident in self.reported.values():
            if incident["cause"] not in self.doomed.get(incident["pid"], (incident["cause"],)):
                raise Broken(f"the wrong cause was given: {incident['summary']}")

    def _check_state(self, lines: list[list]) -> None:
        counts = self._counts
        counts.update({token: count for token, _, count, _, _ in lines})
        restored = {incident["variables"]["as_of"] for incident in self.reported.values()}
        restored |= {variables["as_of"] for variables in self.kept.values()}
        for (before, old_pid, *_), (token, pid, _, found, data) in itertools.pairwise(lines):
            if pid == old_pid:
                if found != before:
                    raise Broken(f"cell {token} found the state of {found}, not of {before}")
            elif found != data:
                raise Broken(f"cell {token} found a torn state: {found} and {data}")
            elif found is not None and counts.get(found) not in restored:
                raise Broken(f"the state of cell {found} came back, which no incident says")
            elif old_pid in self.kept:
                self._check_freshness([line for line in lines if line[1] == old_pid], found)
            elif old_pid in self.doomed and old_pid not in self.restarted_before:
                answer = self.answer(token)
                if answer.status == "ok" and "was restarted" not in answer.stream("stderr"):
                    raise Broken(f"cell {token} was not told of the restart")
                self._check_freshness([line for line in lines if line[1] == old_pid], found)

    def _check_freshness(self, lines: list[list], found: int | None) -> None:
        """`lines` are those of a kernel that ended, and `found` is whose values the next one had."""
        tokens, pid = [line[0] for line in lines], lines[0][1]
        later = lines[tokens.index(found) + 1 :] if found in tokens else lines
        missing = {line[2] for line in later if self.answer(line[0]).status == "ok"}
        incident = next((i for i in self.reported.values() if i["pid"] == pid), None)
        # If the next kernel died before any cell, the restore may be that death's.
        pids = {line[1] for line in self.lines()}
        by_generation = {i["generation"]: i for i in self.reported.values()}
        while incident and (after := by_generation.get(incident["generation"] + 1)):
            if after["pid"] in pids or incident["variables"]["as_of"] is not None:
                break
            incident = after
        variables = incident["variables"] if incident else self.kept[pid]
        if variables["as_of"] is None:
            is_named = found is None and (
                not incident or "Every global is lost" in incident["notice"]
            )
        else:
            is_earlier = found not in tokens and "an earlier session" in (variables["note"] or "")
            is_named = found is not None and (
                is_earlier or missing <= set(variables["later_cells"])
            )
        if missing and not is_named:
            raise Broken(f"cells {missing} are missing, and all that is said is: {variables}")
        self.was_fresh[pid] = not missing

    def shut_down(self) -> None:
        self.kernel.shutdown()
        for token in self.sent:
            self.answer(token)
        self._counts.update({line[0]: line[2] for line in self._counted_lines()})
        if self.process:
            raise Broken("the kernel outlived its shutdown")
        for client in self.clients:
            client.close()
