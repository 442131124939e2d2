"""What works in this installation, for `GET status` and `doctor`."""

from collections.abc import Mapping
from typing import get_args

from .bodies import Feature, FeatureName

FEATURES: tuple[FeatureName, ...] = get_args(FeatureName)


def features(lacking: Mapping[FeatureName, str]) -> tuple[Feature, ...]:
    """All of them. `lacking` has the reason for each that does not work."""
    return tuple(Feature(name, name not in lacking, lacking.get(name)) for name in FEATURES)
