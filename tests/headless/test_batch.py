"""nbclient, nbconvert and papermill."""

import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from scenes import SEGFAULT as CRASH

from jupyter_kernel_recovery import KernelDied, RecoveringKernelManager, RecoveringNotebookClient
from jupyter_kernel_recovery.headless.batch import WATCHDOG
from tests.support.server import add_kernelspec

#: Killed from outside the first `n` times that it runs.
KILLED = """import os, subprocess, sys, time
open("tries", "a").write("x")
if len(open("tries").read()) <= {n}: subprocess.run([sys.executable, "-c", "import os; os.kill(%d, 9)" % os.getpid()]); time.sleep(99)
x + 1"""

pytestmark = pytest.mark.usefixtures("home")


def notebook(*sources):
    metadata = {"kernelspec": {"name": "python3", "language": "python", "display_name": "Python"}}
    book = nbformat.v4.new_notebook(
        cells=list(map(nbformat.v4.new_code_cell, sources)), metadata=metadata
    )
    nbformat.write(book, "in.ipynb")
    return book


def run(*arguments):
    return subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True)


def outputs(book):
    return [cell.outputs for cell in book.cells]


def test_with_no_death_the_notebook_is_what_nbclient_makes():
    cells = (
        "print(1); 2",
        "h = display('a', display_id=True); h.update('b')",
        "import sys; print(3, file=sys.stderr)",
    )
    assert outputs(RecoveringNotebookClient(notebook(*cells)).execute()) == outputs(
        NotebookClient(notebook(*cells)).execute()
    )
    with pytest.raises(CellExecutionError, match="ZeroDivisionError"):
        RecoveringNotebookClient(notebook("1 / 0")).execute()
    assert hasattr(NotebookClient, WATCHDOG)


def test_death_fails_the_run_with_the_explanation_at_its_cell():
    book = notebook("1", CRASH, "open('after', 'w')")
    with pytest.raises(DeadKernelError, match="SIGSEGV") as death:
        NotebookClient(
            book, kernel_manager_class=RecoveringKernelManager, allow_errors=True
        ).execute()
    assert isinstance(death.value, KernelDied)
    assert [(o.ename, "SIGSEGV" in o.evalue) for o in book.cells[1].outputs] == [
        ("KernelDied", True)
    ]
    assert book.cells[2].execution_count is None


def test_failed_start_gives_the_real_error(home):
    add_kernelspec(home, "gone", ["/no/such/python"])
    with pytest.raises(DeadKernelError, match="/no/such/python"):
        RecoveringNotebookClient(notebook("1"), kernel_name="gone").execute()


def test_nbconvert():
    notebook(CRASH)
    manager = (
        "--ExecutePreprocessor.kernel_manager_class=jupyter_kernel_recovery.RecoveringKernelManager"
    )
    done = run("nbconvert", "--execute", "--to=notebook", manager, "in.ipynb")
    assert (done.returncode, "The kernel crashed" in done.stderr) == (1, True)
    assert "Task was destroyed" not in done.stderr


def test_papermill_fails_at_the_cell_that_died():
    notebook("x = 1", CRASH, "2")
    done = run("papermill", "--engine", "kernel_recovery", "in.ipynb", "out.ipynb")
    assert (done.returncode != 0, "The kernel crashed" in done.stderr) == (True, True)
    cells = nbformat.read("out.ipynb", 4).cells
    assert [cell.metadata.papermill.status for cell in cells] == ["completed", "failed", "pending"]
    assert "SIGSEGV" in cells[1].outputs[0].evalue


def test_papermill_resumes_after_a_kill():
    notebook("x = 40", "x += 1", KILLED.format(n=1))
    done = run("papermill", "--engine", "kernel_recovery_resume", "in.ipynb", "out.ipynb")
    assert done.returncode == 0, done.stderr
    notice, value = nbformat.read("out.ipynb", 4).cells[2].outputs
    assert ("runs again" in notice.text, value.data["text/plain"]) == (True, "42")


@pytest.mark.parametrize(
    ("cells", "tries"),
    [
        (("x = 1", KILLED.format(n=2)), "xx"),
        (("x = 1; g = (n for n in [])", KILLED.format(n=1)), "x"),
        (("x = 1", "open('tries', 'a').write('x'); " + CRASH), "x"),
    ],
    ids=["only once", "not with a lost variable", "not after a crash"],
)
def test_resume_has_its_limits(home, cells, tries):
    with pytest.raises(DeadKernelError):
        RecoveringNotebookClient(notebook(*cells), resume=True).execute()
    assert (home / "tries").read_text() == tries
