"""The first promise: each program gives the same outputs, files and connections as on stock."""

import contextlib
import socket

import nbformat
import pytest
from programs import PROGRAMS
from scenes import OWN_PORTS, alive

from jupyter_kernel_recovery.cli.client import HttpError
from tests.support.client import eventually
from tests.support.server import Server

pytestmark = pytest.mark.whole_kernels

DIE = "import os; os.kill(os.getpid(), 9)"


@pytest.fixture(scope="module")
def stock(tmp_path_factory, template):
    home = tmp_path_factory.mktemp("stock")
    with Server(home, stock=True, config=OWN_PORTS, template=template) as server:
        yield server


def connections(listener):
    """What each sent. They have all ended, and wait in the listener's queue."""
    listener.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            with listener.accept()[0] as peer:
                yield peer.recv(1000)


def observe(server, program, name):
    """Runs it, kills its kernel, and shuts down the next. Also returns the last snapshot."""
    folder, snapshot, outputs = server.root / name, None, []
    folder.mkdir(exist_ok=True)
    kernel = server.api.start_kernel(path=f"{name}/a.ipynb")
    with (
        contextlib.closing(kernel.connect()) as client,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        pid = int(client.run(f"PORT = {listener.getsockname()[1]}; __import__('os').getpid()").text)
        for cell in program.cells:
            for sent in [client.submit(code) for code in cell.split("\f")]:
                answer = client.wait(sent)
                assert answer.status == "ok", answer.error
                outputs.append(answer.text)
            if not server.stock:
                count = answer.replies[0]["execution_count"]
                snapshot = kernel.until(lambda h, n=count: (h["snapshot"] or {}).get("as_of") == n)[
                    "snapshot"
                ]
        client.run("pass")
        streams = [m["content"] for m in client.messages if m["msg_type"] == "stream"]
        outputs += [
            "".join(s["text"] for s in streams if s["name"] == n) for n in ("stdout", "stderr")
        ]
        client.submit(f"{program.dying}\n{DIE}")
        eventually(lambda: not alive(pid), "the death")
        if not server.stock:
            assert kernel.incident()["variables"]["as_of"]
        # Stock fails a shutdown that meets its own restart.
        with contextlib.suppress(*[HttpError] * server.stock):
            kernel.shutdown()
        files = {
            str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")
        }
        return {
            "outputs": outputs,
            "files": files,
            "connections": list(connections(listener)),
        }, snapshot


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_does_what_it_does_on_stock(server, stock, tmp_path, name, linux):
    program = PROGRAMS[name]
    ours, snapshot = observe(server, program, tmp_path.name)
    assert ours == observe(stock, program, tmp_path.name)[0]
    assert sorted(v["name"] for v in snapshot["unprotected"]) == program.unprotected.split()


def test_voila_renders_what_it_does_on_stock_and_ends_at_a_death_with_the_cause(serve):
    config = "c.ServerApp.jpserver_extensions['voila.server_extension'] = True\n"
    notebooks = {
        "fine": [
            "print('out', 6 * 7)",
            "import sys; print('err', 6 * 8, file=sys.stderr)",
            "6 * 987654",
        ],
        "crash": [
            "print('before', 1 + 1)",
            "import ctypes; ctypes.string_at(0)",
            "print('after', 1 + 1)",
        ],
    }
    ours, theirs = (
        serve("--VoilaConfiguration.show_tracebacks=True", config=config),
        serve("--VoilaConfiguration.show_tracebacks=True", stock=True),
    )
    for name, cells in notebooks.items():
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        notebook.metadata.kernelspec = {
            "name": "python3",
            "display_name": "Python",
            "language": "python",
        }
        nbformat.write(notebook, ours.root / f"{name}.ipynb")

    def shown(server):
        page = server.api.text("GET", "voila/render/fine.ipynb")
        return [words in page for words in ("out 42", "err 48", "5925924", "</html>")]

    assert shown(ours) == shown(theirs) == [True] * 4
    page = ours.api.text("GET", "voila/render/crash.ipynb")
    assert ("before 2" in page, "SIGSEGV" in page, "after 2" in page) == (True, True, False)
