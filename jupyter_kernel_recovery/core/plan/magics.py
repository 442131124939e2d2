"""Turns IPython's own syntax into Python that does as much to the names. It is never run."""

import re
from keyword import iskeyword

#: Stand for a magic and a shell command: `_MAGIC_("name", "the rest", names, it, mentions)`.
MAGIC, SHELL = "_MAGIC_", "_SHELL_"

_CELL_MAGIC = re.compile(r"\s*%%(\w+)([^\n]*)\n?(.*)", re.DOTALL)
_RUNS_ITS_BODY = frozenset({"time", "timeit", "capture", "prun", "memit"})
_RUNS_A_PROGRAM = frozenset({"bash", "sh", "script", "sx", "system", "cmd", "writefile", "file"})
_LINE = re.compile(r"([ \t]*(?:[\w.,() ]{1,200}=[ \t]*)?)(?:%([A-Za-z]\w*)|!(?!=))(.*)")
_BARE = re.compile(r"([ \t]*)(pip|conda|cd|ls|pwd|mkdir|rm|cp|mv|cat)[ \t]+([^=(\s].*)")
_HELP = re.compile(r"([ \t]*)(\?{1,2}[\w.*%]+|[\w.*%]+\?{1,2})[ \t]*")
_OPTIONS = re.compile(r"^(\s+-([nrp]\s*\d+|[a-z]+))+")
_EXPANDED = re.compile(r"[${]([^\W\d]\w*)")


def as_python(code: str) -> str:
    if found := _CELL_MAGIC.fullmatch(code):
        name, rest, body = found.groups()
        if name not in _RUNS_ITS_BODY:
            is_program = name in _RUNS_A_PROGRAM
            return _shell(f"%%{name}{rest}") if is_program else _magic(f"%{name}", body)
        target = rest.split()[-1:] if name == "capture" else []
        return "\n".join(
            [as_python(body), *(f"{t} = object()" for t in target if t.isidentifier())]
        )
    return "\n".join(map(_line, code.replace("\\\n", " ").split("\n")))


def _line(line: str) -> str:
    if found := _HELP.fullmatch(line):
        return f"{found[1]}pass"
    if not (found := _LINE.fullmatch(line) or _BARE.fullmatch(line)):
        return line
    start, name, rest = found.groups()
    if name in ("time", "timeit"):
        return start + _OPTIONS.sub("", rest).strip()
    return start + (_magic(name, rest) if name else _shell(f"!{rest}"))


def _magic(name: str, rest: str) -> str:
    return f"{MAGIC}({name!r}, {rest!r}, {_mentioned(rest)})"


def _shell(command: str) -> str:
    return f"{SHELL}({command!r}, {_mentioned(command)})"


def _mentioned(text: str) -> str:
    """`$name` and `{name}` read a variable."""
    return ", ".join(name for name in _EXPANDED.findall(text) if not iskeyword(name))
