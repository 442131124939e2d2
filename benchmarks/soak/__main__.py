"""Runs the soak. Exits with 1 if a promise was broken or a server leaked."""

import argparse
import contextlib
import itertools
import random
import re
import shutil
import subprocess
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from jupyter_kernel_recovery.core.sizes import MiB
from tests.support.faults import Unavailable, memory_cgroup
from tests.support.server import Server

from ..figures import scratch
from . import faults
from .languages import PYTHON, R
from .subject import Broken, Subject

#: What a server may hold beyond its warm-up. It keeps up to 500 incidents in memory, and the readings
#: of 2,048 cells in each language.
SLACK = {"descriptors": 0, "threads": 0, "children": 0, "MiB": 35}
#: Kernels are of these kinds in turn. Each snapshot method has a server, and R always forks.
KINDS = [("fork", PYTHON), ("inline", PYTHON), ("fork", R), ("fork", PYTHON), ("inline", PYTHON)]
#: For the server, so that the end of each thread's name can be read from outside.
NAMED_THREADS = """
import pathlib, threading
def run(self, run=threading.Thread.run):
    pathlib.Path("/proc/thread-self/comm").write_text(self.name[-15:])
    run(self)
threading.Thread.run = run
"""

parser = argparse.ArgumentParser("dev.py soak", description=__doc__)
parser.add_argument("--faults", type=int, default=1000)
parser.add_argument("--kernels", type=int, default=10)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--patience", type=float, default=60, help="seconds to wait for an answer")
parser.add_argument("--stock", action="store_true", help="with the extension off, which must fail")
parser.add_argument("--spare-the-disk", action="store_true", help="never fill it")
options = parser.parse_args()
done, broken = Counter[str](), list[str]()


def torment(subject: Subject, menu: list[faults.Fault], count: int, phase: str) -> None:
    chance = random.Random(f"{options.seed} {subject.name} {phase}")
    for fault in chance.choices(menu, k=count):
        if broken:
            return
        try:
            fault(subject, random.Random(chance.random()))
            subject.settle()
            subject.check()
        except Exception as error:
            words = str(error) if isinstance(error, Broken) else traceback.format_exc()
            broken.append(f"{subject.name}, after {fault.__name__}: {words}")
        done[fault.__name__] += phase == "soak"


def has_r() -> bool:
    look = ["Rscript", "-e", 'quit(status = !nzchar(system.file(package = "IRkernel")))']
    return bool(shutil.which("Rscript")) and subprocess.call(look) == 0


def threads(pid: int) -> int:
    """Less one in each place of a pool, such as `look_3`: a pool fills those as work overlaps."""
    names = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            names.append((task / "comm").read_text())
    return len(names) - len({name for name in names if re.search(r"_\d+$", name)})


def holdings(server: Server) -> dict[str, int]:
    """The least over a few seconds, since a snapshot or a request may be under way."""
    process, readings = psutil.Process(server.process.pid), []
    for _ in range(30):
        time.sleep(0.1)
        counts = process.num_fds(), threads(process.pid), len(process.children())
        readings.append((*counts, process.memory_info().rss // MiB))
    return dict(zip(SLACK, map(min, zip(*readings, strict=True)), strict=True))


with contextlib.ExitStack() as stack:
    home, menu = stack.enter_context(scratch()), faults.ANYWHERE * 3
    disk = faults.Disk(home / "disk")
    if not stack.enter_context(disk.mounted()):
        print("No full disk: a file system cannot be mounted here.")
    elif not options.spare_the_disk:
        # Less often than the rest, since it takes every kernel's snapshots away meanwhile.
        menu.append(disk.fill)
    try:
        cgroups = [stack.enter_context(memory_cgroup(300 * MiB)) for _ in range(options.kernels)]
        menu += [faults.run_out_of_memory] * 3
    except Unavailable as why:
        cgroups = [None] * options.kernels
        print(f"No real OOM: {why}.")
    if not has_r():
        print("No R: IRkernel is not installed.")
        KINDS.remove(("fork", R))
    kinds = list(itertools.islice(itertools.cycle(KINDS), options.kernels))
    # They share their folders, as two servers of one user do.
    folders = [
        f"--KernelRecovery.{name}_dir={disk.folder / name}" for name in ("state", "snapshot")
    ]
    servers = {
        method: stack.enter_context(
            Server(
                home,
                *folders,
                f"--KernelRecovery.snapshot_method={method}",
                stock=options.stock,
                config=NAMED_THREADS,
            )
        )
        for method in dict(kinds)
    }
    subjects = [
        Subject(servers[method], f"k{n}", language, cgroup, options.patience)
        for n, ((method, language), cgroup) in enumerate(zip(kinds, cgroups, strict=True))
    ]

    def run(total: int, phase: str) -> dict[str, dict[str, int]]:
        with ThreadPoolExecutor(len(subjects)) as pool:
            for n, subject in enumerate(subjects):
                pool.submit(torment, subject, menu, len(range(n, total, len(subjects))), phase)
        with ThreadPoolExecutor() as pool:
            return dict(zip(servers, pool.map(holdings, servers.values()), strict=True))

    warm, after = run(3 * options.kernels, "warm-up"), run(options.faults, "soak")
    was_cut_short = bool(broken)
    for method, server in servers.items():
        leaked = [n for n in SLACK if after[method][n] > warm[method][n] + SLACK[n]]
        broken += [f"the {method} server leaked {name}" for name in leaked if not was_cut_short]
        if "failed while" in server.log:
            broken.append(server.log[server.log.index("failed while") :][:3000])
        broken += [f"pid {process.pid} outlived the server" for process in server.stop()]

print(f"{done.total()} faults: {dict(done)}\nafter warm-up: {warm}\nat the end:    {after}")
for kind in dict.fromkeys(kinds):
    alike = (subject for subject, its in zip(subjects, kinds, strict=True) if its == kind)
    fresh = [is_fresh for subject in alike for is_fresh in subject.was_fresh.values()]
    print(
        f"{kind[1].name}, {kind[0]}: the last finished cell was back after {sum(fresh)} of {len(fresh)} ends."
    )
print("\n".join(f"BROKEN: {words}" for words in broken) or "No promise was broken.")
sys.exit(bool(broken))
