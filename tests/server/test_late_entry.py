"""Kernels whose IPython skips PYTHONSTARTUP."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import IPYKERNEL, SEGFAULT, check, die, saved

from jupyter_kernel_recovery.cli.doctor import startup
from tests.support.server import add_kernelspec

SETTINGS = ("exec_PYTHONSTARTUP", "code_to_run", "file_to_run", "module_to_run")


@pytest.mark.parametrize("place", ["arguments", "config file"])
def test_variables_come_back_and_the_users_settings_hold(server, tmp_path, place):
    (tmp_path / "mine.py").write_text("skipped = True")
    env = {"PYTHONSTARTUP": str(tmp_path / "mine.py"), "IPYTHONDIR": str(tmp_path)}
    flags = ["--IPKernelApp.code_to_run=ran = open = 1"] if place == "arguments" else []
    if not flags:
        (tmp_path / "profile_default").mkdir()
        (tmp_path / "profile_default" / "ipython_config.py").write_text(
            "c.InteractiveShellApp.exec_PYTHONSTARTUP = False\n"
            "c.InteractiveShellApp.exec_lines = ['ran = 1']"
        )
    add_kernelspec(server.home, "late", [*IPYKERNEL, *flags], env=env)
    client = server.api.start_kernel("late").connect()
    assert saved(client, "x = ran + 1")["snapshot"]["as_of"] == 1
    assert "from_address" in die(client, SEGFAULT)["traceback"]
    check(
        client,
        "(x, ran, 'skipped' in dir()) == (2, 1, False)",
        f"__import__('os').environ['PYTHONSTARTUP'] == {env['PYTHONSTARTUP']!r}",
        "not [name for name in dir() if 'recovery' in name]",
    )


def test_kernel_that_gets_none_of_our_environment_says_so(server, linux):
    add_kernelspec(server.home, "bare", ["env", "-i", f"IPYTHONDIR={server.home}", *IPYKERNEL])
    health = server.api.start_kernel("bare").until(phase="running")
    assert "did not get the environment" in health["snapshot_detail"]


def test_doctor_finds_each_setting(home):
    add_kernelspec(home, "a", [*IPYKERNEL, "--IPKernelApp.file_to_run", "a.py", "-m", "b"])
    profile = home / os.environ["IPYTHONDIR"] / "profile_default"
    profile.mkdir(parents=True)
    (profile / "ipython_kernel_config.json").write_text('{"IPKernelApp": {"code_to_run": "a"}}')
    (profile / "ipython_config.py").write_text(
        "# c.InteractiveShellApp.code_to_run = 'a'\nc.InteractiveShellApp.file_to_run = ''\n"
        "c.TerminalIPythonApp.file_to_run = 'a'\nc.InteractiveShellApp.exec_PYTHONSTARTUP = False"
    )
    found = [
        check.detail.partition(" sets ")[2].partition(",")[0] for check in startup.checks(None)
    ]
    assert sorted(found) == sorted(SETTINGS)


@given(st.lists(st.text() | st.sampled_from([*SETTINGS, "=", "False", "#", "\n"])).map("".join))
def test_any_text_names_only_those_settings(text):
    assert set(startup.skipping_settings(text)) <= set(SETTINGS)
