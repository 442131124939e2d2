"""Real deaths, and the right words for each."""

import json
import os
import signal
import subprocess
import sys
from importlib.util import find_spec

import pytest
from scenes import FOREVER, GREEDY, IPYKERNEL, alive, die, kill, kill_and_recover, native, saved

from jupyter_kernel_recovery.agents.python.inkernel import layout
from tests.support.client import eventually
from tests.support.faults import entering, memory_cgroup, stopped
from tests.support.server import add_kernelspec

MiB = 2**20


def gist(incident):
    return incident["cause"], incident["certainty"], incident["signal"]


@pytest.fixture
def limited(stack, serve):
    """A server with the guard off, whose kernels share 600 MiB."""
    cgroup = stack.enter_context(memory_cgroup(600 * MiB))
    server = serve(settings={"memory_guard": "off"})
    add_kernelspec(server.home, "limited", [*entering(cgroup), *IPYKERNEL])
    return server


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGHUP"])
def test_signal_from_outside_is_killed(kernel, client, name):
    client.run("import os; os.write(2, b'warning: out of memory, std::bad_alloc\\n')")
    kill(kernel, getattr(signal, name))
    incident = kernel.incident()
    assert gist(incident) == ("killed", "confirmed", name)
    assert "memory" not in incident["summary"] + incident["advice"]


def test_real_oom_kill_is_confirmed_and_does_not_colour_the_next_kill(limited):
    kernel = limited.api.start_kernel("limited")
    incident = die(kernel.connect(), GREEDY)
    assert gist(incident) == ("out_of_memory", "confirmed", "SIGKILL")
    memory = incident["memory"]
    assert memory["limit_bytes"] == 600 * MiB
    assert 300 * MiB < memory["used_bytes"] <= 600 * MiB
    assert "of 600 MiB" in incident["summary"]
    assert kill_and_recover(kernel)["cause"] == "killed"


def test_oom_kill_of_a_subprocess_is_no_incident_and_colours_nothing(limited):
    kernel = limited.api.start_kernel("limited")
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {GREEDY!r}]).returncode"
    assert kernel.connect().run(code).text == "-9"
    assert kernel.incidents() == []
    assert gist(kill_and_recover(kernel)) == ("killed", "confirmed", "SIGKILL")


def test_oom_kill_of_a_sibling_colours_nothing(limited):
    greedy, quiet = (limited.api.start_kernel("limited") for _ in range(2))
    pid = quiet.until(phase="running")["pid"]
    assert "ran out of memory" in greedy.connect().run(GREEDY).error
    assert quiet.health()["pid"] == pid
    assert kill_and_recover(quiet)["cause"] == "killed"


def test_sigterm_on_a_machine_with_no_memory_free_is_likely_out_of_memory(serve):
    """As earlyoom does it. Only the machine's reading is staged; filling it is not ours to do."""
    staged = """from jupyter_kernel_recovery.host import probe
real = probe.read_counters
probe.read_counters = lambda path: {**real(path), "MemAvailable": 1000, "SwapFree": 0}"""
    kernel = serve(config=staged).api.start_kernel()
    kernel.until(lambda health: health["memory"])
    kill(kernel, signal.SIGTERM)
    assert gist(kernel.incident()) == ("out_of_memory", "likely", "SIGTERM")


@pytest.mark.skipif(
    "DISPOSABLE_MACHINE" not in os.environ, reason="fills the machine, so only in .ci/cgroup-v2"
)
def test_earlyoom_with_its_default_settings_is_likely_out_of_memory(client, stack):
    stack.callback(stack.enter_context(subprocess.Popen(["earlyoom"])).kill)
    incident = die(client, "a = []\nwhile True: a.append(b'x' * 2**24)")
    assert gist(incident) == ("out_of_memory", "likely", "SIGTERM")


def test_segfault_names_the_function_its_line_and_the_library(client):
    client.run("import ctypes\ndef load():\n    x = 1\n    return ctypes.string_at(0)")
    incident = die(client, "y = 2\nload()")
    assert gist(incident) == ("crashed", "confirmed", "SIGSEGV")
    assert "line 4 of a cell, in load()" in incident["summary"]
    assert "Cell, line 2, in <module>\n    load()\n" in incident["traceback"]
    assert "Cell, line 4, in load\n    return ctypes.string_at(0)\n" in incident["traceback"]
    assert "ipykernel" not in incident["traceback"]
    assert "ctypes was running" in incident["advice"]


