"""All that we parse gives a value or a clear refusal, whatever the input."""

import contextlib
import hashlib
import json
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from jupyter_kernel_recovery.agents.python.inkernel import cell_log, manifest
from jupyter_kernel_recovery.agents.python.inkernel.procfs import parse_counters, parse_stat
from jupyter_kernel_recovery.core import text, traceback
from jupyter_kernel_recovery.core.health import Health
from jupyter_kernel_recovery.core.incident import Incident, Sample
from jupyter_kernel_recovery.core.message import Message
from jupyter_kernel_recovery.core.sizes import parse_size
from jupyter_kernel_recovery.core.wire import from_json, to_json
from jupyter_kernel_recovery.host.cgroup import find_cgroup
from jupyter_kernel_recovery.server.api import openapi
from jupyter_kernel_recovery.store.disk import parse_record
from jupyter_kernel_recovery.store.journal import Entry

st.register_type_strategy(Sample, st.builds(Sample, st.floats(0, 300), st.integers(0)))
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
values = st.recursive(
    scalars,
    lambda v: st.lists(v, max_size=3) | st.dictionaries(st.text(max_size=3), v, max_size=3),
    max_leaves=6,
)


def pieces(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=3), max_size=30).map("".join)


@st.composite
def mutated(draw, document):
    """The document with one value, at any depth, replaced."""
    if not isinstance(document, dict | list) or not document or draw(st.integers(0, 5)) == 0:
        return draw(values)
    key = draw(
        st.sampled_from(list(document) if isinstance(document, dict) else range(len(document)))
    )
    copy = document.copy()
    copy[key] = draw(mutated(document[key]))
    return copy


@pytest.mark.parametrize(
    ("spelling", "size"),
    [
        ("4G", 2**32),
        ("4 GiB", 2**32),
        ("512mb", 2**29),
        ("1.5g", 3 * 2**29),
        (" 2\u00a0K ", 2048),
        ("100", 100),
        (100, 100),
        (2e9, 2 * 10**9),
        ("7 B", 7),
    ],
)
def test_sizes(spelling, size):
    assert parse_size(spelling) == size


@pytest.mark.parametrize(
    "bad",
    [
        "",
        "G",
        "-1G",
        "0",
        "1,5G",
        "4 GG",
        "4i",
        "1e999",
        "9" * 99,
        "٤G",
        True,
        None,
        float("nan"),
        [1],
    ],
)
def test_bad_sizes_are_refused(bad):
    with pytest.raises(ValueError, match="is not a size"):
        parse_size(bad)


@given(pieces("1", "0", ".", " ", "G", "iB", "k") | values)
def test_any_size(value):
    with contextlib.suppress(ValueError):
        assert 0 < parse_size(value) < 2**63


@given(st.from_type(Incident))
def test_incidents_survive_the_journal(incident):
    entry = Entry("/root", incident)
    assert parse_record(Entry, json.dumps({"version": 1, **to_json(entry)}).encode()) == entry


@given(
    st.from_type(Incident)
    .flatmap(lambda i: mutated({"version": 1, **to_json(Entry("/", i))}))
    .map(json.dumps)
    .map(str.encode)
    | st.binary()
)
@example(b"[" * 100_000)
def test_any_record(data):
    with contextlib.suppress(ValueError):
        entry = parse_record(Entry, data)
        assert from_json(Entry, to_json(entry)).incident.id == entry.incident.id


@given(st.from_type(Incident), st.from_type(Health))
def test_objects_are_what_openapi_says(incident, health):
    for value in (incident, health):
        assert sorted(to_json(value)) == sorted(
            openapi()["components"]["schemas"][type(value).__name__]["required"]
        )


BODY = {
    "as_of": 1, "time": "t", "bytes": 9, "python": "p", "process": {}, "lost": [{"name": "a"}],
    "variables": [{"name": "x", "pickle": {"chunks": [["0" * 64, 9, 1]]}, "buffers": [{"inline": ""}]}],
}  # fmt: skip


