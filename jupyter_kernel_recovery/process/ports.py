"""A replacement keeps its ports, so that direct clients find it, unless one is taken."""

import socket

from jupyter_client.manager import KernelManager
from jupyter_client.provisioning.local_provisioner import LocalProvisioner

from ..host.system import HOST

_PORTS = ("shell_port", "iopub_port", "stdin_port", "hb_port", "control_port")


async def free_ports(manager: KernelManager, *, always: bool) -> None:
    """Have the next launch choose new ports. A fork of the dead kernel may hold the old ones."""
    provisioner = manager.provisioner
    local = isinstance(provisioner, LocalProvisioner) and manager.transport == "tcp"
    if not always and (not local or all(_is_free(manager.ip, port) for port in manager.ports)):
        return
    manager.cleanup_random_ports()
    if isinstance(provisioner, LocalProvisioner) and provisioner.ports_cached:
        await provisioner.cleanup(restart=False)
        provisioner.ports_cached = False
        manager.cleanup_connection_file()
        for name in _PORTS:
            setattr(manager, name, 0)


def _is_free(ip: str, port: int) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, HOST.reuses_addresses)
            probe.bind((ip, port))
    except OSError:
        return False
    return True