def test_abort(client):
    assert gist(die(client, "import os; os.abort()")) == ("crashed", "confirmed", "SIGABRT")


def test_abort_is_still_an_abort_when_the_fault_handler_crashes_too(client):
    """It does by chance if it reads a running thread. Here a thread's file name points nowhere."""
    code = """import ctypes, os, threading
def park():
    parked.set()
    threading.Event().wait()
parked = threading.Event()
threading.Thread(target=park).start()
parked.wait()
words = (ctypes.c_size_t * 32).from_address(id(park.__code__))
words[list(words).index(id(park.__code__.co_filename))] = 4096
os.abort()"""
    incident = die(client, code)
    assert gist(incident) == ("crashed", "confirmed", "SIGABRT")
    assert "SIGSEGV" not in incident["summary"]
    assert "The process was ended by SIGSEGV." in incident["evidence"]
    assert any("SIGABRT came first" in fact for fact in incident["evidence"])


def test_crash_in_a_native_thread_names_the_line_that_started_it(client, folder):
    source = """#include <pthread.h>
void *work(void *nowhere) { *(volatile int *)nowhere = 1; return 0; }
void f() { pthread_t thread; pthread_create(&thread, 0, work, 0); pthread_join(thread, 0); }"""
    # PyDLL keeps the GIL, so no Python thread moves while the fault handler reads it.
    incident = die(client, "x = 1\n" + native(folder, source).replace("CDLL", "PyDLL"))
    assert gist(incident) == ("crashed", "confirmed", "SIGSEGV")
    assert "line 2 of a cell" in incident["summary"]


def test_last_words_of_native_code_survive_an_abort(client, folder):
    source = 'void f() { fputs("OMP: Error #15: Initializing libomp\\n", stderr); abort(); }'
    incident = die(client, native(folder, source))
    assert "OMP: Error #15" in incident["summary"]
    assert incident["stderr_tail"].count("OMP: Error #15") == 1
    assert "Two OpenMP runtimes" in incident["advice"]


def test_last_words_that_end_like_earlier_output_are_kept(client):
    code = """import os, sys
os.write(sys.stderr.fileno(), b"{\\n}\\n")
os.write(2, b"bad state: {\\n}\\n"); os.abort()"""
    assert "{\n}\nbad state: {\n}\n" in die(client, code)["stderr_tail"]


def test_trap_suggests_a_binary_for_another_cpu(client, folder):
    incident = die(client, native(folder, "void f() { __builtin_trap(); }"))
    if incident["signal"] == "SIGTRAP":
        pytest.skip("this processor's trap instruction is a legal one")
    assert gist(incident) == ("crashed", "confirmed", "SIGILL")
    assert "another CPU" in incident["advice"]


def test_native_exit_is_a_quit_with_its_line_and_is_restored(client, folder):
    saved(client, "x = 5")
    incident = die(client, native(folder, 'void f() { puts("STOP: singular matrix"); exit(0); }'))
    assert (incident["cause"], incident["exit_code"]) == ("quit", 0)
    assert "in a cell" in incident["summary"]
    assert "STOP: singular matrix" in incident["summary"]
    assert client.run("x").text == "5"


def test_bad_alloc_gives_advice_about_memory(client, folder):
    source = 'extern "C" void* f() { return new char[1UL << 60]; }'
    incident = die(client, native(folder, source, "c++"))
    assert gist(incident) == ("crashed", "confirmed", "SIGABRT")
    assert any("std::bad_alloc" in fact for fact in incident["evidence"])
    assert "more memory" in incident["advice"]


def test_bus_error_does_not_blame_shm_that_has_room(client):
    code = "import mmap; f = open('m', 'w+b'); f.truncate(8192); m = mmap.mmap(f.fileno(), 0)\n"
    incident = die(client, code + "f.truncate(0); m[0] = 1")
    assert gist(incident) == ("crashed", "confirmed", "SIGBUS")
    assert "/dev/shm" not in incident["advice"]


