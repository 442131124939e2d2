"""Kernels in other languages, behind wrappers, and from other provisioners."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from scenes import (
    FOREVER,
    IPYKERNEL,
    add_language,
    add_wrapper,
    alive,
    kill,
    kill_and_recover,
    saved,
)

from tests.support.client import eventually
from tests.support.server import add_kernelspec
from tests.support.timeouts import shortened

#: A cell that runs for ever, one that appends a line to `ran`, and the name in the notice.
LANGUAGES = {
    "R": ("Sys.sleep(1000)", 'cat("x\\n", file="ran", append=TRUE)', "R"),
    "typescript": (
        "await new Promise(r => setTimeout(r, 1e6))",
        'Deno.writeTextFileSync("ran", "x\\n", {append: true})',
        "TypeScript",
    ),
    "bash": ("sleep 1000", "echo x >> ran", "Bash"),
}


@pytest.mark.parametrize("language", LANGUAGES)
def test_death_is_noticed_explained_and_repaired(server, folder, language):
    forever, append, title = LANGUAGES[language]
    kernel = server.api.start_kernel(add_language(server.home, language), f"{folder.name}/a.ipynb")
    client = kernel.connect()
    running, queued = (client.submit(code, stop_on_error=False) for code in (forever, append))
    client.wait(running, lambda answer: answer.of("status"))
    incident = kill_and_recover(kernel)
    assert (incident["cause"], incident["signal"]) == ("killed", "SIGKILL")
    assert "KernelDied" in client.wait(running).error
    assert [cell["msg_id"] for cell in incident["cells"]["handed_over"]] == [queued]
    assert f"A new {title} kernel" in client.wait(queued).stream("stderr")
    assert (folder / "ran").read_text() == "x\n"


def test_relay_applies_stop_on_error_for_a_kernel_without_proof(server, folder):
    kernel = server.api.start_kernel(add_language(server.home, "R"), f"{folder.name}/a.ipynb")
    client = kernel.connect()
    cells = [client.submit(code) for code in ("Sys.sleep(0.3); stop('no')", LANGUAGES["R"][1])]
    assert [client.wait(cell).status for cell in cells] == ["error", "aborted"]
    assert not (folder / "ran").exists()


def test_without_proof_a_cell_that_was_sent_may_have_run(server):
    kernel = server.api.start_kernel(add_language(server.home, "R"))
    client = kernel.connect()
    pid = kill(kernel, signal.SIGSTOP)
    sent, held = client.submit("1"), client.submit("2")
    kernel.until(verdict="unverifiable")
    os.kill(pid, signal.SIGKILL)
    assert "may have run" in client.wait(sent).error
    assert client.wait(held).status == "aborted"
    cells = kernel.incident()["cells"]
    assert [c["msg_id"] for c in cells["may_have_run"] + cells["not_run"]] == [sent, held]


def test_inner_kill_behind_a_shell_is_killed_though_the_code_is_137(server):
    kernel = server.api.start_kernel(add_wrapper(server.home))
    client = kernel.connect()
    saved(client, "import os; x = 1")
    assert str(kernel.health()["pid"]) == client.run("os.getpid()").text
    incident = kill_and_recover(kernel)
    assert (incident["cause"], incident["signal"], incident["exit_code"]) == (
        "killed",
        "SIGKILL",
        137,
    )
    assert client.run("x").text == "1"


def test_inner_death_counts_while_the_wrapper_lives_on(server):
    kernel = server.api.start_kernel(add_wrapper(server.home, "sleep 1000"))
    wrapper = psutil.Process(kernel.until(phase="running")["pid"]).ppid()
    assert kill_and_recover(kernel)["recovery"]["state"] == "recovered"
    assert not alive(wrapper)


def test_death_of_the_wrapper_leaves_no_interpreter(server):
    kernel = server.api.start_kernel(add_wrapper(server.home))
    client = kernel.connect()
    running = client.begin(FOREVER)
    inner = kernel.health()["pid"]
    os.kill(psutil.Process(inner).ppid(), signal.SIGKILL)
    assert "launcher was killed" in client.wait(running).error
    kernel.until(generation=2)
    assert not alive(inner)
    assert len(kernel.incidents()) == 1


def test_cells_are_reported_truly_when_only_the_wrapper_dies(server, folder):
    kernel = server.api.start_kernel(add_wrapper(server.home), f"{folder.name}/a.ipynb")
    client = kernel.connect()
    cells = [client.submit(f"print({n}, file=open('ran', 'a'), flush=True)") for n in range(200)]
    client.wait(cells[5])
    os.kill(psutil.Process(kernel.health()["pid"]).ppid(), signal.SIGKILL)
    kernel.incident()
    client.run("1")
    ran = list(map(int, (folder / "ran").read_text().split()))
    assert ran == sorted(set(ran))
    assert all(len(client.so_far(cell).replies) == 1 for cell in cells)
    assert not [n for n in ran if client.so_far(cells[n]).status == "aborted"]


@pytest.fixture
def provisioned(serve, tmp_path):
    """Starts a kernel through one of the classes in provisioners.py."""
    info = tmp_path / "site" / "scenes-0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: scenes\nVersion: 0\n")
    entries = "".join(f"{name} = provisioners:{name}\n" for name in ("Moody", "Opaque"))
    (info / "entry_points.txt").write_text(f"[jupyter_client.kernel_provisioners]\n{entries}")
    path = os.pathsep.join(
        [str(info.parent), str(Path(__file__).parents[1]), os.environ["PYTHONPATH"]]
    )
    env = {"PYTHONPATH": path, "MOOD": str(tmp_path / "mood")}
    server = serve(env=env, config=shortened("provisioner's answer"))

    def start(name):
        metadata = {"kernel_provisioner": {"provisioner_name": name}}
        add_kernelspec(server.home, "provisioned", IPYKERNEL, metadata=metadata)
        return server.api.start_kernel("provisioned")

    return start


def test_provisioner_with_no_local_process_is_polled(provisioned):
    kernel = provisioned("Opaque")
    client = kernel.connect()
    assert kernel.health()["pid"] is None
    assert "KernelDied" in client.run("import os; os._exit(3)").error
    incident = kernel.incident()
    assert (incident["cause"], incident["exit_code"], incident["signal"]) == ("unknown", None, None)
    assert client.run("1 + 1").text == "2"


@pytest.mark.parametrize("mood", ["raises", "hangs"])
def test_provisioner_that_cannot_tell_is_unverifiable(provisioned, tmp_path, mood):
    kernel = provisioned("Moody")
    pid = kernel.until(phase="running")["pid"]
    (tmp_path / "mood").write_text(mood)
    assert "provisioner" in kernel.until(verdict="unverifiable")["detail"]
    (tmp_path / "mood").unlink()
    assert kernel.until(verdict="live")["pid"] == pid
    assert kernel.incidents() == []


def test_end_of_ssh_says_nothing_about_the_remote_kernel(serve, sshd):
    server = serve()
    add_kernelspec(
        server.home, "remote", [*sshd.ssh, "env", f"IPYTHONDIR={server.home}/i", *IPYKERNEL]
    )
    kernel = server.api.start_kernel("remote")
    client = kernel.connect()
    remote = psutil.Process(int(client.run("import os; os.getpid()").text))
    try:
        for process in sshd.connections():
            process.kill()
        health = kernel.until(verdict="unverifiable")
        assert "lost its connection" in health["detail"]
        assert (health["generation"], kernel.incidents()) == (1, [])
        assert client.run("os.getpid()").text == str(remote.pid)

        kernel.action("restart")
        answer = client.run("import os; os.getpid()")
        assert answer.text != str(remote.pid)
        assert "may still be running" in answer.stream("stderr")
        assert "KernelDied" in client.run("os._exit(7)").error
        assert kernel.incident()["exit_code"] == 7
    finally:
        if alive(remote.pid):
            remote.kill()
        eventually(lambda: not alive(remote.pid), "the remote kernel to go")


def test_ipc_transport(serve):
    if sys.platform == "win32":
        pytest.skip("there is no ipc transport")
    kernel = serve("--KernelManager.transport=ipc", "--KernelManager.ip=k").api.start_kernel()
    assert kill_and_recover(kernel)["cause"] == "killed"
    assert kernel.connect().run("1 + 1").text == "2"
