"""Reading the stacks of an interpreter from outside, on every Python that is here."""

import dis
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.agents.python.inkernel import calls
from jupyter_kernel_recovery.agents.python.peek import lines_past_first, peek
from tests.support.client import eventually
from tests.support.pythons import find_python

PROGRAM = f"""import ctypes, json, runpy, threading
calls = runpy.run_path({calls.__file__!r})
def idle():
    threading.Event().wait()
def 待つ(_):
    print(json.dumps(calls["anatomy"]()), flush=True)
    {chr(10) * 300}
    ctypes.PyDLL(None).pause()
def steps():
    yield list(map(待つ, [1]))
threading.Thread(target=idle, daemon=True).start()
next(steps())"""


@pytest.mark.parametrize("minor", range(8, 15))
def test_stacks_are_read_while_native_code_holds_the_gil(linux, minor, stack, tmp_path):
    (file := tmp_path / "é😀.py").write_text(PROGRAM, encoding="utf-8")
    process = stack.enter_context(
        subprocess.Popen([find_python(f"3.{minor}"), file], stdout=subprocess.PIPE)
    )
    stack.callback(process.kill)
    anatomy = json.loads(process.stdout.readline())
    expected = [(str(file), *c) for c in ((308, "待つ"), (310, "steps"), (312, "<module>"))]
    eventually(lambda: peek(process.pid, anatomy)[:1] == [expected], "the pause", 10)
    assert len(peek(process.pid, anatomy)) == 2
    assert not any(peek(process.pid, {**anatomy, "code_type": 8}))
    assert peek(process.pid, {**anatomy, "thread": 8}) == []


@given(st.lists(st.integers(0, 400), min_size=1, max_size=8))
def test_lines_are_those_that_python_gives(gaps):
    body = "".join("\n" * gap + f"    x = f(x,\n{n})\n" for n, gap in enumerate(gaps))
    code = compile(f"while x:\n{body}", "", "exec")
    for start, _, line in code.co_lines():
        found = lines_past_first(code.co_linetable, start, sys.version_info[1])
        assert line in (None, code.co_firstlineno + found), dis.dis(code)


@given(st.binary(), st.integers(-2, 99), st.integers(8, 14))
def test_any_table_of_lines_gives_a_number(table, offset, minor):
    assert isinstance(lines_past_first(table, offset, minor), int)
