"""Kernels on other Pythons than the one that runs the tests."""

import os
import shutil
import subprocess
from pathlib import Path

from .faults import Unavailable
from .installs import uv


def environment_with(version: str, folder: Path, *requirements: str) -> str:
    """Makes a virtual environment on that version of Python, and returns its interpreter."""
    uv("venv", "--no-project", "--python", find_python(version), folder)
    python = str(folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    uv("pip", "install", "--python", python, *requirements)
    return python


def find_python(version: str) -> str:
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = *pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")
    for python in filter(None, found):
        # pyenv's shim for a version that is not selected is on PATH, and fails.
        if subprocess.run([python, "-Sc", ""], capture_output=True).returncode == 0:
            return str(python)
    raise Unavailable(f"there is no Python {version}")
