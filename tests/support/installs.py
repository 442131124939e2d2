"""Installs with uv, from wherever this machine's pip would. `dev.py` uses it before any install."""

import ast
import functools
import os
import subprocess
import sys

#: pip's settings, and the variables that mean the same to uv.
_MEANS = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_INDEX",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "constraint": "UV_CONSTRAINT",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}


@functools.cache
def uv_settings(python: str = sys.executable) -> dict[str, str]:
    """As variables, without those that are set already. uv itself reads none of pip's settings."""
    listed = subprocess.check_output([python, "-m", "pip", "config", "list"], text=True)
    pips = dict(line.split("=", 1) for line in listed.splitlines())
    # pip takes the best version on any index, where uv would stop at the first that has one.
    found = {"UV_INDEX_STRATEGY": "unsafe-best-match"}
    for section in ("global", "install", ":env:"):
        for name, variable in _MEANS.items():
            if value := ast.literal_eval(pips.get(f"{section}.{name}", "''")).strip():
                found[variable] = ",".join(value.split()) if name == "find-links" else value
    return {name: value for name, value in found.items() if name not in os.environ}


def uv(*arguments: object, **env: str) -> None:
    command = [sys.executable, "-m", "uv", "--quiet", *map(str, arguments)]
    subprocess.run(command, env={**os.environ, **uv_settings(), **env}, check=True)
