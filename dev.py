"""Sets up .venv and runs something in it. Needs only Python.

python3 dev.py lab      JupyterLab with the extension and the tour notebook
python3 dev.py test     the linters, the type checks and every test; or `test ARGS` for pytest;
                        or `test --quick`, with only a few of the tests that need a server
python3 dev.py setup    only installs what `test` needs; or `setup PACKAGE ...` for more
python3 dev.py oldest   the tests, on the oldest versions allowed; start this one with Python 3.10
python3 dev.py bench    every benchmark beside its peer; or `bench NAME ...`
python3 dev.py soak     random faults, checked from outside; see `soak --help`
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / (".venv-oldest" if sys.argv[1:2] == ["oldest"] else ".venv")
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
LAB = ROOT / "labextension"
PATH = f"{BIN}{os.pathsep}{os.environ['PATH']}"
#: A test spends about half of its time waiting for something.
IN_PARALLEL = ["-n", min(6, 2 * (os.cpu_count() or 1)), "--dist=worksteal"]
CHECKS = [
    ("ruff check", ROOT),
    ("ruff format --check", ROOT),
    ("mypy", ROOT),
    ("mypy --platform win32 --cache-dir .mypy_cache/win32", ROOT),
    ("mypy --platform darwin --cache-dir .mypy_cache/darwin", ROOT),
    ("lint-imports", ROOT),
    ("npm run --silent lint", LAB),
    ("npm run --silent test", LAB),
]


def run(program: str, *arguments: object, cwd: Path = ROOT, check: bool = True) -> bool:
    command = [shutil.which(program, path=PATH) or program, *map(str, arguments)]
    print("+", program, *arguments, flush=True)
    code = subprocess.call(command, cwd=cwd, env={**os.environ, "PATH": PATH})
    if code and check:
        sys.exit(code)
    return code == 0


def install(extra: str, *options: str, always: bool = False) -> None:
    """Does nothing unless the packaging or the Lab extension has changed since last time."""
    from tests.support.installs import uv_settings

    sources = [ROOT / "pyproject.toml", LAB / "package-lock.json"]
    sources += [file for part in ("src", "style", "schema") for file in (LAB / part).rglob("*.*")]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(sources))).hexdigest()
    stamp = VENV / f"installed-{extra}"
    if stamp.exists() and stamp.read_text() == digest and not always:
        return
    if not shutil.which("pip", path=BIN):
        venv.create(VENV, with_pip=True)
    if not shutil.which("uv", path=BIN):
        run("python", "-m", "pip", "install", "--quiet", "uv")
    shutil.rmtree(ROOT / "jupyter_kernel_recovery" / "labextension", ignore_errors=True)
    python = shutil.which("python", path=BIN)
    os.environ.update(uv_settings(python))
    # uv builds the Lab extension while it fetches the rest, and leaves compiling to each import.
    ours = ["--reinstall-package=jupyter-kernel-recovery", "--editable", f".[{extra}]"]
    run("uv", "pip", "install", "--quiet", "--python", python, *ours, *options)
    stamp.write_text(digest)


def install_browser() -> None:
    if any(map(shutil.which, ("chromium-headless-shell", "chromium", "chromium-browser"))):
        return
    if run("playwright", "install", "chromium", check=False):
        return
    if not shutil.which("apt-get"):
        sys.exit("No browser could be fetched. Install Chromium, and run this again.")
    as_root = ["sudo"] * (os.geteuid() != 0)
    run(*as_root, "apt-get", "update", "-qq")
    run(*as_root, "apt-get", "install", "-y", "-qq", "--no-install-recommends", "chromium")


def failed_checks() -> list[str]:
    """What each failed check printed."""
    failures = []
    for check, folder in CHECKS:
        program, *arguments = check.split()
        done = subprocess.run(
            [shutil.which(program, path=PATH) or program, *arguments],
            cwd=folder,
            env={**os.environ, "PATH": PATH},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            failures.append(f"+ {check}\n{done.stdout}{done.stderr}")
    return failures


def lab(arguments: list[str]) -> None:
    install("demo")
    as_root = ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    # A copy, so that running the tour leaves the checkout as it was.
    folder = VENV / "tour"
    folder.mkdir(exist_ok=True)
    shutil.copy(ROOT / "binder" / "tour.ipynb", folder)
    limit = "--KernelRecovery.memory_limit=1G"
    # A file among the arguments would be opened, but left out of the link that is printed.
    tour = "--LabApp.default_url=/lab/tree/tour.ipynb"
    run("jupyter", "lab", tour, limit, *as_root, *arguments, cwd=folder)


def setup(arguments: list[str]) -> None:
    install("test", *arguments, always=bool(arguments))


def collect() -> bool:
    """As macOS would. It also spares every worker compiling the same modules at the same time."""
    pytest = "tests.support.like_macos" if sys.platform == "linux" else "pytest"
    return run("python", "-m", pytest, "--collect-only", "-qqq", check=False)


def test(arguments: list[str]) -> None:
    install("test")
    if "--quick" not in arguments:
        install_browser()
    if arguments not in ([], ["--quick"]):
        run("pytest", *arguments)
        return
    with ThreadPoolExecutor() as beside:
        checking = beside.submit(failed_checks)
        collected = bool(arguments) or collect()
        passed = run("pytest", *IN_PARALLEL, *arguments, check=False) and collected
    print("\n".join(checking.result()) or "The linters and the type checks passed.")
    sys.exit(bool(checking.result()) or not passed)


def oldest(arguments: list[str]) -> None:
    install("test", "--constraint=.ci/oldest.txt")
    install_browser()
    run("pytest", *(arguments or IN_PARALLEL))


def bench(arguments: list[str]) -> None:
    install("test")
    install_browser()
    # No figure is to include a first import. Some packages ship files that do not compile.
    run("python", "-Wignore", "-m", "compileall", "-qq", "-j0", VENV / "lib", check=False)
    run("python", "-m", "benchmarks", *arguments)


def soak(arguments: list[str]) -> None:
    install("test")
    run("python", "-m", "benchmarks.soak", *arguments)


if __name__ == "__main__":
    commands = {command.__name__: command for command in (lab, test, setup, oldest, bench, soak)}
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("Python 3.10 or later is needed.")
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    # Hundreds of kernels start, and each would compile IPython again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    try:
        commands[sys.argv[1]](sys.argv[2:])
    except KeyboardInterrupt:
        sys.exit(130)
