"""Each layer of the sandbox by itself, as on a system that lacks the others."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.agents.python.inkernel.sandbox.policy import Attempt, judge_path
from jupyter_kernel_recovery.agents.python.inkernel.sandbox.syscalls import EFFECTS, WRITES

PROGRAM = """
import ctypes, json, os, socket, subprocess, sys, threading
from jupyter_kernel_recovery.agents.python.inkernel import linux
from jupyter_kernel_recovery.agents.python.inkernel.sandbox import audit, landlock, seccomp

libc, scratch = ctypes.CDLL(None), os.path.realpath("scratch")
listener = socket.create_server(("127.0.0.1", 0))
layers = {
    "none": lambda: True,
    "audit": lambda: not sys.addaudithook(audit.AuditHook(scratch, lambda _: None).hook),
    "landlock": lambda: landlock.restrict(scratch),
    "seccomp": lambda: seccomp.fail_calls(has_landlock=False),
    "both": lambda: landlock.restrict(scratch) and seccomp.fail_calls(has_landlock=True),
}
effects = {
    "read": lambda: open("mine").read(),
    "thread": lambda: threading.Thread().start(),
    "scratch": lambda: open("scratch/file", "w"),
    "write": lambda: open("mine", "a"),
    "link": lambda: open("scratch/link", "a"),
    "remove": lambda: os.remove("other"),
    "native": lambda: 1 / (libc.creat(b"made", 0o600) + 1),
    "connect": lambda: socket.socket().connect(listener.getsockname()),
    "start": lambda: subprocess.run(["true"]),
}
def works(effect):
    try: effect()
    except BaseException: return False
    return True
linux.prctl(linux.SET_NO_NEW_PRIVS, 1)
print(json.dumps(layers[sys.argv[1]]() and [name for name, effect in effects.items() if works(effect)]))
"""


@pytest.mark.parametrize(
    ("layer", "allowed"),
    [
        ("none", "read thread scratch write link remove native connect start"),
        ("audit", "read thread scratch native"),
        ("landlock", "read thread scratch connect start"),
        ("seccomp", "read thread"),
        ("both", "read thread scratch"),
    ],
)
def test_layer_refuses_what_it_can_see(tmp_path, layer, allowed, linux):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "scratch" / "link").symlink_to(tmp_path / "mine")
    for name in ("mine", "other"):
        (tmp_path / name).touch()
    worked = json.loads(
        subprocess.check_output([sys.executable, "-c", PROGRAM, layer], cwd=tmp_path)
    )
    if worked is False:
        pytest.skip(f"this system lacks a layer: {layer}")
    assert worked == allowed.split()


@pytest.mark.parametrize(
    ("table", "header"),
    [("x86_64", "x86_64-linux-gnu/asm/unistd_64.h"), ("generic", "asm-generic/unistd.h")],
)
def test_numbers_of_system_calls_are_those_of_the_headers(table, header):
    if not (path := Path("/usr/include", header)).exists():
        pytest.skip(f"{header} is not installed")
    numbers = dict(re.findall(r"#define __NR(?:3264)?_(\w+) (\d+)", path.read_text()))
    for call in (*EFFECTS, *WRITES):
        assert str(getattr(call, table)) == numbers.get(call.name, "None"), call.name


@given(st.lists(st.sampled_from(["..", ".", "scratch", "scratch2", "a", ""]), max_size=6))
def test_only_a_path_that_ends_up_in_scratch_is_allowed(parts):
    path = "/".join(["/nowhere/scratch", *parts])
    inside = Path(os.path.normpath(path)).is_relative_to("/nowhere/scratch")
    assert (judge_path("/nowhere/scratch", path, Attempt.WRITE) is Attempt.NONE) == inside
