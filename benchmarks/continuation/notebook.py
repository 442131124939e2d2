"""A notebook's code, and the cells after which its kernel is killed."""

import hashlib
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import nbformat


@dataclass(frozen=True)
class Notebook:
    name: str
    path: Path
    #: Code cells that are not empty. They are numbered from 1, as their execution counts are.
    cells: tuple[str, ...]

    def kill_points(self, kills: int) -> list[int]:
        """Evenly spread, and never after the last cell."""
        points = {len(self.cells) * n // (kills + 1) for n in range(1, kills + 1)}
        return sorted(points - {0})

    def digest(self) -> str:
        """Of its code and of the data beside it."""
        digest = hashlib.sha256(repr(self.cells).encode())
        for file in sorted(self.path.parent.rglob("*")):
            if file.is_file() and file.suffix != ".ipynb":
                digest.update(file.name.encode() + file.read_bytes())
        return digest.hexdigest()


def find(folder: Path, only: str = "*") -> list[Notebook]:
    notebooks = []
    for path in sorted(folder.rglob("*.ipynb")):
        name = path.relative_to(folder).as_posix()
        if fnmatch(name, only) and ".ipynb_checkpoints" not in path.parts:
            cells = nbformat.read(path, as_version=4).cells
            code = [cell.source for cell in cells if cell.cell_type == "code"]
            notebooks.append(Notebook(name, path, tuple(filter(str.strip, code))))
    return notebooks
