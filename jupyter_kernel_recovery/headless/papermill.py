"""`papermill --engine kernel_recovery`, and `kernel_recovery_resume` to go on after a kill."""

from typing import Any

from papermill.engines import NBClientEngine
from traitlets.config import Config

from .batch import RecoveringKernelManager
from .errors import KernelDied


class KernelRecoveryEngine(NBClientEngine):  # type: ignore[misc]
    resume = False

    @classmethod
    def execute_managed_notebook(cls, nb_man: Any, kernel_name: str, **options: Any) -> Any:
        config = Config(options.pop("config", {}))
        if cls.resume:
            config.RecoveringKernelManager.resume = True
        options.update(kernel_manager_class=RecoveringKernelManager, config=config)
        try:
            return super().execute_managed_notebook(nb_man, kernel_name, **options)
        except KernelDied as death:
            cells = list(enumerate(nb_man.nb.cells))
            begun = [
                (index, cell) for index, cell in cells if cell.metadata.papermill["start_time"]
            ]
            for index, cell in begun[-1:]:
                nb_man.cell_exception(cell, cell_index=index, exception=death)
            raise


class ResumingEngine(KernelRecoveryEngine):
    resume = True
