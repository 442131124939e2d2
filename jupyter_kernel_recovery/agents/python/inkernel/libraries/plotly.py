"""Plotly."""

from __future__ import annotations

from typing import Any

from .contract import Library
from .setting import Setting, attributes, options


def _read_renderers(module: Any) -> tuple[Any, ...]:
    config = module.renderers
    own = {name: vars(config[name]) for name in config.default.split("+") if name}
    return config.default, config.render_on_display, own, not config._to_activate


def _write_renderers(module: Any, state: tuple[Any, ...]) -> None:
    config = module.renderers
    config.default, config.render_on_display, own, is_active = state
    for name, fields in own.items():
        vars(config[name]).update(fields)
    if is_active:
        # The page has its script already.
        config._to_activate = []


def _read_templates(module: Any) -> tuple[Any, dict[str, Any]]:
    loaded = module.templates._templates.items()
    described = {n: each.to_plotly_json() for n, each in loaded if each is not module.Lazy}
    return module.templates.default, described


def _write_templates(module: Any, state: tuple[Any, dict[str, Any]]) -> None:
    templates = module.templates
    for name, described in state[1].items():
        if name not in templates or templates[name].to_plotly_json() != described:
            templates[name] = described
    templates.default = state[0]


class Plotly(Library):
    modules = ("plotly",)
    settings = (
        Setting(
            "Plotly's renderers",
            "plotly.io._renderers",
            _read_renderers,
            _write_renderers,
            ("plotly.io.renderers*", "plotly.offline*.init_notebook_mode"),
            drifts=True,
        ),
        Setting(
            "Plotly's templates",
            "plotly.io._templates",
            _read_templates,
            _write_templates,
            ("plotly.io.templates*",),
            drifts=True,
        ),
        options(
            "Plotly Express's defaults",
            "plotly.express",
            lambda express: {
                name: getattr(express.defaults, name) for name in express.defaults.__slots__
            },
            lambda express, name, value: setattr(express.defaults, name, value),
            ("plotly.express.defaults.*",),
        ),
        attributes(
            "Plotly's JSON engine",
            "plotly.io._json",
            "config.default_engine",
            ("plotly.io.json.config.*",),
        ),
    )
