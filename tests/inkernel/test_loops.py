"""The loop finder and the traps, on generated programs."""

import ast
import contextlib
import itertools
import sys

from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.agents.python.inkernel import traps
from jupyter_kernel_recovery.agents.python.inkernel.loops import loops_in

SIMPLE = ["x = [n for n in 'ab']", "x = {a: b for a in 'ab' for b in 'c'}", "x = sum(n for n in [1])"]  # fmt: skip
SIMPLE += ["x = 1", "call()"]
#: `@` becomes a number of its own. Each loop has three rounds, whose starts and ends it notes.
LOOPS = [
    "for i@ in range(3):\n    log.append((@, 1))\n#\n    log.append((@, -1))",
    "i@ = 0\nwhile i@ < 3:\n    log.append((@, 1)); i@ += 1\n#\n    log.append((@, -1))",
    "i@ = 0\nwhile (i@ := i@ + 1) < 4 and not log.append((@, 1)):\n#\n    log.append((@, -1))",
    "i@ = 0\nwhile i@ < 3 and not log.append((@, 1)):\n    i@ += 1\n#\n    log.append((@, -1))\n    if i@ == 1: continue\n    x = 2",
    "i@ = 0\nwhile True:\n    log.append((@, 1)); i@ += 1\n#\n    log.append((@, -1))\n    if i@ == 3: break",
    "for i@ in range(3):\n    log.append((@, 1))\n#\n    log.append((@, -1))\n    if i@: continue\n    x = 2",
]
if sys.version_info >= (3, 11):
    LOOPS.append("i@ = 0\nwhile i@ < 3 and not log.append((@, 1)): i@ += 1; log.append((@, -1))")
BLOCKS = ["if log is not None:\n#", "with quiet:\n#", "try: 1 / 0\nexcept Exception:\n#", "try:\n#\nfinally: x = 3"]  # fmt: skip


PROGRAMS = st.recursive(
    st.lists(st.sampled_from(SIMPLE), min_size=1, max_size=2),
    lambda inner: st.lists(st.tuples(st.sampled_from(LOOPS + BLOCKS), inner), min_size=1, max_size=2),
    max_leaves=5,
)  # fmt: skip


def render(program, numbers):
    lines = []
    for part in program:
        outer, inner = (part, None) if isinstance(part, str) else part
        for line in outer.replace("@", str(next(numbers))).split("\n"):
            lines += [f"    {n}" for n in render(inner, numbers)] if line == "#" else [line]
    return lines


def compiled(program):
    source = "\n".join(render(program, itertools.count()))
    statements = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.For | ast.While)]
    return compile(source, "cell", "exec"), sorted(node.lineno for node in statements)


@given(PROGRAMS)
def test_each_loop_statement_is_found_with_its_counter_and_nothing_else_is(program):
    code, lines = compiled(program)
    loops = loops_in(code)
    assert sorted(loop.line for loop in loops) == lines
    assert all(loop.counters[0].startswith("i") for loop in loops)


@given(PROGRAMS, st.data())
def test_trap_springs_once_between_two_rounds_and_leaves_no_trace(program, data):
    code, lines = compiled(program)
    if not lines:
        return
    loop, stops = data.draw(st.sampled_from(loops_in(code))), []
    number, nth = int(loop.counters[0][1:]), data.draw(st.integers(1, 2))

    class Log(list):
        def append(self, entry):
            super().append(entry)
            if entry == (number, 1) and self.count(entry) == nth:
                frame = sys._getframe(1)
                is_in_first_test = nth == 1 and loop.retest is not None
                assert frame.f_lasti in loop.body or is_in_first_test
                trap = traps.KIND(frame, loop, lambda _: stops.append([n for k, n in self if k == number]))  # fmt: skip
                trap.set(frame, [sys._getframe()])

    exec(code, {"log": Log(), "call": lambda: None, "quiet": contextlib.nullcontext()})
    assert (stops, sys.gettrace()) == ([[1, -1] * nth], None)
