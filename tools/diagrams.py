"""Draws the state diagrams in docs/architecture.md from the tables in `core`.

python -m tools.diagrams
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jupyter_kernel_recovery.core import gate, lifecycle, restore_plan

PAGE = Path(__file__).parents[1] / "docs" / "architecture.md"
TABLES: dict[str, Mapping[Any, Mapping[Any, Any]]] = {
    "lifecycle": lifecycle.TABLE,
    "restore_plan": restore_plan.TABLE,
    "gate": gate.TABLE,
}


def draw(table: Mapping[Any, Mapping[Any, Any]]) -> str:
    """An event that leaves the state as it is gets no arrow."""
    arrows: dict[tuple[str, str], list[str]] = {}
    for state, row in table.items():
        for event, targets in row.items():
            name = event.__name__ if isinstance(event, type) else event.name.lower()
            for target in targets if isinstance(targets, tuple) else (targets,):
                if target is not state:
                    arrows.setdefault((state.name, target.name), []).append(name)
    lines = [f"  {start} --> {end}: {', '.join(names)}" for (start, end), names in arrows.items()]
    return "\n".join(["stateDiagram-v2", f"  [*] --> {next(iter(table)).name}", *lines])


def redrawn(page: str) -> str:
    for name, table in TABLES.items():
        head = f"```mermaid\n%% From core/{name}.py, by python -m tools.diagrams\n"
        start = page.index(head) + len(head)
        page = page[:start] + draw(table) + "\n" + page[page.index("```", start) :]
    return page


if __name__ == "__main__":
    PAGE.write_text(redrawn(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
