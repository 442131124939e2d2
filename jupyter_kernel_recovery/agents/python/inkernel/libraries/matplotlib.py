"""Matplotlib."""

from __future__ import annotations

import importlib
import itertools
import sys
from typing import Any

from ..mentions import is_users
from .contract import Library, Reducer, Save
from .setting import Partly, Setting, options

_FACES = ("matplotlib", "matplotlib.pyplot", "matplotlib.pylab", "pylab")
_SETTERS = ("rc", "rcParams*", "rcdefaults", "rc_file*", "style.use", "ion", "ioff", "interactive")
_MOST_FIGURES = 20
_DEAF = "its handlers of clicks, keys and other events are no longer connected"


def _read_backend(matplotlib: Any) -> tuple[Any, ...]:
    """To ask for it in the usual way would choose one."""
    name = dict.get(matplotlib.rcParams, "backend")
    is_loaded = getattr(sys.modules.get("matplotlib.pyplot"), "_backend_mod", None) is not None
    inline = getattr(
        sys.modules.get("matplotlib_inline.backend_inline"), "configure_inline_support", None
    )
    return name if isinstance(name, str) else None, is_loaded, hasattr(inline, "current_backend")


def _write_backend(matplotlib: Any, state: tuple[Any, ...]) -> None:
    name, is_loaded, was_configured = state
    if is_loaded:
        importlib.import_module("matplotlib.pyplot").switch_backend(name)
    elif name:
        matplotlib.use(name)
    if was_configured and not _read_backend(matplotlib)[2]:
        # As `%matplotlib` does.
        inline = importlib.import_module("matplotlib_inline.backend_inline")
        inline.configure_inline_support(sys.modules["IPython"].get_ipython(), name)


def _read_rc(matplotlib: Any) -> dict[str, Any]:
    return {key: value for key, value in dict.items(matplotlib.rcParams) if key != "backend"}


def _read_colormaps(matplotlib: Any) -> dict[str, Any]:
    registry, seaborns = matplotlib.colormaps, dir(sys.modules.get("seaborn.cm"))
    added = set(registry) - {*registry._builtin_cmaps, *seaborns}
    return {name: registry[name] for name in sorted(added)}


def _write_colormaps(matplotlib: Any, added: dict[str, Any]) -> None:
    for name in added.keys() - set(matplotlib.colormaps):
        matplotlib.colormaps.register(added[name], name=name)


def _write_fonts(fonts: Any, files: list[str]) -> None:
    for file in sorted(set(files) - {font.fname for font in fonts.fontManager.ttflist}):
        fonts.fontManager.addfont(file)


def _read_figures(_: Any) -> Partly:
    """The inline backend closes them after each cell. The last is the current one."""
    managers = sys.modules["matplotlib._pylab_helpers"].Gcf.get_all_fig_managers()
    lost = {"older open figures": f"only the last {_MOST_FIGURES} are kept"}
    figures = [manager.canvas.figure for manager in managers[-_MOST_FIGURES:]]
    return Partly(figures or None, lost if len(managers) > _MOST_FIGURES else {})


def _write_figures(pyplot: Any, figures: list[Any]) -> None:
    """Each has opened itself as it was loaded."""
    pyplot.figure(figures[-1].number)


class Matplotlib(Library):
    modules = ("matplotlib", "pylab", "mpl_toolkits")
    singletons = ("matplotlib.rcParams",)
    harmless = (*(f"{face}.*" for face in _FACES[1:]), "matplotlib.artist.*")
    settings = (
        Setting(
            "the Matplotlib backend",
            "matplotlib",
            _read_backend,
            _write_backend,
            ("matplotlib.use", "matplotlib.pyplot.switch_backend"),
            is_early=True,
            drifts=True,
        ),
        options(
            "Matplotlib's rcParams",
            "matplotlib",
            _read_rc,
            lambda matplotlib, key, value: dict.__setitem__(matplotlib.rcParams, key, value),
            (*(f"{face}.{name}" for face in _FACES for name in _SETTERS), "seaborn.set*"),
        ),
        Setting(
            "colormaps",
            "matplotlib",
            _read_colormaps,
            _write_colormaps,
            ("matplotlib.*colormaps.*", "matplotlib.*register_cmap"),
            drifts=True,
        ),
        Setting(
            "fonts",
            "matplotlib.font_manager",
            lambda fonts: sorted({font.fname for font in fonts.fontManager.ttflist}),
            _write_fonts,
            ("matplotlib.font_manager.fontManager.addfont",),
        ),
        Setting("open figures", "matplotlib.pyplot", _read_figures, _write_figures),
    )

    def reducer(self, save: Save) -> Reducer:
        return _Callbacks(sys.modules["matplotlib.cbook"].CallbackRegistry, save)


class _Callbacks(Reducer):
    """A registry's pickle leaves out nearly all of its callbacks."""

    def __init__(self, kind: type, save: Save) -> None:
        self.types, self._note_change = (kind,), save.note_change

    def reduce(self, value: Any, *, may_share: bool) -> tuple[Any, bool]:
        reduction = value.__reduce_ex__(5)
        # That has used up one of its numbers, so a figure's inline pickles would all differ.
        if type(number := reduction[2].get("_cid_gen")) is int:
            value._cid_gen = itertools.count(number)
        # Before Matplotlib 3.3, the state has no such key.
        kept = reduction[2].get("callbacks", {})
        dropped = (
            reference()
            for signal, connected in value.callbacks.items()
            for key, reference in connected.items()
            if key not in kept.get(signal, ())
        )
        modules = (getattr(getattr(each, "func", each), "__module__", None) for each in dropped)
        if any(module == "matplotlib.widgets" or is_users(module) for module in modules):
            self._note_change(_DEAF)
        return reduction, False
