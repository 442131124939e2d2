"""Which lines are quoted, and the advice that follows from them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_kernel_recovery.core.classify import classify
from jupyter_kernel_recovery.core.evidence import Evidence, Limits
from jupyter_kernel_recovery.core.last_words import last_words
from jupyter_kernel_recovery.core.status import Status

ABORT, EXIT = Status(signal="SIGABRT"), Status(1)
CHATTER = "step 1\nstep 2\nstep 3\nstep 4\n"
FRAMES = "".join(f"  {n}: frame\n" for n in range(30))
NO_THREAD = "libgomp: Thread creation failed: Resource temporarily unavailable"
NO_MEMORY = "OpenBLAS error: Memory allocation still failed after 10 retries, giving up."


@pytest.mark.parametrize(
    ("written", "quoted"),
    [
        (
            "thread 'main' panicked at a.rs:4:9:\nlengths differ\nnote: run with `RUST_BACKTRACE=1`",
            "thread 'main' panicked at a.rs:4:9: lengths differ",
        ),
        (
            f"thread '<unnamed>' (7) panicked at a.rs:4:9:\nno column\nstack backtrace:\n{FRAMES}",
            "thread '<unnamed>' (7) panicked at a.rs:4:9: no column 0: frame",
        ),
        (
            "Error in f(x) : \n  no such column\nCalls: g -> f\nExecution halted",
            "Error in f(x) : no such column",
        ),
        (
            f"[41] signal 11 (1): Segmentation fault\nin expression starting at In[2]:1\n{FRAMES}",
            "[41] signal 11 (1): Segmentation fault in expression starting at In[2]:1 0: frame",
        ),
        (
            f"ERROR: LoadError: Package IJulia not found\nStacktrace:\n{FRAMES}",
            "ERROR: LoadError: Package IJulia not found",
        ),
        (
            "terminate called after throwing an instance of 'E'\n  what():  bad shape",
            "terminate called after throwing an instance of 'E' what(): bad shape",
        ),
        (
            'Traceback (most recent call last):\n  File "a.py", line 1\n    import b\nImportError: no b',
            "ImportError: no b",
        ),
        ("giving up", "step 3 step 4 giving up"),
    ],
)
def test_the_lines_that_matter_are_found_in_either_stream(written, quoted):
    for streams in ((CHATTER + written, ""), ("", CHATTER + written)):
        assert last_words(*streams).text.startswith(quoted)


def test_an_error_that_was_survived_does_not_hide_the_last_words():
    survived = "Traceback (most recent call last):\n  File\nValueError: caught\n" + CHATTER * 9
    assert last_words(survived + "cannot go on").text == "cannot go on"


@pytest.mark.parametrize(
    ("status", "said", "limits", "cause", "words"),
    [
        (
            Status(2),
            "Intel MKL FATAL ERROR: Cannot load libmkl_def.so.2.",
            {},
            "quit",
            "`libmkl_def",
        ),
        (EXIT, NO_THREAD, {"tasks": 64}, "resource_limit", "64 threads and processes (pids.max)"),
        (EXIT, NO_THREAD, {"processes": 99}, "resource_limit", "99 threads and processes (ulimit"),
        (EXIT, NO_THREAD, {}, "quit", "start from what they say"),
        (EXIT, NO_MEMORY, {"address_space": 2**31}, "resource_limit", "2.0 GiB of address space"),
        (EXIT, NO_MEMORY, {"open_files": 9}, "quit", "more memory than it could get"),
        (
            ABORT,
            "Too many open files (epoll.cpp:38)",
            {"open_files": 9},
            "resource_limit",
            "9 open",
        ),
        (ABORT, "bad shape", {"address_space": 2**31, "open_files": 9}, "crashed", "bad shape"),
        (Status(signal="SIGKILL"), NO_THREAD, {"tasks": 64}, "killed", "from outside"),
        (ABORT, "thread 'a' has overflowed its stack", {}, "crashed", "runaway recursion"),
        (Status(signal="SIGALRM"), "", {}, "killed", "a timer that it had set"),
        (EXIT, "", {}, "quit", "Look for a call such as os._exit()"),
    ],
)
def test_advice_follows_the_words_and_the_limits(status, said, limits, cause, words):
    found = classify(Evidence(status, last_stdout=said, limits=Limits(**limits)))
    assert found.cause == cause
    assert words in f"{found.summary} {found.advice}"
    assert ("_exit()" in found.advice) <= (not said)


PIECES = [
    "Traceback (most recent call last):",
    "Error in f :",
    "' panicked at",
    "{0}",
    "\n",
    " ",
    "#",
]
texts = st.lists(st.text(max_size=9) | st.sampled_from([*PIECES, "undefined symbol"])).map("".join)


@given(texts, texts)
def test_any_output_gives_one_short_line(stderr, stdout):
    text = last_words(stderr, stdout).text
    assert len(text) <= 700
    assert text.splitlines() in ([], [text])
    assert text in classify(Evidence(ABORT, last_stderr=stderr, last_stdout=stdout)).summary
