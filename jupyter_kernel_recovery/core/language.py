"""The languages that we know more of than Jupyter's protocol tells."""

from enum import Enum, auto


class Language(Enum):
    PYTHON = auto()
    R = auto()
    OTHER = auto()


def language_of(name: str) -> Language:
    """By a kernelspec's `language`."""
    if name.lower().startswith("python"):
        return Language.PYTHON
    return Language.R if name.lower() == "r" else Language.OTHER
