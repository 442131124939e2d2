"""Our folders on a volume whose modes Kubernetes widens at each start of a pod."""

import json
import os
import re
import subprocess

import psutil
import pytest
from scenes import alive, saved

from jupyter_kernel_recovery.cli.client import RECOVERY
from jupyter_kernel_recovery.cli.doctor import folders
from jupyter_kernel_recovery.settings.options import KernelRecovery
from jupyter_kernel_recovery.store.disk import make_root
from jupyter_kernel_recovery.store.servers import ProcessRecord
from tests.support.client import eventually
from tests.support.kubelet import apply_fs_group

pytestmark = pytest.mark.usefixtures("linux")


def command_in(words):
    return re.search("run `(.*?)`", words)[1]


def lose_with_a_record(server):
    """Returns the file of its kernel's record."""
    (record,) = eventually(lambda: list(server.home.rglob("servers/*/kernel-*.json")), "a record")
    server.process.kill()
    server.process.wait()
    return record


def test_refused_snapshot_is_kept_and_one_command_that_all_give_mends_it(serve, tmp_path):
    first = serve()
    client = first.api.start_kernel(path="a.ipynb").connect()
    saved(client, "x = __import__('os').urandom(2**20)")
    lose_with_a_record(first)
    apply_fs_group(tmp_path)

    second = serve()
    kernel = second.api.start_kernel(path="a.ipynb")
    (words,) = kernel.until(lambda health: health["offer"], phase="running")["limitations"]
    refused = kernel.restore()
    places = {
        "snapshot_dir": tmp_path / "cache" / "jupyter-kernel-recovery",
        "state_dir": tmp_path / "data" / "kernel-recovery",
    }
    (problem,) = (c for c in folders.checks(KernelRecovery(**places)) if c.status != "ok")
    command = f"chmod -R go-rwx {places['snapshot_dir']}"
    assert [command_in(text) for text in (words, refused["note"], problem.fix)] == [command] * 3
    assert (refused["restored"], second.log.count(command)) == ([], 1)
    assert "fsGroupChangePolicy" in problem.fix

    subprocess.run(command, shell=True, check=True)
    assert (kernel.restore()["restored"], kernel.health()["limitations"]) == (["x"], [])
    assert {check.status for check in folders.checks(KernelRecovery(**places))} == {"ok"}
    incidents = second.api.call("GET", f"{RECOVERY}/incidents")["incidents"]
    assert [incident["cause"] for incident in incidents] == ["server_lost"]
    assert kernel.save()["variables"] == 1
    assert places["state_dir"].stat().st_mode & 0o077 == 0


def test_record_that_others_could_write_has_nothing_killed_or_removed(serve, stack, tmp_path):
    first = serve()
    first.api.start_kernel().until(phase="running")
    record = lose_with_a_record(first)
    bystander = stack.enter_context(psutil.Popen(["sleep", "600"]))
    stack.callback(bystander.kill)
    (folder := tmp_path / "kernel-recovery-other").mkdir()
    planted = {"processes": [vars(ProcessRecord.of(bystander))], "link_folder": str(folder)}
    record.write_text(json.dumps({**json.loads(record.read_text()), **planted}))
    apply_fs_group(tmp_path)
    (incident,) = serve().api.call("GET", f"{RECOVERY}/incidents")["incidents"]
    assert (incident["orphans"]["retired"], alive(bystander.pid), folder.exists()) == ([], 1, 1)


def test_volume_whose_top_is_not_ours_can_be_state_dir(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    apply_fs_group(tmp_path)
    monkeypatch.setattr(os, "chmod", refuse)
    make_root(tmp_path)
