"""What Kubernetes does to a volume as it starts a pod that has an `fsGroup`."""

import os
import stat
from pathlib import Path

#: Zero to JupyterHub's.
FS_GROUP = 100


def apply_fs_group(volume: Path) -> None:
    for path in (volume, *volume.rglob("*")):
        if not path.is_symlink():
            if os.geteuid() == 0:
                os.chown(path, -1, FS_GROUP)
            for_folders = stat.S_ISGID | 0o110 if path.is_dir() else 0
            path.chmod(path.stat().st_mode | 0o660 | for_folders)