@pytest.mark.parametrize("code", [1, 128, 137, 160])
def test_exit_code_of_the_interpreter_itself_is_no_signal(client, code):
    incident = die(client, f"import os; os._exit({code})")
    assert (incident["cause"], incident["exit_code"], incident["signal"]) == ("quit", code, None)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("exit()", "ok"),
        ("get_ipython().kernel.do_shutdown(True)", "ok"),
        ("import os; os._exit(0)", "error"),
    ],
)
def test_quitting_gives_a_clean_kernel_and_an_offer(kernel, client, code, status):
    saved(client, "x = 5")
    quitting = client.submit(code)
    incident = kernel.incident()
    assert (incident["cause"], incident["exit_code"]) == ("quit", 0)
    assert "after it quit" in incident["notice"]
    assert client.run("'x' in dir()").text == "False"
    assert [reply["status"] for reply in client.so_far(quitting).replies] == [status]
    assert kernel.health()["offer"]["as_of"] == (2 if status == "ok" else 1)
    assert kernel.restore()["restored"] == ["x"]
    assert client.run("x").text == "5"


def test_ordinary_errors_are_no_incidents(kernel, client):
    assert "SystemExit" in client.run("import sys; sys.exit(3)").error
    assert "MemoryError" in client.run("raise MemoryError").error
    assert (kernel.health()["generation"], kernel.incidents()) == (1, [])


@pytest.mark.parametrize(("slack", "name"), [(5, "SIGXCPU"), (0, "SIGKILL")])
def test_cpu_time_limit(client, slack, name):
    code = "import resource, time; n = int(time.process_time()) + 1\n"
    incident = die(
        client, f"{code}resource.setrlimit(resource.RLIMIT_CPU, (n, n + {slack}))\nwhile 1: pass"
    )
    assert (incident["cause"], incident["signal"]) == ("resource_limit", name)


def test_file_size_limit(client):
    code = """import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, 2**22))
open("big", "wb").write(bytes(2**23))"""
    assert gist(die(client, code)) == ("resource_limit", "confirmed", "SIGXFSZ")


def failed_start(kernel):
    """The incident, after checking that a cell gets the real error and that nothing loops."""
    incident = kernel.incident()
    assert (incident["cause"], incident["recovery"]["state"]) == ("failed_to_start", "stopped")
    assert kernel.health()["generation"] == 1
    assert incident["advice"] in kernel.connect().run("1").error
    assert (kernel.health()["generation"], kernel.health()["phase"]) == (2, "stopped")
    return incident


def test_missing_interpreter(server):
    add_kernelspec(server.home, "gone", ["/no/such/python", *IPYKERNEL[1:]])
    kernel = server.api.start_kernel("gone", "gone.ipynb")
    kernel.incident(1, lambda incident: incident["paths"] == ["gone.ipynb"])
    incident = failed_start(kernel)
    assert "gone" in incident["summary"]
    assert "/no/such/python" in incident["summary"]


