"""The continuation benchmark on its own notebooks, and proof that it can fail."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from benchmarks.continuation.measure import OWN_NOTEBOOKS
from benchmarks.continuation.reading import inherited_reads

GENERATOR = "squares = (n * n for n in range(5))"


@pytest.fixture
def benchmark(linux, kernel_path, tmp_path):
    """Kills each notebook half-way. Gives the finished process, and the kills of its report."""

    def run(folder, *options):
        report = tmp_path / "report.json"
        arguments = [folder, "--kills=1", f"--report={report}", *options]
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.continuation", *arguments],
            cwd=Path(__file__).parents[1],
            env={**os.environ, "PYTHONPATH": kernel_path},
            capture_output=True,
            text=True,
        )
        assert report.exists(), done.stderr
        return done, [kill for trial in json.loads(report.read_text()) for kill in trial["kills"]]

    return run


@pytest.fixture
def judge(benchmark, tmp_path):
    """Gives the exit status, and the verdict on a kill between the two cells."""

    def run(*cells):
        (folder := tmp_path / "notebooks").mkdir()
        nbformat.write(new_notebook(cells=list(map(new_code_cell, cells))), folder / "one.ipynb")
        done, [kill] = benchmark(folder)
        return done.returncode, kill["verdict"]

    return run


def test_own_notebooks_go_on_as_if_nothing_had_happened(benchmark, tmp_path):
    for method in ("fork", "inline"):
        done, kills = benchmark(OWN_NOTEBOOKS, f"--method={method}", f"--cache={tmp_path}/clean")
        outcomes = [(kill["verdict"], kill["caveats"]) for kill in kills]
        assert (done.returncode, outcomes) == (0, [("identical", [])] * 3), (method, done.stdout)


def test_unnamed_difference_is_silent_even_beside_an_unstable_line(judge):
    later = "print(os.urandom(8))\nprint(os.getpid() == pid)"
    assert judge("import os\npid = os.getpid()", later) == (1, "silent")


def test_difference_from_a_lost_generator_is_warned(judge):
    assert judge(GENERATOR, "next(squares)") == (1, "warned")


@pytest.mark.parametrize(
    ("later", "is_read"),
    [
        ("next(squares)", True),
        ("%time next(squares)", True),
        ("take()", True),
        ("taker.take()", True),
        ("print('squares')", False),
        ("def unused():\n    return squares", False),
        ("squares = iter([1])\ntake()", False),
    ],
)
def test_warning_covers_only_cells_that_read_its_name(later, is_read):
    earlier = [
        GENERATOR,
        "def take():\n    return next(squares)",
        "class Taker:\n    def take(self):\n        return take()\ntaker = Taker()",
    ]
    assert ("squares" in inherited_reads(earlier, [later])) == is_read
