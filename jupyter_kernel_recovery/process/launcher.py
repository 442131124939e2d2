"""Launches a kernel by stock's own steps, with our additions to its environment."""

import os
import uuid
from collections.abc import Callable, Mapping
from subprocess import Popen
from typing import Any

from jupyter_client.provisioning.local_provisioner import LocalProvisioner

from ..agents.python.inkernel.layout import FOLDER_VARIABLE
from ..host import processes
from ..host.capture import Capture, capture
from ..host.probe import Probe
from ..host.processes import Family
from .base import Callbacks, Command, KernelProcess
from .kinds import kind_of
from .managed import Launch, Surroundings, call_provisioner
from .ports import free_ports
from .unstarted import Unstarted

#: Given a kernel's environment, returns what to add to it. It is called only for this host.
Prepare = Callable[[Mapping[str, str]], Mapping[str, str]]


class Launcher:
    def __init__(self, around: Surroundings, arguments: dict[str, Any], ceiling: int | None):
        """`ceiling` is a size at which a setting has something done to the kernel."""
        self._around, self._manager, self._ceiling = around, around.manager, ceiling
        self._first_arguments: dict[str, Any] | None = arguments
        self._last: KernelProcess | None = None

    async def launch(
        self, prepare: Prepare, callbacks: Callbacks, *, new_ports: bool
    ) -> KernelProcess:
        """After a failed start the kernelspec is read again, since the user may have mended it."""
        if self._last and not self._last.was_ready:
            self._manager.read_kernelspec_again()
        self._last = await self._launch(prepare, callbacks, new_ports=new_ports)
        return self._last

    async def _launch(
        self, prepare: Prepare, callbacks: Callbacks, *, new_ports: bool
    ) -> KernelProcess:
        manager = self._manager
        argv, arguments = await manager.pre_start_kernel(**await self._arguments(new_ports))
        command, ours = Command(argv, arguments), dict(arguments)
        captures: dict[str, Capture] = {}
        marker, is_local = uuid.uuid4().hex, isinstance(manager.provisioner, LocalProvisioner)
        if is_local:
            with self._around.errors.contained("preparing a launch"):
                ours["env"] = environment = {**arguments["env"], FOLDER_VARIABLE: marker}
                for stream in ("stderr", "stdout"):
                    if arguments.get(stream) is None and (captured := capture(stream)):
                        captures[stream], ours[stream] = captured, captured.writer
                environment.update(prepare(environment))
                marker = environment[FOLDER_VARIABLE]
        try:
            await manager.launch_process(argv, **ours)
        except BaseException as error:
            for captured in captures.values():
                captured.close()
            if not (is_local and isinstance(error, OSError)):
                raise
            words = f"{error.strerror}: {error.filename}" if error.filename else str(error)
            return Unstarted(command, callbacks, words)
        process = self._follow(command, callbacks, marker, captures)
        try:
            await manager.post_start_kernel(**arguments)
        except BaseException:
            await process.kill(whole_group=True, restart=False)
            await process.close(reap=await process.gone(1))
            raise
        return process

    async def tidy(self, *, restart: bool, in_doubt: bool) -> None:
        await call_provisioner(
            lambda: self._manager.cleanup_resources(restart=restart),
            self._around.errors,
            in_doubt=in_doubt,
        )

    async def _arguments(self, new_ports: bool) -> dict[str, Any]:
        first, self._first_arguments = self._first_arguments, None
        if first is not None:
            return first
        await free_ports(self._manager, always=new_ports)
        arguments = self._manager.launch_arguments
        if arguments.get("cwd"):
            arguments["cwd"] = _nearest_folder(str(arguments["cwd"]))
        return arguments

    def _follow(
        self, command: Command, callbacks: Callbacks, marker: str, captures: dict[str, Capture]
    ) -> KernelProcess:
        for captured in captures.values():
            captured.writer.close()
        # Neither is in the provisioners' contract, but those with a local process have them.
        child = getattr(self._manager.provisioner, "process", None)
        child = child if isinstance(child, Popen) else None
        pid = child.pid if child else getattr(self._manager.provisioner, "pid", None)
        root = processes.find_process(pid) if isinstance(pid, int) and pid > 1 else None
        family = Family(root, (FOLDER_VARIABLE, marker)) if root else None
        if family:
            self._around.table.add(family)
        probe = Probe(family, self._ceiling) if family else None
        launch = Launch(self._around, command, callbacks, child, family, probe, captures)
        return kind_of(launch)(launch, kind_of)


def _nearest_folder(path: str) -> str:
    """The notebook's folder may have been renamed or removed since the first start."""
    while not os.path.isdir(path) and os.path.dirname(path) not in (path, ""):
        path = os.path.dirname(path)
    return path
