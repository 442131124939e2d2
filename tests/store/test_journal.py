"""The journal is bounded, and opens what earlier releases wrote."""

import logging
from pathlib import Path

from jupyter_kernel_recovery.core.enums import Cause, Certainty
from jupyter_kernel_recovery.core.incident import Incident
from jupyter_kernel_recovery.store import journal
from jupyter_kernel_recovery.store.disk import Disk


async def test_oldest_are_removed_but_not_what_cannot_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "MOST_INCIDENTS", 5)
    (tmp_path / "incidents").mkdir()
    newer = tmp_path / "incidents" / "newer.json"
    newer.write_text('{"version": 99}')
    disk = Disk(logging.getLogger())
    book = journal.Journal(tmp_path, disk)
    for number in range(12):
        incident = Incident(
            f"i{number}",
            "k",
            "python3",
            1,
            f"{number:02}",
            Cause.KILLED,
            Certainty.CONFIRMED,
            "s",
            "a",
        )
        book.put(journal.Entry("/", incident))
        await disk.flush(10)
    await disk.close()
    assert [entry.incident.id for entry in journal.Journal(tmp_path, disk).scan()] == [
        "i11",
        "i10",
        "i9",
        "i8",
        "i7",
    ]
    assert newer.exists()
    assert tmp_path.stat().st_mode & 0o777 == 0o700


def test_format_1_opens_whole():
    (entry,) = journal.Journal(
        Path(__file__).with_name("format-1"), Disk(logging.getLogger())
    ).scan()
    incident = entry.incident
    assert (incident.cause, incident.signal, incident.paths) == ("crashed", "SIGSEGV", ("a.ipynb",))
    assert (incident.cells.running.cell_id, incident.variables.lost[0].name) == ("crash", "lock")
    assert "string_at" in incident.traceback
