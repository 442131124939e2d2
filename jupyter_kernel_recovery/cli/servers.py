"""This user's running servers."""

import os
from pathlib import Path

from jupyter_core.paths import jupyter_runtime_dir
from jupyter_server.serverapp import list_running_servers

from ..agents.python.inkernel.procfs import read_text
from ..core.message import Json
from .client import RECOVERY, Api, HttpError


def running_servers() -> dict[int, Api]:
    """By port."""
    if not Path(jupyter_runtime_dir()).is_dir():
        return {}
    token = os.environ.get("JUPYTERHUB_API_TOKEN", "")
    infos = (info for info in list_running_servers() if not info.get("sock"))
    return {info["port"]: Api(info["url"], info.get("token") or token) for info in infos}


def pids_to_examine() -> list[int]:
    """A server's for each cgroup that has one, since this command may run outside it. Or ours."""
    infos = list_running_servers() if Path(jupyter_runtime_dir()).is_dir() else ()
    pids = {read_text(f"/proc/{info['pid']}/cgroup"): info["pid"] for info in infos}
    return [pid for membership, pid in pids.items() if membership] or [os.getpid()]


def mode_of(api: Api) -> Json:
    """Its mode and the detail. Beyond the extension's own, `absent` and `unreachable`."""
    try:
        return dict(api.call("GET", f"{RECOVERY}/status"))
    except (HttpError, OSError) as error:
        if isinstance(error, HttpError) and error.status == 404:
            return {"mode": "absent", "detail": "the extension is not loaded"}
        return {"mode": "unreachable", "detail": str(error)[:200]}


def is_behind_gateway(mode: Json) -> bool:
    return str(mode["detail"]).startswith("kernels run behind a gateway")
