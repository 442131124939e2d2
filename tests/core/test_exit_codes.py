"""Deaths on Windows, where a kill leaves only an exit code."""

import pytest

from jupyter_kernel_recovery.core.classify import classify
from jupyter_kernel_recovery.core.evidence import Evidence
from jupyter_kernel_recovery.core.status import read_status
from jupyter_kernel_recovery.core.traceback import of_the_death

HANDLED = "Windows fatal exception: code 0x8001010d\n\nCurrent thread 0x01\n  handled\n"
FAULT = "Windows fatal exception: access violation\n\nCurrent thread 0x01\n  fault\n"
ABORT = "Fatal Python error: Aborted\n\nCurrent thread 0x01\n  abort\n"


@pytest.mark.parametrize(
    ("code", "facts", "expected"),
    [
        (1, {"was_leaving": True}, "quit confirmed"),
        (1, {"was_leaving": False}, "killed likely"),
        (0xFFFFFFFF, {"was_leaving": False}, "killed likely"),
        (23, {"was_leaving": False}, "quit likely"),
        (0, {"was_leaving": False}, "killed likely"),
        (0, {"was_leaving": False, "in_cell": True}, "unknown unknown"),
        (0, {}, "quit likely"),
        (
            1,
            {"was_leaving": False, "in_cell": True, "last_stderr": "no licence"},
            "unknown unknown",
        ),
        (1, {}, "unknown unknown"),
        (15, {}, "killed likely"),
        (3, {"was_leaving": False, "fault_signal": "SIGABRT"}, "crashed confirmed"),
        (0xC0000005, {"was_leaving": False}, "crashed confirmed"),
    ],
)
def test_quit_is_confirmed_only_by_the_kernels_own_note(code, facts, expected):
    found = classify(Evidence(read_status(code), kills_look_like_exits=True, **facts))
    assert f"{found.cause.value} {found.certainty.value}" == expected


@pytest.mark.parametrize(
    ("dump", "code", "expected"),
    [
        (HANDLED, 1, ""),
        (HANDLED, 0xC0000409, ""),
        (HANDLED + FAULT, 0xC0000005, FAULT),
        (HANDLED + ABORT, 3, ABORT),
        (ABORT, -6, ABORT),
    ],
)
def test_exception_that_was_survived_is_no_evidence(dump, code, expected):
    assert of_the_death(dump, read_status(code)) == expected
