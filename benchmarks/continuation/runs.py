"""One run of a notebook, in a fresh copy of its folder, with or without a kill."""

import asyncio
import os
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from jupyter_kernel_recovery import CellTimeout, KernelDied, RecoveringKernel
from tests.support.server import scratch_environment

from ..figures import scratch
from .notebook import Notebook
from .outputs import Shown, shown

#: Seconds for one cell, with the restore that it may have to wait for.
_PATIENCE = 120


@dataclass(frozen=True)
class Run:
    #: It ends early with a cell that died or hung.
    cells: list[Shown]
    finished: bool
    notice: str | None = None
    #: The incident's `variables`, as the REST API spells them.
    variables: dict[str, Any] | None = None


def run(
    notebook: Notebook, cache: Path, kill_after: int | None = None, method: str = "auto"
) -> Run:
    with scratch() as home:
        home = home.resolve()
        shutil.copytree(notebook.path.parent, home / "work")
        # Otherwise matplotlib lists the machine's fonts anew in every run.
        environment = {**scratch_environment(home), "MPLCONFIGDIR": str(cache / "matplotlib")}
        with mock.patch.dict(os.environ, environment, clear=True):
            return asyncio.run(_run(notebook, home, kill_after, method))


async def _run(notebook: Notebook, home: Path, kill_after: int | None, method: str) -> Run:
    incidents, cells = asyncio.Queue(), list[Shown]()
    killed = notice = variables = None
    options = {"on_incident": incidents.put_nowait, "snapshot_method": method}
    async with RecoveringKernel(cwd=home / "work", **options) as kernel:
        for number, code in enumerate(notebook.cells, 1):
            try:
                result = await kernel.execute(code, timeout=_PATIENCE)
            except (KernelDied, CellTimeout) as error:
                cells.append({"error": f"{type(error).__name__}: {error}"})
                return Run(cells, False, notice, variables)
            cells.append(shown(result, str(home)))
            if number == kill_after:
                if method == "inline":
                    await asyncio.wait_for(_saved(kernel, result.execution_count), _PATIENCE)
                psutil.Process(kernel.pid).kill()
                # A cell sent before the death is noticed may have run, and would be failed.
                killed = await asyncio.wait_for(incidents.get(), _PATIENCE)
            elif killed and variables is None:
                # `on_incident` is called before the restore, and no public call gives its report.
                incident = kernel._manager.supervisor.find_incident(killed.id)
                notice, variables = result.notice, asdict(incident.variables)
    return Run(cells, True, notice, variables)


async def _saved(kernel: RecoveringKernel, count: int | None) -> None:
    """Unasked. With no fork to hold the state, the kernel needs a moment's quiet."""
    while not any(snapshot.as_of == count for snapshot in await kernel.snapshots()):
        await asyncio.sleep(0.05)
