"""What a restore warned of, and whether that accounts for a difference."""

import re
from dataclasses import dataclass
from typing import Any

from .notebook import Notebook
from .reading import inherited_reads, touched


@dataclass(frozen=True)
class Caveat:
    #: The field of the incident's `variables` that it is from.
    kind: str
    subject: str
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.subject}".strip() + (f" ({self.reason})" if self.reason else "")


def caveats(variables: dict[str, Any]) -> list[Caveat]:
    named = {
        "lost": variables["lost"],
        "changed": variables["changed"],
        "settings.lost": (variables.get("settings") or {}).get("lost", ()),
    }
    found = [Caveat(kind, each["name"], each["reason"]) for kind in named for each in named[kind]]
    found += [Caveat("copies", name) for name in variables["copies"]]
    found += [Caveat("later_cells", str(cell)) for cell in variables["later_cells"]]
    return found + ([Caveat("note", "", variables["note"])] if variables["note"] else [])


def covering(
    variables: dict[str, Any], notebook: Notebook, kill_after: int, differing: int
) -> list[Caveat]:
    """The caveats from which a user could have foreseen that this cell would differ."""
    cells = notebook.cells
    read = inherited_reads(cells[:kill_after], cells[kill_after:differing])

    def covers(caveat: Caveat) -> bool:
        match caveat.kind:
            case "settings.lost":
                return True
            case "note":
                return variables["as_of"] is None
            case "later_cells":
                number = int(caveat.subject)
                return bool(read & touched(cells[number - 1 : number]))
        # A part of a variable, such as `scores['log']`, is reached through the variable.
        return re.split(r"\W", caveat.subject)[0] in read

    return list(filter(covers, caveats(variables)))
