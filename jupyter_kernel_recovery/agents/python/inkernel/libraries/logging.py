"""logging: each logger's level, filters and handlers. A log file is only ever appended to."""

from __future__ import annotations

import io
import logging
import sys
from typing import Any

from ..mentions import is_users
from ..reducers import CannotSave
from .contract import Library, Reducer, Save
from .setting import Setting

_OF_THE_KERNEL = ("IPKernelApp", "ipykernel", "traitlets", "tornado", "Comm")
_FIELDS = ("level", "propagate", "disabled")
_LOST = "a library's handler, or one on an open file or connection, is not made again"


def handler(kind: Any) -> Any:
    """Stored."""
    made = object.__new__(kind)
    logging.Handler.__init__(made)
    return made


def _is_saveable(its: Any) -> bool:
    """One of a library's is left to that library, which usually makes it as it is imported."""
    parts = filter(None, (its, its.formatter, *its.filters))
    if not all(
        each.__module__.startswith("logging") or is_users(each.__module__) for each in parts
    ):
        return False
    # What a handler has buffered or queued it would write again as it closes.
    if any(hasattr(its, name) for name in ("buffer", "queue", "sock", "socket")):
        return False
    stream = None if isinstance(its, logging.FileHandler) else vars(its).get("stream")
    is_standard = stream in (None, sys.__stdout__, sys.__stderr__) or isinstance(
        stream, io.StringIO
    )
    return is_standard or type(stream).__name__ == "OutStream"


def _summary(its: Any) -> tuple[Any, ...]:
    target = vars(its).get("baseFilename") or getattr(vars(its).get("stream"), "name", None)
    return type(its).__name__, its.level, getattr(its.formatter, "_fmt", None), str(target)


def _read(module: Any) -> Any:
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    state = {
        name: (
            [getattr(logger, field) for field in _FIELDS],
            [
                each
                for each in logger.filters
                if is_users(each.__module__) or type(each) is logging.Filter
            ],
            [(_summary(each), each if _is_saveable(each) else None) for each in logger.handlers],
            name.partition(".")[0] in sys.modules,
        )
        for name, logger in sorted(loggers.items())
        if isinstance(logger, logging.Logger) and not name.startswith(_OF_THE_KERNEL)
    }
    untouched: Any = ([logging.NOTSET, True, False], [], [])
    changed = {name: parts for name, parts in state.items() if parts[:3] != untouched}
    captures = module._warnings_showwarning is not None
    return changed, logging.root.manager.disable, dict(module._levelToName), captures


def _write(_: Any, state: Any) -> dict[str, str]:
    (loggers, disabled, level_names, captures), lost = state, {}
    for level, name in level_names.items():
        logging.addLevelName(level, name)
    for name, (fields, filters, handlers, is_a_modules) in loggers.items():
        logger = logging.getLogger(name or None)
        vars(logger).update(zip(_FIELDS, fields))
        logger.filters[:] = [
            f for f in logger.filters if type(f) not in map(type, filters)
        ] + filters
        # Its module would add its handlers once more, when that is imported.
        if not is_a_modules or name.partition(".")[0] in sys.modules:
            fresh = {_summary(each): each for each in logger.handlers}
            found = [fresh.pop(summary, saved) for summary, saved in handlers]
            logger.handlers[:] = filter(None, found)
            if None in found and not is_a_modules:
                lost[f"logging.getLogger({name!r}).handlers"] = _LOST
    # It also empties what each logger has cached of its level.
    logging.disable(disabled)
    logging.captureWarnings(captures)
    return lost


class Logging(Library):
    modules = ("logging",)
    settings = (
        Setting(
            "logging",
            "logging",
            _read,
            _write,
            (
                *(f"logging.{name}" for name in ("basicConfig", "disable", "getLogger", "root.*")),
                *(f"logging.{name}" for name in ("addLevelName", "captureWarnings", "config.*")),
            ),
            drifts=True,
        ),
    )

    def has_no_identity(self, kind: type) -> bool:
        return issubclass(kind, logging.Logger)

    def reducer(self, save: Save) -> Reducer:
        return _Handlers()


class _Handlers(Reducer):
    types = (logging.Handler,)
    reopens = True

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        if not _is_saveable(value):
            raise CannotSave("a log handler that cannot be made again", value)
        state = {name: part for name, part in vars(value).items() if name != "lock"}
        if isinstance(value, logging.FileHandler):
            # It opens its file at its first record.
            state.update(
                stream=None, delay=True, mode=value.mode.replace("w", "a").replace("x", "a")
            )
        return (handler, (type(value),), state), False
