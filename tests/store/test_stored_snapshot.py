"""A snapshot in format 1, kept as it was written, opens in this release."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from scenes import IPYKERNEL, carry_on, check, warnings_in

from tests.support.faults import Unavailable
from tests.support.pythons import environment_with
from tests.support.server import add_kernelspec


def python_that_wrote_it(folder):
    """A snapshot is offered only to the same version of Python."""
    if sys.version_info[:2] == (3, 11):
        return sys.executable
    try:
        return environment_with("3.11", folder, "ipykernel", "numpy")
    except Unavailable as why:
        if os.environ.get("CI"):
            pytest.fail(f"{why}, and CI must open the sample")
        raise


def offered(serve, tmp_path, sample):
    """A kernel that has the sample on offer."""
    add_kernelspec(tmp_path, "python3", [python_that_wrote_it(tmp_path / "env"), *IPYKERNEL[1:]])
    folder = tmp_path / "snapshots" / "kept"
    shutil.copytree(Path(__file__).with_name("format-1") / sample, folder)
    for path in (folder.parent, folder, *folder.rglob("*")):
        path.chmod(0o700)
    owner = folder / "owner.json"
    owner.write_text(owner.read_text().replace("ROOT", str(tmp_path / "work")))
    (folder / "retired").touch()
    kernel = serve(settings={"snapshot_dir": folder.parent}).api.start_kernel(path="a.ipynb")
    kernel.until(lambda health: health["offer"])
    return kernel


def test_format_1_is_offered_and_restored(serve, tmp_path):
    kernel = offered(serve, tmp_path, "snapshot")
    assert [lost["name"] for lost in kernel.restore()["lost"]] == ["lock"]
    claim = "p == Point(1) and both == [p, inner] and both[1] is inner and view.base is array and scaled(2) == 598"
    assert kernel.connect().run(claim).text == "True"
    assert kernel.connect().run("import inspect; inspect.getsource(scaled)").status == "ok"


def test_format_1_with_a_session_is_offered_and_restored(serve, tmp_path):
    kernel = offered(serve, tmp_path, "session")
    variables = kernel.restore()
    assert warnings_in(variables) == {"job"}
    check(
        kernel.connect(),
        "decimal.getcontext().prec == 50 and math.answer() == 42 and Out[2] == [42] and pi == math.pi",
        "Colour(1).label == 'RED' and table == {'a': 2} and 'stand-in' in repr(job[0]) and f.closed",
        "list(numbers) == order and square.cache_info().currsize == 1 and show(1) == 'int'",
        "db.execute('select * from t').fetchall() == [(1,)] and list(done) == [] and handler.level == 30",
    )


def test_format_1_with_its_runs_gives_a_plan(serve, tmp_path):
    (kernel := offered(serve, tmp_path, "runs")).restore()
    rows = carry_on(client := kernel.connect())
    assert [(row["cell_id"], row["may_fail"]) for row in rows] == [
        ("c0", False),
        ("c1", False),
        ("c2", True),
    ]
    check(client, "(list(g), first, n) == ([1, 2], 0, 9)")
