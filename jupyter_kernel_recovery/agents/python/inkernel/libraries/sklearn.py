"""scikit-learn."""

from __future__ import annotations

from .contract import Library
from .setting import attributes, options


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
        # Two diagrams with one number would open and close together.
        *(
            attributes(
                f"the count of diagrams in {module}",
                module,
                "_CONTAINER_ID_COUNTER.count _ESTIMATOR_ID_COUNTER.count",
                (),
                drifts=True,
            )
            for module in (
                "sklearn.utils._repr_html.estimator",
                "sklearn.utils._estimator_html_repr",
            )
        ),
    )
