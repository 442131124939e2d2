"""Installing it is all the set-up there is, from a wheel, from the sdist and from git."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.installs import uv
from tests.support.server import scratch_environment

ROOT = Path(__file__).parents[1]
PROBE = """
import pathlib, sys, jupyter_kernel_recovery as package
from tests.support.server import Server
assert package.__file__.startswith(sys.prefix)
assert list(pathlib.Path(sys.prefix).glob("share/jupyter/labextensions/jupyter-kernel-recovery/static/remoteEntry*"))
with Server(pathlib.Path.cwd() / sys.argv[1]) as server:
    client = server.api.start_kernel().connect()
    client.run("import time; time.sleep(1); x = 41")
    print(client.run("import os; os.abort()").error, client.run("x + 1").text)
"""


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@pytest.mark.timeout(900)
def test_installs_outside_the_checkout(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    python = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin") / "python"
    # Without our own Node, as on a fresh machine.
    path = os.pathsep.join(
        p for p in os.environ["PATH"].split(os.pathsep) if not p.startswith(sys.prefix)
    )
    env = {**scratch_environment(tmp_path), "PATH": path}
    env["PYTHONPATH"] = str(ROOT / "tests" / "hidden")

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def check_and_uninstall(name):
        printed = run(python, "-c", PROBE, name)
        assert ("SIGABRT" in printed, printed.split()[-1]) == (True, "42")
        uv("pip", "uninstall", "--python", python, "jupyter-kernel-recovery")

    shutil.copytree(ROOT / "tests" / "support", tmp_path / "tests" / "support")
    uv("build", "--out-dir", tmp_path / "dist", ROOT, PATH=path)
    (wheel,), (sdist,) = (tmp_path / "dist").glob("*.whl"), (tmp_path / "dist").glob("*.tar.gz")
    uv("venv", "--no-project", "--python", sys.executable, tmp_path / "env")
    uv("pip", "install", "--python", python, sdist, "ipykernel", PATH=path)
    check_and_uninstall("sdist")

    run(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", wheel)
    check_and_uninstall("wheel")

    # Only what is committed, so the install has to build the Lab extension. npm's packages are
    # lent to it: the install of this checkout has fetched them in just the same way.
    run("git", "clone", "--quiet", ROOT, "clone")
    lent = Path("labextension", "node_modules")
    caches = shutil.ignore_patterns(".cache", ".package-lock.json")
    shutil.copytree(ROOT / lent, tmp_path / "clone" / lent, True, caches, link_or_copy)
    uv("pip", "install", "--python", python, tmp_path / "clone", PATH=path)
    check_and_uninstall("git")
