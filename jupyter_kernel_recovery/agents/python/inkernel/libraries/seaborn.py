"""seaborn. The rest of a theme is in Matplotlib's rcParams."""

from __future__ import annotations

import sys
from typing import Any

from .contract import Library
from .setting import Setting, options


def _colors() -> Any:
    return sys.modules["matplotlib.colors"].get_named_colors_mapping()


def _write_plot_config(plot: Any, state: tuple[Any, Any]) -> None:
    plot.Plot.config.theme.update(state[0])
    plot.Plot.config.display.update(state[1])


class Seaborn(Library):
    modules = ("seaborn",)
    settings = (
        options(
            "seaborn's colour codes",
            "seaborn",
            lambda _: {code: _colors()[code] for code in "bgrmyck"},
            lambda _, code, color: _colors().__setitem__(code, color),
            ("seaborn.set*", "seaborn.reset_*"),
        ),
        Setting(
            "seaborn's Plot.config",
            "seaborn.objects",
            lambda plot: (dict(plot.Plot.config.theme), dict(plot.Plot.config.display)),
            _write_plot_config,
            ("seaborn.objects.Plot.config.*",),
        ),
    )
