"""A gateway files a user's snapshots under this id, so it must never come out differently."""

import logging
from pathlib import Path

from jupyter_kernel_recovery.server.gateway.introductions import _owner
from jupyter_kernel_recovery.store.disk import Disk


def test_format_1_gives_the_same_owner(monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_USER", "ada")
    owner = _owner(Disk(logging.getLogger()), Path(__file__).with_name("format-1"), "/home/ada")
    assert owner == "effce648ad2e51128d7ce6f983924514"
