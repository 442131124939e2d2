"""The tour notebook and the examples in the docs do what they say."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from scenes import ON_WINDOWS, carry_on

from jupyter_kernel_recovery.settings.options import KernelRecovery

ROOT = Path(__file__).parents[1]
EXAMPLES = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text("utf-8"), re.DOTALL
)


@pytest.mark.whole_kernels
def test_tour(serve):
    config = re.search(
        r"<<'CONFIG'\n(.*)CONFIG", (ROOT / "binder" / "postBuild").read_text(), re.DOTALL
    )[1]
    kernel = serve(config=config).api.start_kernel()
    client = kernel.connect()
    cells = [
        cell.source
        for cell in nbformat.read(ROOT / "binder" / "tour.ipynb", 4).cells
        if cell.cell_type == "code"
    ]
    answers = []
    for cell in cells:
        answers.append(client.run(cell))
        if ON_WINDOWS and answers[-1].status == "ok":
            # A reader leaves the kernel idle, which is when inline snapshots are made.
            count = answers[-1].replies[0]["execution_count"]
            kernel.until(lambda h, count=count: (h["snapshot"] or {}).get("as_of") == count)
        if cell == "os.abort()":
            assert [row["ticked"] for row in carry_on(client)] == [True, True, False, False, False]
    causes = [incident["cause"] for incident in reversed(kernel.incidents())]
    limited = [] if ON_WINDOWS else ["resource_limit"]
    assert causes == ["killed", "crashed", "crashed", "quit", *limited, "out_of_memory"]
    assert [answer.error.partition(":")[0] for answer in answers].count("MemoryError") == 1
    assert answers[2].text == answers[-1].text == "499999500000"
    assert answers[7].text == "[45, 145]"


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_python_examples(home, example):
    if ON_WINDOWS and "time.sleep(60)" in example:
        pytest.skip("on Windows, ipykernel's interrupt does not end a sleep")
    metadata = {"kernelspec": {"name": "python3", "language": "python", "display_name": "Python"}}
    cells = [nbformat.v4.new_code_cell("import os; os.abort()")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), "crashes.ipynb")
    done = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for promised in re.findall(r"print\(.*\)  # (.*)", example):
        assert promised.rstrip(" …") in done.stdout


def test_every_setting_is_documented():
    documented = re.findall(
        r"^\| `(\w+)`", (ROOT / "docs" / "settings.md").read_text("utf-8"), re.MULTILINE
    )
    assert set(KernelRecovery.class_trait_names(config=True)) <= set(documented)