def test_python_without_ipykernel(server, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    python = str(tmp_path / "bare" / "bin" / "python")
    add_kernelspec(server.home, "bare", [python, *IPYKERNEL[1:]])
    advice = failed_start(server.api.start_kernel("bare"))["advice"]
    assert f"{python} -m pip install ipykernel" in advice


def test_broken_import(server, tmp_path):
    (tmp_path / "zmq.py").write_text("raise ImportError('libzmq is the wrong one')")
    add_kernelspec(server.home, "broken", IPYKERNEL, env={"PYTHONPATH": str(tmp_path)})
    assert "libzmq is the wrong one" in failed_start(server.api.start_kernel("broken"))["summary"]


def test_file_that_shadows_the_standard_library(server, folder):
    (folder / "types.py").touch()
    # Without `site`, since a .pth file here may import the real module first.
    add_kernelspec(server.home, "plain", [sys.executable, "-S", *IPYKERNEL[1:]])
    kernel = server.api.start_kernel("plain", f"{folder.name}/a.ipynb")
    assert str(folder / "types.py") in failed_start(kernel)["advice"]


def test_harmless_shadows_stay_harmless(server, folder):
    for name in ("random", "email", "mmap", "base64", "cloudpickle"):
        (folder / f"{name}.py").touch()
    # By its path: under -m, ipykernel 6.29.0 itself imports from the notebook's folder.
    launcher = [sys.executable, find_spec("ipykernel_launcher").origin, *IPYKERNEL[3:]]
    add_kernelspec(server.home, "by-path", launcher)
    client = server.api.start_kernel("by-path", f"{folder.name}/a.ipynb").connect()
    saved(client, "x = 1")
    assert client.run("import cloudpickle; cloudpickle.__file__").text == repr(
        str(folder / "cloudpickle.py")
    )


def test_port_taken_during_start_is_retried_and_costs_nothing(serve, tmp_path):
    thief = f"""
import json, os, socket, sys
if not os.path.exists({str(tmp_path / "once")!r}):
    open({str(tmp_path / "once")!r}, "w")
    taken = socket.create_server(("127.0.0.1", json.load(open(sys.argv[-1]))["shell_port"]))
    taken.set_inheritable(True)
os.execv(sys.argv[1], sys.argv[1:])
"""
    server = serve(settings={"restart_limit": 0})
    add_kernelspec(server.home, "unlucky", [sys.executable, "-c", thief, *IPYKERNEL])
    kernel = server.api.start_kernel("unlucky")
    assert kernel.connect().run("1 + 1").text == "2"
    assert (kernel.health()["generation"], kernel.incidents()) == (2, [])


def test_in_kernel_part_leaves_no_trace_and_runs_the_users_startup(server, tmp_path):
    (tmp_path / "start.py").write_text("mine = 7")
    add_kernelspec(
        server.home, "started", IPYKERNEL, env={"PYTHONSTARTUP": str(tmp_path / "start.py")}
    )
    client = server.api.start_kernel("started").connect()
    names = client.run(
        "[n for n in dir() if 'recov' in n or n in ('os', 'sys', '__file__')], len(In), mine"
    )
    assert (names.text, names.replies[0]["execution_count"]) == ("([], 2, 7)", 1)
    assert client.run("import os; os.environ['PYTHONSTARTUP']").text == repr(
        str(tmp_path / "start.py")
    )


def test_kernel_runs_when_the_in_kernel_part_cannot_load(server):
    add_kernelspec(server.home, "unlinked", ["env", "JUPYTER_KERNEL_RECOVERY=/no/such", *IPYKERNEL])
    client = server.api.start_kernel("unlinked").connect()
    answer = client.run("1 + 1")
    assert (answer.text, answer.stream("stderr")) == ("2", "")
    client.begin(FOREVER)
    assert kill_and_recover(client.kernel)["cells"]["running"]


def test_native_output_still_shows_in_cells(client):
    cell = client.submit("import os; os.write(1, b'to one\\n'); os.write(2, b'to two\\n');")
    client.wait(cell, lambda a: (a.stream(), a.stream("stderr")) == ("to one\n", "to two\n"))


def test_native_output_is_only_delayed_by_a_fault_dump_that_the_kernel_survives(client):
    cell = client.submit(
        f"import os; folder = os.environ[{layout.FOLDER_VARIABLE!r}]\n"
        f"with open(folder + '/{layout.FAULT}', 'a') as dump: dump.write('Fatal')\n"
        f"os.write(2, b'still here'); {FOREVER}"
    )
    client.wait(cell, lambda answer: answer.stream("stderr") == "still here")


def test_endless_binary_stderr_is_bounded_text_without_secrets(server):
    add_kernelspec(
        server.home, "secretive", IPYKERNEL, env={"MY_API_KEY": "hunter2hunter2", "PLAIN": "xyzzy"}
    )
    code = """import os, sys, ipykernel
for _ in range(40): os.write(sys.stderr.fileno(), os.urandom(2**17))
text = f"\\x1b[31m<img src=x>\\x1b[0m {os.environ} {ipykernel.get_connection_info()}"
os.write(2, text.encode()); os.abort()"""
    kernel = server.api.start_kernel("secretive")
    kernel.until(phase="running")
    key = json.loads((server.home / "runtime" / f"kernel-{kernel.id}.json").read_text())["key"]
    incident = die(kernel.connect(), code)
    tail = incident["stderr_tail"]
    assert 60_000 < len(tail.encode()) <= 65_536
    assert "<img src=x> environ(" in tail
    assert "\x1b" not in tail
    assert not any(
        secret in json.dumps(incident) for secret in (server.token, key, "hunter2", "xyzzy")
    )


def test_frozen_server_does_not_block_a_kernel_that_writes_to_stderr(serve):
    server = serve()
    kernel = server.api.start_kernel()
    os.mkfifo(server.root / "go")
    kernel.connect().begin(
        "import os; open('work/go').read()\nos.write(2, b'x' * 2**20); open('work/done', 'w')"
    )
    pid = kernel.health()["pid"]
    with stopped(server.process.pid):
        (server.root / "go").write_text("")
        eventually((server.root / "done").exists, "the kernel to finish writing")
    assert alive(pid)
    assert "xxxx" in kill_and_recover(kernel)["stderr_tail"]
