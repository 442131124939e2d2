"""Steps that the tests of R share."""

import functools
import re
import subprocess

import pytest
from scenes import need

from tests.support.server import add_kernelspec

IRKERNEL = ["R", "--slave", "-e", "IRkernel::main()", "--args", "{connection_file}"]


@functools.cache
def _missing(packages):
    code = (
        'cat(Filter(function(p) !nzchar(system.file(package = p)), commandArgs(TRUE)), sep = ", ")'
    )
    found = subprocess.run([need("Rscript"), "-e", code, *packages], capture_output=True, text=True)
    return found.stdout


def need_r(*packages):
    if missing := _missing(("IRkernel", *packages)):
        pytest.skip(f"R lacks {missing}")


def r_version():
    """As a manifest has it."""
    said = subprocess.run([need("R"), "--version"], capture_output=True, text=True).stdout
    return "R " + re.search(r"\d+\.\d+", said)[0]


def start_r(server, path, name="r", argv=IRKERNEL, **fields):
    """Returns a client of a new kernel."""
    need_r()
    add_kernelspec(server.home, name, argv, language="R", **fields)
    return server.api.start_kernel(name, path).connect()


def run(client, code, cell_id=None):
    answer = client.run(code, cell_id)
    assert answer.status == "ok", (answer.error, code)
    return answer


def holds(client, *claims):
    """In one cell, since each costs IRkernel some time."""
    run(client, "\n".join(f"stopifnot({claim})" for claim in claims))


def reasons(entries):
    return {entry["name"]: entry["reason"] for entry in entries}
