"""Installs with uv, from wherever this machine's pip would. `dev.py` uses it before any install."""

import ast
import functools
import os
import re
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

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


def install_beside(prefix: Path, *packages: str) -> dict[str, str]:
    """For extensions that would change every other test's server. Returns what turns them on."""
    prefix.mkdir(parents=True, exist_ok=True)
    wanted, pins, resolved = (prefix / name for name in ("wanted.txt", "pins.txt", "resolved.txt"))
    have = {re.sub(r"[-_.]+", "-", d.name).lower(): d.version for d in distributions()}
    wanted.write_text("\n".join(packages))
    pins.write_text("".join(f"{name}=={version}\n" for name, version in have.items()))
    plain = ["--python", sys.executable, "--no-header", "--no-annotate"]
    uv("pip", "compile", wanted, "--constraint", pins, "--output-file", resolved, *plain)
    new = [line for line in resolved.read_text().split() if line.partition("==")[0] not in have]
    uv("pip", "install", "--python", sys.executable, "--no-deps", "--prefix", prefix, *new)
    places = {
        "PYTHONPATH": "lib/*/site-packages",
        "JUPYTER_PATH": "share/jupyter",
        "JUPYTER_CONFIG_PATH": "etc/jupyter",
    }
    env = {name: str(next(prefix.glob(place))) for name, place in places.items()}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env["PYTHONPATH"], os.getenv("PYTHONPATH")]))
    return env
