"""IPython settings under which it skips PYTHONSTARTUP, our first way into a kernel."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager

from ...agents.python.inkernel.procfs import read_text
from ...settings.options import KernelRecovery
from .check import Check

#: In Python, in JSON or among arguments. A config file is only searched, since it is a program.
_SKIPS = re.compile(
    r"^(?:(?!TerminalIPythonApp)[^#\n])*?"
    r"(exec_PYTHONSTARTUP(?=\W{1,4}(?:[Ff]alse|0))|(?:code|file|module)_to_run(?=\W{1,8}\w))"
)
_FLAGS = {"-c": "code_to_run", "-m": "module_to_run"}
_CONFIG_FILES = [f"ipython{app}_config.{end}" for app in ("", "_kernel") for end in ("py", "json")]


def checks(settings: KernelRecovery) -> Iterator[Check]:
    for place, setting in (*_in_kernelspecs(), *_in_config_files()):
        yield Check(
            "startup",
            "limited",
            f"{place} sets {setting}, so IPython skips PYTHONSTARTUP. The extension gets in once "
            "the kernel has started, and a crash before that has no traceback",
            "Remove that setting if you can. exec_lines and exec_files run code without that cost.",
        )


def skipping_settings(text: str) -> list[str]:
    found = filter(None, map(_SKIPS.match, text.splitlines()))
    return list(dict.fromkeys(match[1] for match in found))


def _in_kernelspecs() -> Iterator[tuple[str, str]]:
    for name, found in KernelSpecManager().get_all_specs().items():
        argv = list(map(str, found["spec"].get("argv", ())))
        starts = [index for index, word in enumerate(argv) if "ipykernel" in word]
        its_own = argv[starts[-1] + 1 :] if starts else []
        flags = (_FLAGS[word] for word in its_own if word in _FLAGS)
        for setting in (*skipping_settings(" ".join(its_own).replace(" --", "\n")), *flags):
            yield f"the kernelspec {name}", setting


def _in_config_files() -> Iterator[tuple[str, str]]:
    own = Path(os.environ.get("IPYTHONDIR") or "~/.ipython").expanduser() / "profile_default"
    shared = (Path(prefix, "etc", "ipython") for prefix in (sys.prefix, "/usr/local", "/"))
    for file in (
        folder / name for folder in dict.fromkeys((own, *shared)) for name in _CONFIG_FILES
    ):
        for setting in skipping_settings(read_text(file)):
            yield str(file), setting
