"""Settings as people type them."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from traitlets.config import Application, Config

from jupyter_kernel_recovery.core.sizes import MiB, likely_size, parse_size
from jupyter_kernel_recovery.settings.options import KernelRecovery


@pytest.mark.filterwarnings("ignore:Config option")
@pytest.mark.parametrize(
    ("section", "name", "value", "words"),
    [
        ("KernelRecovery", "memory_limit", 4096, "Did you mean memory_limit=4096M?"),
        ("KernelRecovery", "memory_limit", "1.5", "Did you mean memory_limit=1.5G?"),
        ("KernelRecovery", "recycle_above", "4 MB", "Did you mean recycle_above=4G?"),
        ("KernelRecovery", "snapshot_quota", "2", "Did you mean snapshot_quota=2G?"),
        ("KernelRecovery", "mem_limit", "4G", "Did you mean KernelRecovery.memory_limit?"),
        ("KernelRecovery", "limit_memory", "4G", "Did you mean KernelRecovery.memory_limit?"),
        ("KernelRecovery", "zzz", "4G", "The settings are: auto_restart"),
        ("KernelRecover", "memory_limit", "4G", "Did you mean KernelRecovery.memory_limit?"),
        ("KernelRecoveryExtension", "snapshots", False, "Did you mean KernelRecovery.snapshots?"),
        ("KernelRecovery", "state_dir", "$NOT_SET/a", "no such variable is set"),
        ("KernelRecovery", "state_dir", "~nobody-here/a", "an unknown user"),
        ("KernelRecovery", "memory_limit", "512M", None),
        ("KernelRestarter", "restart_limit", 3, None),
    ],
)
def test_doubtful_setting_gets_one_warning(section, name, value, words):
    warnings = KernelRecovery(config=Config({section: {name: value}})).warnings
    assert [words in warning for warning in warnings] == [True] * bool(words)


@given(st.integers(1, 16 * MiB - 1))
def test_likely_size_is_the_same_number_and_is_of_use(number):
    meant = likely_size(number)
    assert (meant[:-1], parse_size(meant) >= 200 * MiB) == (str(number), True)


@pytest.mark.parametrize("typed", ["$HOME/snap", "${HOME}/snap", "~/snap"])
def test_home_is_expanded(monkeypatch, tmp_path, typed):
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = KernelRecovery(snapshot_dir=typed, state_dir=typed)
    assert {settings.snapshot_dir, settings.state_dir} == {str(tmp_path / "snap")}


def test_section_in_lower_case_is_noticed(tmp_path):
    (tmp_path / "config.py").write_text("c.kernel_recovery.snapshots = False")
    app = Application()
    app.load_config_file("config", str(tmp_path))
    (warning,) = KernelRecovery(parent=app).warnings
    assert "Did you mean KernelRecovery.snapshots?" in warning


def test_warnings_reach_the_log_and_doctor(serve):
    server = serve(settings={"memory_limit": 4096, "snapshot_qouta": "2G"})
    command = [sys.executable, "-c", "from jupyter_kernel_recovery.cli.main import main; main()"]
    report = json.loads(
        subprocess.check_output([*command, "doctor", "--json"], env=server.environment)
    )
    details = [check["detail"] for check in report["checks"] if check["name"] == "settings"]
    assert ["snapshot_quota?" in details[0], "=4096M?" in details[1]] == [True, True]
    assert [server.log.count(detail) for detail in details] == [1, 1]
