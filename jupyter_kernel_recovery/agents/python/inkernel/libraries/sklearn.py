"""scikit-learn."""

from __future__ import annotations

from .contract import Library
from .setting import options


class ScikitLearn(Library):
    modules = ("sklearn",)
    settings = (
        options(
            "scikit-learn's config",
            "sklearn",
            lambda sklearn: dict(sklearn.get_config()),
            lambda sklearn, key, value: sklearn.set_config(**{key: value}),
            ("sklearn.set_config",),
        ),
    )
