"""Each operating system keeps the host's contract, and no other file asks which one this is."""

import os
import re
import socket
from pathlib import Path

import pytest

from jupyter_kernel_recovery import host
from jupyter_kernel_recovery.host import exits
from jupyter_kernel_recovery.host.contract import Host
from jupyter_kernel_recovery.host.system import HOST, HOSTS

ASKS = re.compile(r"sys\.platform|os\.name\b|(has|get)attr\((os|select|signal|socket),")


@pytest.mark.parametrize("kind", HOSTS.values())
def test_every_system_has_every_member(kind):
    assert [name for name in Host.__annotations__ if not hasattr(kind(), name)] == []
    assert kind.exit_watch in exits._BACKENDS


def test_only_the_table_asks_which_system_this_is():
    """What runs inside a kernel, or beside one, cannot import it."""
    files = Path(host.__file__).parents[1].rglob("*.py")
    files = (file for file in files if {"inkernel", "courier"}.isdisjoint(file.parts))
    assert [file.name for file in files if ASKS.search(file.read_text("utf-8"))] == ["system.py"]


def test_lock_is_held_until_its_file_is_closed(tmp_path):
    with open(tmp_path / "lock", "ab") as second:
        with open(tmp_path / "lock", "ab") as first:
            HOST.lock(first)
            with pytest.raises((BlockingIOError, PermissionError)):
                HOST.lock(second)
        HOST.lock(second)


def test_linux_knows_its_boot_and_a_sockets_peer(linux):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert HOST.peer_pid(ours, 1) == os.getpid()
    assert HOST.boot().id and HOST.boot() == HOST.boot()


def test_private_folder_is_closed_to_others(tmp_path, linux):
    tmp_path.chmod(0o755)
    HOST.make_private(tmp_path)
    assert tmp_path.stat().st_mode & 0o777 == 0o700
