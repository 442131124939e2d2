"""Describes a snapshot of the kernel as it is now. All that can wait is left to the writer."""

from __future__ import annotations

import contextvars
import mmap
from datetime import datetime, timezone
from typing import Any, Callable

from . import procfs
from .chunks import ChunkStore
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

    def in_place(self, target: SaveTo) -> Job:
        return self._job(target, dict, self._session.context.last, plain=True)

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
            contextvars.copy_context() if standing else self._session.context.last,
            plain=False,
            prepare=lambda: standing.name_locals(namespace) if standing else None,
            sync=sync,
            pages=own // mmap.PAGESIZE,
            steps_before=threads.steps_before,
            steps_after=[*threads.steps_after, *(standing.steps if standing else ())],
            is_partial=standing is not None,
        )

    def _job(
        self,
        target: SaveTo,
        more: Callable[[], dict[str, Any]],
        context: contextvars.Context,
        *,
        plain: bool,
        **details: Any,
    ) -> Job:
        namespace, session = self._namespace, self._session
        taken, open_files = datetime.now(timezone.utc), self._process.open_files()
        prepared = table.before_fork()

        def begin(watcher: Watcher, harms: Harms) -> Save:
            def why_not(key: str) -> str | None:
                watcher.begin_setting(key)
                return harms.variables.get(key)

            known = {
                "process": self._process.capture(namespace.opted_out(), open_files),
                "time": taken.isoformat(timespec="microseconds")[:-6] + "Z",
                **more(),
            }
            settings = session.read_settings(context, why_not)

            def save(store: ChunkStore) -> dict[str, Any]:
                survey = session.survey(settings, context, why_not, search=not plain)
                pickling = Pickling(
                    namespace, store, self._cloudpickle, watcher, prepared=prepared, plain=plain
                )
                body = Saver(namespace, survey, pickling, watcher).save(harms)
                return {**body, **known, "changed": body["changed"] + known.get("changed", [])}

            return save

        return Job(
            target.folder, target.quota, lambda: order(namespace.variables()), begin, **details
        )