def sealed(body):
    data = json.dumps(body).encode()
    return (
        json.dumps({"version": 1, "sha256": hashlib.sha256(data).hexdigest()}).encode()
        + b"\n"
        + data
    )


@given(mutated(BODY).map(sealed) | st.binary())
@example(sealed(BODY))
@example(sealed(BODY).replace(b"0" * 64, b"../" * 21 + b"x"))
def test_any_manifest(data):
    try:
        body = manifest.parse(data, "1.snapshot")
    except manifest.Refused as refusal:
        assert "1.snapshot" in str(refusal)
    else:
        assert all(
            len(digest) == 64 and "/" not in digest for digest, _, _ in manifest.chunks_of(body)
        )


@given(
    pieces("0::", "4:memory:", "/", "..", "a", "\n"),
    pieces(
        "1 2 0:3 ", "/ ", "/sys/c ", "rw - ", "cgroup2 ", "cgroup ", "x ", "memory", "\\040", "\n"
    ),
)
@example("0::/../x\n", "1 2 0:3 / /sys/c rw - cgroup2 x y\n")
def test_any_cgroup_membership(membership, mountinfo):
    cgroup = find_cgroup(membership, mountinfo)
    assert cgroup is None or all(f.is_relative_to(cgroup.folders[-1]) for f in cgroup.folders)


@given(pieces("anon", " ", "12", "²", "-", ":", "kB", "\n", "9" * 5000))
def test_any_counters(content):
    assert all(count >= 0 for count in parse_counters(content).values())


@given(st.text(), st.lists(st.sampled_from(["7", "-1", "²", "x", "9" * 400, "9" * 5000])))
def test_any_process_stat(linux, name, junk):
    real = Path("/proc/self/stat").read_text().rpartition(")")[2]
    assert parse_stat(f"1 ({name}){real}") == parse_stat(f"1 (python){real}") is not None
    stat = parse_stat(f"1 ({name}) S " + " ".join(junk * 50))
    assert stat is None or stat.state == "S"


@given(pieces("Current thread 0x", '  File "', '", line ', "7", " in ", "run_code", "\n", "\n\n"))
def test_any_fault_dump(dump):
    frames = traceback.read_frames(dump, lambda file, line: "")
    assert (traceback.render(frames) is None) == (not frames)


FAULTS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
}


@given(st.lists(st.sampled_from(list(FAULTS)), max_size=3))
def test_first_fault_in_a_dump_is_the_one_that_counts(faults):
    dump = "".join(f"Fatal Python error: {words}\n\nThread 0x1:\n  File " for words in faults)
    assert traceback.fault_signal(dump) == (FAULTS[faults[0]] if faults else None)


@given(st.binary(), st.text())
def test_any_marks(ring, msg_id):
    assert (cell_log.is_armed(ring), cell_log.find(cell_log.EMPTY, msg_id)) == (False, None)


@given(st.lists(st.binary() | values.map(json.dumps).map(str.encode), min_size=4, max_size=5))
def test_any_message(parts):
    message = Message("shell", parts)
    assert all(isinstance(part, dict) for part in (message.header, message.parent, message.content))
    assert not message.is_users_cell


@given(pieces("\x1b", "[", "31m", "]", "\x07", "\r", "\x00", "\x9b", "\ud800", "é" * 20_000))
def test_any_stderr_becomes_bounded_text(content):
    tail = text.tail(text.plain(content))
    assert len(tail.encode()) <= 65_536
    assert not {"\x1b", "\x00", "\r", "\x9b"} & set(tail)


@given(st.lists(st.sampled_from([b"}\n", b"\n", b"warning\n"])), st.data())
def test_last_words_stand_once_however_much_of_them_was_echoed(lines, data):
    earlier, lines = b"}\nwarning\n", [b"fatal: {\n", *lines]
    echoed = b"".join(lines[: data.draw(st.integers(0, len(lines)))])
    native = b"".join(lines)
    assert text.with_unechoed(earlier + echoed, native) == earlier + native
