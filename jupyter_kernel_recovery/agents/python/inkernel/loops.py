"""Finds the `for` and `while` statements in compiled code. A cell under %%time has no source."""

from __future__ import annotations

import dis
import itertools
from dataclasses import dataclass
from types import CodeType
from typing import Iterable

_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_NEVER_NEXT = frozenset((
    "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD_NO_INTERRUPT", "RETURN_VALUE",
    "RETURN_CONST", "RAISE_VARARGS", "RERAISE",
))  # fmt: skip
_IDLE = ("NOP", "EXTENDED_ARG", "NOT_TAKEN")
_FOR = ("FOR_ITER", "GET_ANEXT")
#: How a round of a comprehension ends. Its result is in no variable yet.
_GATHERS = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_STORES = ("STORE_NAME", "STORE_FAST", "STORE_GLOBAL", "STORE_DEREF")
_LOADS = ("LOAD_NAME", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF")
_UNPACKS = ("UNPACK_SEQUENCE", "UNPACK_EX", "EXTENDED_ARG")


@dataclass(frozen=True)
class Loop:
    line: int
    #: Offsets of instructions: those with which a round begins, and all.
    heads: frozenset[int]
    body: frozenset[int]
    #: Variables that may say how far it has got, the most telling first.
    counters: tuple[str, ...]
    is_for: bool
    #: Some versions put a copy of a `while`'s test after its body. A round begins there.
    retest: int | None = None
    retest_shares_a_line: bool = False


def loops_in(code: CodeType) -> list[Loop]:
    """An outer loop comes before those within it."""
    if code.co_name == "<genexpr>":
        return []
    flow = _Flow(code)
    loops: list[Loop] = []
    for head, ends in sorted(flow.rounds().items()):
        if flow.is_statement(head, ends):
            body = flow.with_caches({head} | _reach(ends, flow.before, without=head))
            is_for = flow.first_at(head).opname in _FOR
            line = flow.lines[head] if is_for else min(flow.lines[at] for at in (head, *ends))
            heads, retest = (frozenset([head]), None) if is_for else flow.starts(head, ends, body)
            outer = loops[-1] if loops else None
            # Some versions test a `while` in two places: for `continue`, and after the body.
            if outer and not (is_for or outer.is_for) and outer.line == line and head in outer.body:
                heads, body = heads | outer.heads, body | loops.pop().body
            counters = flow.targets(head) if is_for else flow.counters(body, line)
            is_shared = retest is not None and flow.lines[retest] == flow.lines[head]
            loops.append(Loop(line, heads, body, counters, is_for, retest, is_shared))
    return loops


class _Flow:
    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self._steps = steps = list(bytecode)
        self._index = {step.offset: index for index, step in enumerate(steps)}
        starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
        self.lines: dict[int, int] = {}
        self._after: dict[int, set[int]] = {step.offset: set() for step in steps}
        for step, following in itertools.zip_longest(steps, steps[1:]):
            self.lines[step.offset] = line = starts.get(step.offset) or line
            if following and step.opname not in _NEVER_NEXT:
                self._after[step.offset].add(following.offset)
            if step.opcode in _JUMPS:
                self._after[step.offset].add(step.argval)
        for entry in getattr(bytecode, "exception_entries", ()):
            for offset in self._after.keys() & range(entry.start, entry.end, 2):
                self._after[offset].add(entry.target)
        self.before: dict[int, set[int]] = {offset: set() for offset in self._after}
        self._live = _reach([0], self._after, without=-1)
        for offset in self._live:
            for target in self._after[offset]:
                self.before[target].add(offset)

    def rounds(self) -> dict[int, list[int]]:
        """For each place that is jumped back to, the jumps that cannot be reached without it.

        Other jumps backwards return from an `except`, whose code may be put last.
        """
        found = {}
        for head, sources in self.before.items():
            back = [at for at in sources if at >= head and self._step(at).opcode in _JUMPS]
            avoiding = _reach([0], self._after, without=head) if back else set()
            if ends := [at for at in back if at not in avoiding]:
                found[head] = ends
        return found

    def is_statement(self, head: int, ends: list[int]) -> bool:
        """Not an `await` or a comprehension, even the outer part of one."""
        if self.first_at(head).opname == "SEND":
            return False
        inside = self._steps[self._index[head] : self._index[max(ends)]]
        closing = ("JUMP", "EXTENDED_ARG", "END_FOR", "END_ASYNC_FOR", "POP_TOP", "POP_ITER")
        last = [step for step in inside if not step.opname.startswith(closing)][-1:]
        gathers = any(step.opname in _GATHERS and (step.arg or 0) > 1 for step in last)
        return not gathers

    def starts(
        self, head: int, ends: list[int], body: frozenset[int]
    ) -> tuple[frozenset[int], int | None]:
        """A `while`'s `heads` and `retest`."""
        retest = self._retest(head, body)
        if retest is None:
            return frozenset([head]), None
        if retest != head:
            return frozenset(), retest
        # With no columns to tell them apart, only `while True` is known to have no test.
        always_repeats = all(self._step(at).opname in _NEVER_NEXT for at in ends)
        return frozenset([head] if always_repeats else []), None

    def _retest(self, head: int, body: frozenset[int]) -> int | None:
        """The first of the loop's instructions whose source has also been compiled before it."""
        earlier = {at: {s for s in sources if s < at} for at, sources in self.before.items()}
        entry = {self._source(at) for at in _reach(earlier[head], earlier, without=head)}
        steps = (self._step(at) for at in sorted(body & self._index.keys()))
        real = (s.offset for s in steps if s.opcode not in _JUMPS and s.opname not in _IDLE)
        entry.discard(None)
        return next((at for at in real if self._source(at) in entry), None)

    def _source(self, offset: int) -> object:
        span = getattr(self._step(offset), "positions", None)
        return self.lines[offset] if span is None else span if span.lineno else None

    def with_caches(self, offsets: set[int]) -> frozenset[int]:
        """A frame that is in a call may point into the cache that follows an instruction."""
        pairs = zip(self._steps, self._steps[1:])
        spans = (range(a.offset, b.offset, 2) for a, b in pairs if a.offset in offsets)
        return frozenset(offsets.union(*spans))

    def first_at(self, offset: int) -> dis.Instruction:
        return next(s for s in self._steps[self._index[offset] :] if s.opname != "EXTENDED_ARG")

    def targets(self, head: int) -> tuple[str, ...]:
        def is_before(step: dis.Instruction) -> bool:
            return not step.opname.startswith(("STORE", "UNPACK"))

        def is_part(step: dis.Instruction) -> bool:
            return step.opname.startswith(_STORES + _UNPACKS)

        rest = itertools.dropwhile(is_before, self._steps[self._index[head] :])
        return _names(itertools.takewhile(is_part, rest), _STORES)

    def counters(self, body: frozenset[int], line: int) -> tuple[str, ...]:
        """What a `while` sets and also tests, then what it sets and also reads."""
        steps = [self._step(at) for at in sorted(body & self._index.keys())]
        tested = _names((step for step in steps if self.lines[step.offset] == line), _LOADS)
        stored = _names(steps, _STORES)
        return tuple(n for n in dict.fromkeys(tested + _names(steps, _LOADS)) if n in stored)

    def _step(self, offset: int) -> dis.Instruction:
        return self._steps[self._index[offset]]


def _names(steps: Iterable[dis.Instruction], kinds: tuple[str, ...]) -> tuple[str, ...]:
    """One instruction may do two things, as STORE_FAST_LOAD_FAST does."""
    names: list[str] = []
    for step in steps:
        if isinstance(step.argval, tuple) and step.opname.count("_FAST") == 2:
            both = (step.opname, "LOAD_FAST" if "_LOAD_" in step.opname else "STORE_FAST")
            names += [name for name, does in zip(step.argval, both) if does.startswith(kinds)]
        elif step.opname.startswith(kinds):
            names.append(step.argval)
    return tuple(dict.fromkeys(names))


def _reach(starts: Iterable[int], edges: dict[int, set[int]], *, without: int) -> set[int]:
    found, pending = set(), list(starts)
    while pending:
        if (offset := pending.pop()) != without and offset not in found:
            found.add(offset)
            pending += edges[offset]
    return found
