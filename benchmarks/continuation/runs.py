"""One run of a notebook, in a fresh copy of its folder, with or without a kill."""

import asyncio
import os
import shutil
import signal
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest import mock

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


def run(notebook: Notebook, cache: Path, kill_after: int | None = None) -> Run:
    with scratch() as home:
        home = home.resolve()
        shutil.copytree(notebook.path.parent, home / "work")
        # Otherwise matplotlib lists the machine's fonts anew in every run.
        environment = {**scratch_environment(home), "MPLCONFIGDIR": str(cache / "matplotlib")}
        with mock.patch.dict(os.environ, environment, clear=True):
            return asyncio.run(_run(notebook, home, kill_after))


async def _run(notebook: Notebook, home: Path, kill_after: int | None) -> Run:
    incidents, cells = asyncio.Queue(), list[Shown]()
    killed = notice = variables = None
    async with RecoveringKernel(cwd=home / "work", on_incident=incidents.put_nowait) as kernel:
        for number, code in enumerate(notebook.cells, 1):
            try:
                result = await kernel.execute(code, timeout=_PATIENCE)
            except (KernelDied, CellTimeout) as error:
                cells.append({"error": f"{type(error).__name__}: {error}"})
                return Run(cells, False, notice, variables)
            cells.append(shown(result, str(home)))
            if number == kill_after:
                os.kill(kernel.pid, signal.SIGKILL)
                # A cell sent before the death is noticed may have run, and would be failed.
                killed = await asyncio.wait_for(incidents.get(), _PATIENCE)
            elif killed and variables is None:
                # `on_incident` is called before the restore, and no public call gives its report.
                incident = kernel._manager.supervisor.find_incident(killed.id)
                notice, variables = result.notice, asdict(incident.variables)
    return Run(cells, True, notice, variables)
