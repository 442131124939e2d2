"""Installing it is all the set-up there is, from a wheel, from the sdist and from git."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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


@pytest.mark.timeout(900)
def test_installs_outside_the_checkout(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    python = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin") / "python"
    # Without our own Node, as on a fresh machine.
    path = [p for p in os.environ["PATH"].split(os.pathsep) if not p.startswith(sys.prefix)]
    env = {**scratch_environment(tmp_path), "PATH": os.pathsep.join(path)}
    del env["XDG_CACHE_HOME"], env["PYTHONPATH"]

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    shutil.copytree(ROOT / "tests" / "support", tmp_path / "tests" / "support")
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)
    run(sys.executable, "-m", "venv", tmp_path / "env")
    (wheel,), (sdist,) = (tmp_path / "dist").glob("*.whl"), (tmp_path / "dist").glob("*.tar.gz")
    for name, source in {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}.items():
        run(python, "-m", "pip", "install", "--quiet", "--no-compile", source, "ipykernel")
        printed = run(python, "-c", PROBE, name)
        assert ("SIGABRT" in printed, printed.split()[-1]) == (True, "42")
        run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "jupyter-kernel-recovery")
