"""Other people's tests, fetched as they are needed, with our classes active."""

import os
import re
import subprocess
import sys
import tarfile
import unittest
from pathlib import Path

import jupyter_kernel_test
import jupyter_server
import pytest
from jupyter_core.utils import run_sync
from jupyter_kernel_test.msgspec_v5 import validate_message

from jupyter_kernel_recovery import RecoveringKernelManager
from jupyter_kernel_recovery.cli.client import PATIENCE


@pytest.mark.timeout(900)
def test_jupyter_servers_kernel_and_session_tests(home):
    wanted = f"jupyter_server=={jupyter_server.__version__}"
    fetch = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "--no-deps",
        "--no-binary=jupyter_server",
        "--no-build-isolation",
        wanted,
    ]
    if (fetched := subprocess.run(fetch, capture_output=True, text=True)).returncode:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"jupyter_server's source cannot be fetched: {fetched.stderr[-300:]}")
    with tarfile.open(next(home.glob("*.tar.gz"))) as archive:
        tests = [
            member for member in archive if member.isfile() and member.name.split("/")[1] == "tests"
        ]
        for member in tests:
            file = home.joinpath("source", *member.name.split("/")[1:])
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(archive.extractfile(member).read())
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "with_our_classes",
        "-p",
        "no:schemathesis",
        "-q",
        "-rfE",
        "--timeout=60",
        "--tb=short",
        "--show-capture=no",
    ]

    def run(*which):
        path = os.pathsep.join([str(Path(__file__).parent), os.environ["PYTHONPATH"]])
        env = {**os.environ, "PYTHONPATH": path, "MODES": str(home / "modes")}
        printed = subprocess.run(
            [*command, *which], cwd=home / "source", env=env, capture_output=True, text=True
        ).stdout
        failed = re.findall(r"^(?:FAILED|ERROR) tests/services/([\w/.:]+)", printed, re.MULTILINE)
        return set(failed), printed

    # That one gives stock's own WebSocket class 0.2 s for a kernel to start.
    unexpected, printed = run(
        "tests/services/kernels", "tests/services/sessions", "-k", "not orphaned_kernel_info"
    )
    passed = re.search(r"(\d+) passed", printed)
    assert passed and int(passed[1]) > 50, printed[-20000:]
    if unexpected:
        # Upstream marks some as flaky, and runs them again.
        unexpected, printed = run(*(f"tests/services/{name}" for name in unexpected))
    assert not unexpected, printed[-20000:]
    assert (home / "modes").read_text().count("full") > 20


class Conformance(jupyter_kernel_test.KernelTests):
    __test__ = False
    kernel_name, language_name, file_extension = "python3", "python", ".py"
    code_hello_world = "print('hello, world')"
    code_stderr = "import sys; print('no', file=sys.stderr)"
    completion_samples = ({"text": "zi", "matches": {"zip"}},)
    complete_code_samples, incomplete_code_samples = ("1",), ("def f():",)
    invalid_code_samples = ("import = 7q",)
    code_generate_error = "raise ValueError"
    code_execute_result = ({"code": "1 + 2", "result": "3"},)
    code_display_data = ({"code": "display({'text/html': '<b>'}, raw=True)", "mime": "text/html"},)
    code_inspect_sample = "zip"
    code_clear_output = "from IPython.display import clear_output; clear_output()"

    def flush_channels(self):
        """Upstream's takes a tenth of a second of silence for the end."""
        last = self.kc.kernel_info()
        while self.kc.get_shell_msg(timeout=PATIENCE)["parent_header"]["msg_id"] != last:
            pass
        while True:
            validate_message(message := self.kc.iopub_channel.get_msg())
            state = message["content"].get("execution_state")
            if (message["parent_header"].get("msg_id"), state) == (last, "idle"):
                return


def test_jupyter_kernel_test_on_a_supervised_kernel(home, monkeypatch):
    def start(kernel_name):
        manager = RecoveringKernelManager(kernel_name=kernel_name)
        # In a new home, Jedi would first spend seconds on reading the builtins.
        run_sync(manager.start_kernel)(extra_arguments=["--IPCompleter.use_jedi=False"])
        client = manager.client()
        run_sync(client.wait_for_ready)()
        # It expects jupyter_client's blocking classes.
        manager.shutdown_kernel = run_sync(manager.shutdown_kernel)
        client.get_shell_msg = run_sync(client.get_shell_msg)
        # It gives a kernel a tenth of a second from one message to the next.
        get_msg = run_sync(client.iopub_channel.get_msg)
        client.iopub_channel.get_msg = lambda timeout=None: get_msg(PATIENCE)
        return manager, client

    monkeypatch.setattr(jupyter_kernel_test, "start_new_kernel", start)
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(Conformance).run(result)
    assert result.errors + result.failures == []
    assert result.testsRun - len(result.skipped) >= 8
