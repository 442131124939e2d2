"""Describes a snapshot of the kernel as it is now. All that can wait is left to the writer."""

from __future__ import annotations

import contextvars
import mmap
from datetime import datetime, timezone
from typing import Any, Callable

from . import procfs
from .chunks import ChunkStore
from .inline import company
from .libraries import table
from .namespace import Namespace
from .pickling import Pickling
from .process_state import ProcessState
from .protocol import SaveTo
from .saver import Harms, Saver, order
from .session.survey import Session
from .stacks import IN_USE, OtherThreads
from .standing import Standing
from .watcher import Watcher
from .worker import Job, Save


class Jobs:
    def __init__(
        self, namespace: Namespace, session: Session, process: ProcessState, cloudpickle: Any
    ) -> None:
        self._namespace, self._session = namespace, session
        self._process, self._cloudpickle = process, cloudpickle

    def inline(self, target: SaveTo, *, sync: bool, standing: Standing | None) -> Job:
        if standing:
            standing.read_inline()
        return self._job(target, company.in_use, standing, sync=sync)

    def for_a_fork(
        self,
        target: SaveTo,
        threads: OtherThreads,
        *,
        sync: bool,
        standing: Standing | None,
    ) -> Job:
        own = procfs.read_counters("/proc/self/status").get("RssAnon", 0) * 1024
        return self._job(
            target,
            threads.in_use,
            standing,
            sync=sync,
            pages=own // mmap.PAGESIZE,
            steps_before=threads.steps_before,
            steps_after=[*threads.steps_after, *(standing.steps if standing else ())],
        )

    def _job(
        self,
        target: SaveTo,
        in_use: Callable[[dict[str, Any], dict[str, Any]], list[str]],
        standing: Standing | None,
        **details: Any,
    ) -> Job:
        namespace, session = self._namespace.view() if standing else self._namespace, self._session
        context = contextvars.copy_context() if standing else session.context.last
        taken, open_files = datetime.now(timezone.utc), self._process.open_files()
        prepared = table.before_fork()

        def begin(watcher: Watcher, harms: Harms) -> Save:
            def why_not(key: str) -> str | None:
                watcher.begin_setting(key)
                return harms.variables.get(key)

            namespace.on_read = watcher.keep
            known = {
                "process": self._process.capture(namespace.opted_out(), open_files),
                "time": taken.isoformat(timespec="microseconds")[:-6] + "Z",
                **(standing.describe(namespace.opted_out()) if standing else {}),
            }
            names = in_use(namespace.variables(), namespace.shell.user_ns)
            busy = [{"name": name, "reason": IN_USE} for name in names]
            settings = session.read_settings(context, why_not, is_inline=watcher.is_inline)

            def save(store: ChunkStore) -> dict[str, Any]:
                survey = session.survey(settings, context, why_not, watcher.tick)
                pickling = Pickling(namespace, store, self._cloudpickle, watcher, prepared=prepared)
                try:
                    body = Saver(namespace, survey, pickling, watcher).save(harms)
                finally:
                    # A fork is thrown away whole, and would only copy each page that it touched.
                    if watcher.is_inline:
                        pickling.close()
                return {**body, **known, "changed": body["changed"] + busy}

            return save

        return Job(
            target.folder,
            target.quota,
            lambda: order(namespace.variables()),
            begin,
            prepare=lambda: standing.name_locals(namespace) if standing else None,
            is_partial=standing is not None,
            **details,
        )
