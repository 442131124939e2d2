"""Runs a row of a plan so that it leaves the kernel's other variables as they are.

The server's `Replay` says what to do, and comes in the metadata of the cell's request.
"""

from __future__ import annotations

import contextlib
import copy
import logging
import os
import sys
from functools import partial
from typing import Any, Callable, Iterator

from . import process_state
from .libraries.setting import Partly
from .libraries.table import SETTINGS
from .namespace import Namespace

_KEY = "kernel_recovery"
_ABSENT = object()

Undo = Callable[[], None]


class Replays:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace, self._shell = namespace, namespace.shell
        #: What the last cells gave to variables that were put back.
        self._aside: dict[str, Any] = {}

    def begin(self, metadata: object, *, is_silent: bool) -> Undo | None:
        """Returns what to call when the cell ends."""
        order = _order_in(metadata)
        if is_shielded(metadata):
            return self._shield(order)
        if not is_silent:
            self._aside.clear()
        values = self._shell.user_ns
        kept = {name: values[name] for name in _names(order, "keeps") if name in values}
        return partial(values.update, kept) if kept else None

    def _shield(self, order: dict[str, Any]) -> Undo:
        values, aside = self._shell.user_ns, self._aside
        before, everything = self._namespace.variables(), values.copy()
        makes, binds = set(_names(order, "makes")), set(_names(order, "binds"))

        def put_back_variables() -> None:
            after = self._namespace.variables()
            for name in (after.keys() | before.keys()) - makes:
                old = everything.get(name, _ABSENT)
                if after.get(name, _ABSENT) is not old or name in binds:
                    aside[name] = after.get(name, _ABSENT)
                    _set(values, name, old)
            if order.get("is_last") is True:
                aside.clear()

        with contextlib.ExitStack() as stack:
            stack.callback(put_back_variables)
            stack.callback(_process_as_it_is())
            stack.callback(_log_handlers_as_they_are())
            for name in aside.keys() & _names(order, "borrows"):
                _set(values, name, aside[name])
            copies = before.keys() & _names(order, "copies")
            self._copy(sorted(name for name in copies if values.get(name, _ABSENT) is before[name]))
            same = {name: before[name] for name in before.keys() & _names(order, "same")}
            stack.enter_context(self._putting_back_at_once(same))
            return stack.pop_all().close

    @contextlib.contextmanager
    def _putting_back_at_once(self, same: dict[str, Any]) -> Iterator[None]:
        """IPython gives `run_code` one statement at a time."""
        shell, values = self._shell, self._shell.user_ns
        run_code, was_own = shell.run_code, "run_code" in vars(shell)
        first = {name: values.get(name, _ABSENT) for name in same}

        async def run_statement(*arguments: Any, **keywords: Any) -> Any:
            try:
                return await run_code(*arguments, **keywords)
            finally:
                values.update(
                    {n: v for n, v in same.items() if values.get(n, _ABSENT) is not first[n]}
                )

        shell.run_code = run_statement
        try:
            yield
        finally:
            shell.run_code = run_code
            if not was_own:
                del shell.run_code

    def _copy(self, names: list[str]) -> None:
        """With one memo, so that what they share with each other is shared still."""
        values, memo = self._shell.user_ns, {id(each): each for each in sys.modules.values()}
        for name in names:
            try:
                trial = dict(memo)
                values[name] = copy.deepcopy(values[name], trial)
                memo = trial
            except Exception:
                print(f"`{name}` cannot be copied, so this cell may change it.", file=sys.stderr)


def is_shielded(metadata: object) -> bool:
    return _order_in(metadata).get("shield") is True


def _order_in(metadata: object) -> dict[str, Any]:
    order = metadata.get(_KEY) if isinstance(metadata, dict) else None
    return order if isinstance(order, dict) else {}


def _names(order: dict[str, Any], key: str) -> list[str]:
    names = order.get(key)
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _set(values: dict[str, Any], name: str, value: Any) -> None:
    if value is _ABSENT:
        values.pop(name, None)
    else:
        values[name] = value


def _log_handlers_as_they_are() -> Undo:
    """Returns what takes away each new one that a logger has the like of."""
    loggers = (logging.root, *logging.root.manager.loggerDict.values())
    before = {each: list(each.handlers) for each in loggers if isinstance(each, logging.Logger)}

    def put_back() -> None:
        for logger, old in before.items():
            kept = {repr(handler) for handler in old if handler in logger.handlers}
            logger.handlers[:] = [h for h in logger.handlers if h in old or repr(h) not in kept]

    return put_back


def _process_as_it_is() -> Undo:
    """Returns what puts back the working folder, the environment, `sys.path` and random states."""
    folder, environment = process_state.working_folder(), dict(os.environ)
    libraries, path = process_state.of_libraries(), list(sys.path)
    random_states = [
        (setting, setting.read(sys.modules[setting.module]))
        for setting in SETTINGS
        if setting.name.endswith("random state") and setting.module in sys.modules
    ]

    def put_back() -> None:
        process_state.apply_libraries(libraries)
        for setting, state in random_states:
            setting.write(
                sys.modules[setting.module], state.value if isinstance(state, Partly) else state
            )
        sys.path[:] = [*(entry for entry in sys.path if entry not in path), *path]
        os.environ.update({k: v for k, v in environment.items() if os.environ.get(k) != v})
        with contextlib.suppress(OSError):
            os.chdir(folder or os.curdir)

    return put_back
