"""Describes a snapshot of the kernel as it is now. All that can wait is left to the writer."""

from __future__ import annotations

import mmap
from datetime import datetime, timezone
from typing import Any, Callable

from . import procfs
from .libraries import table
from .namespace import Namespace
from .process_state import ProcessState
from .protocol import SaveTo
from .saver import Saver, order
from .stacks import IN_USE, OtherThreads
from .standing import Standing
from .worker import Job


class Jobs:
    def __init__(self, namespace: Namespace, process: ProcessState, cloudpickle: Any) -> None:
        self._namespace, self._process, self._cloudpickle = namespace, process, cloudpickle

    def in_place(self, target: SaveTo) -> Job:
        return self._job(target, dict, plain=True)

    def for_a_fork(
        self,
        target: SaveTo,
        threads: OtherThreads,
        *,
        sync: bool,
        standing: Standing | None,
    ) -> Job:
        namespace = self._namespace

        def more() -> dict[str, Any]:
            names = threads.in_use(namespace.variables(), namespace.shell.user_ns)
            changed = {"changed": [{"name": name, "reason": IN_USE} for name in names]}
            return {**changed, **(standing.describe(namespace.opted_out()) if standing else {})}

        own = procfs.read_counters("/proc/self/status").get("RssAnon", 0) * 1024
        return self._job(
            target,
            more,
            plain=False,
            prepare=lambda: standing.name_locals(namespace) if standing else None,
            sync=sync,
            pages=own // mmap.PAGESIZE,
            steps_before=threads.steps_before,
            steps_after=[*threads.steps_after, *(standing.steps if standing else ())],
            is_partial=standing is not None,
        )

    def _job(
        self, target: SaveTo, more: Callable[[], dict[str, Any]], *, plain: bool, **details: Any
    ) -> Job:
        namespace, cloudpickle = self._namespace, self._cloudpickle
        taken, open_files = datetime.now(timezone.utc), self._process.open_files()
        prepared = table.before_fork()
        return Job(
            folder=target.folder,
            quota=target.quota,
            names=lambda: order(namespace.variables()),
            saver=lambda store, watcher: Saver(
                namespace, store, cloudpickle, watcher, plain=plain, prepared=prepared
            ),
            known=lambda: {
                "process": self._process.capture(namespace.opted_out(), open_files),
                "time": taken.isoformat(timespec="microseconds")[:-6] + "Z",
                **more(),
            },
            **details,
        )
