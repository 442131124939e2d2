"""Evidence in, diagnosis out."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.core.classify import classify
from jupyter_kernel_recovery.core.evidence import Evidence, Frame, Limits
from jupyter_kernel_recovery.core.incident import MemoryUse
from jupyter_kernel_recovery.core.status import Status, read_status
from jupyter_kernel_recovery.core.traceback import read_frames, running_library

KILL, TERM, BUS = (Status(signal=name) for name in ("SIGKILL", "SIGTERM", "SIGBUS"))
SHELL_KILL = read_status(137, wrapped=True)
FULL = MemoryUse(int(3.9 * 2**30), 4 * 2**30)


@pytest.mark.parametrize(
    ("code", "how", "expected"),
    [
        (-9, {}, KILL),
        (-1, {}, Status(signal="SIGHUP")),
        (-1, {"foreign": True}, Status()),
        (None, {}, Status()),
        (137, {}, Status(137)),
        (129, {"wrapped": True}, Status(129, "SIGHUP", inferred=True)),
        (139, {"foreign": True}, Status(139, "SIGSEGV", inferred=True)),
        (0xC0000005, {}, Status(0xC0000005, "SIGSEGV")),
        (-1073741819, {}, Status(0xC0000005, "SIGSEGV")),
        *[(code, {"wrapped": True}, Status(code)) for code in (0, 1, 128, 160, 255, -90)],
    ],
)
def test_spellings_of_a_signal(code, how, expected):
    assert read_status(code, **how) == expected


@pytest.mark.parametrize(
    ("facts", "cause", "certainty", "words"),
    [
        (
            {"status": KILL, "oom_kills": 1, "memory": FULL},
            "out_of_memory",
            "confirmed",
            "3.9 of 4.0 GiB",
        ),
        ({"status": SHELL_KILL, "oom_kills": 1}, "out_of_memory", "confirmed", "ran out of memory"),
        (
            {"status": KILL, "oom_kills": 0, "near_limit": True, "host_oom_kills": 1},
            "killed",
            "confirmed",
            "from outside",
        ),
        ({"status": KILL, "host_oom_kills": 1}, "out_of_memory", "likely", "probably"),
        ({"status": KILL, "near_limit": True}, "out_of_memory", "likely", "probably"),
        (
            {"status": TERM, "oom_kills": 0, "host_starved": True},
            "out_of_memory",
            "likely",
            "SIGTERM",
        ),
        ({"status": TERM, "oom_kills": 1}, "killed", "confirmed", "SIGTERM"),
        ({"status": KILL, "last_stderr": "std::bad_alloc"}, "killed", "confirmed", "from outside"),
        ({"status": SHELL_KILL}, "killed", "likely", "probably killed"),
        (
            {"status": SHELL_KILL, "last_stderr": "fatal runtime error: stack overflow"},
            "crashed",
            "likely",
            "stack overflow",
        ),
        ({"status": Status(137), "oom_kills": 1}, "quit", "confirmed", "exit code 137"),
        (
            {"status": Status(101), "last_stderr": "thread 'main' panicked at a.rs:1"},
            "crashed",
            "likely",
            "panicked",
        ),
        ({"status": Status(1), "fault_signal": "SIGSEGV"}, "crashed", "confirmed", "SIGSEGV"),
        (
            {"status": Status(signal="SIGSEGV"), "fault_signal": "SIGILL"},
            "crashed",
            "confirmed",
            "another CPU",
        ),
        (
            {"status": read_status(139, wrapped=True), "fault_signal": "SIGABRT"},
            "crashed",
            "confirmed",
            "(SIGABRT)",
        ),
        ({"status": KILL, "fault_signal": "SIGABRT"}, "killed", "confirmed", "SIGKILL"),
        ({"status": BUS, "shm_full": True}, "crashed", "confirmed", "/dev/shm"),
        (
            {"status": KILL, "cpu_seconds": 9.95, "cpu_limit": 10},
            "resource_limit",
            "likely",
            "ulimit -t",
        ),
        (
            {"status": KILL, "cpu_seconds": 5, "cpu_limit": 10},
            "killed",
            "confirmed",
            "from outside",
        ),
        ({"status": KILL, "was_ready": False}, "killed", "confirmed", "from outside"),
        (
            {"status": Status(1), "was_ready": False, "last_stderr": "a\nImportError: b\n"},
            "failed_to_start",
            "confirmed",
            "ImportError: b",
        ),
        ({"status": Status(signal="SIGXCPU")}, "resource_limit", "confirmed", "ulimit -t"),
        ({}, "unknown", "unknown", "no reason"),
    ],
)
def test_diagnoses(facts, cause, certainty, words):
    found = classify(Evidence(**facts))
    assert (found.cause, found.certainty) == (cause, certainty)
    assert words in f"{found.summary} {found.advice}"


counts = st.none() | st.integers(0, 2)
statuses = st.builds(
    read_status, st.none() | st.integers(-70, 260) | st.just(-9), wrapped=st.booleans()
)
any_evidence = st.builds(
    Evidence,
    status=statuses,
    was_ready=st.booleans(),
    last_stderr=st.text() | st.sampled_from(["out of memory", "std::bad_alloc \x1b[1m"]),
    last_stdout=st.text(),
    frames=st.lists(st.builds(Frame, in_cell=st.booleans())).map(tuple),
    oom_kills=counts,
    host_oom_kills=counts,
    near_limit=st.booleans(),
    host_starved=st.booleans(),
    cpu_seconds=counts,
    cpu_limit=counts,
    own_signal=st.booleans(),
    loop_stopped=st.booleans(),
    interrupted_ago=counts,
    worker=st.none() | st.just("A worker"),
    limits=st.builds(Limits, address_space=counts, tasks=counts, open_files=counts),
    shadowing=st.lists(st.text()).map(tuple),
)


@given(any_evidence)
def test_never_more_than_the_evidence_shows(evidence):
    found = classify(evidence)
    assert found.summary
    assert found.advice
    assert not {"\n", "\x1b"} & set(found.summary)
    if found.cause == "out_of_memory":
        assert evidence.status.signal in ("SIGKILL", "SIGTERM")
        assert (
            evidence.oom_kills
            or evidence.host_oom_kills
            or evidence.near_limit
            or evidence.host_starved
        )
        assert (found.certainty == "confirmed") <= bool(evidence.oom_kills)
    if evidence.own_signal or (
        evidence.signal == "SIGINT" and evidence.interrupted_ago is not None
    ):
        assert "outside" not in found.summary
    if found.cause == "killed" and evidence.status.inferred:
        assert found.certainty == "likely"


def test_crash_in_a_library_names_it():
    dump = """Fatal Python error: Segmentation fault

Thread 0x1 (most recent call first):
  File "/usr/lib/python3.11/threading.py", line 3 in wait

Current thread 0x2 (most recent call first):
  File "/env/lib/python3.11/site-packages/torch/nn/a.py", line 9 in forward
  File "/tmp/ipykernel_7/123.py", line 2 in <module>
  File "/env/lib/python3.11/site-packages/IPython/core/interactiveshell.py", line 1 in run_code

Current thread's C stack trace (most recent call first):
  Binary file "/env/bin/python", at _Py_DumpStack+0x4a [0x55dc2bf634eb]
"""
    frames = read_frames(dump, lambda file, line: "")
    assert [(f.function, f.in_cell) for f in frames] == [("<module>", True), ("forward", False)]
    assert running_library(frames) == "torch"
