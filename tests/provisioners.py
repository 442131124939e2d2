"""Provisioners of the kinds that operators install, around real processes."""

import asyncio
import os
from pathlib import Path

from jupyter_client.launcher import launch_kernel
from jupyter_client.provisioning import KernelProvisionerBase, LocalProvisioner


class Moody(LocalProvisioner):
    """Its poll() does what the file named by $MOOD says."""

    async def poll(self):
        mood = Path(os.environ["MOOD"])
        if mood.exists() and mood.read_text() == "raises":
            raise ConnectionError("the cluster is away")
        while mood.exists():
            await asyncio.sleep(0.05)
        return await super().poll()


class Opaque(KernelProvisionerBase):
    """Shows no process and, like those for clusters, has -1 for any exit."""

    hidden = None

    @property
    def has_process(self):
        return self.hidden is not None

    async def pre_launch(self, **kwargs):
        kwargs.pop("extra_arguments", None)
        self.parent.write_connection_file()
        self.connection_info = self.parent.get_connection_info()
        return await super().pre_launch(cmd=self.parent.format_kernel_cmd(), **kwargs)

    async def launch_kernel(self, cmd, **kwargs):
        self.hidden = launch_kernel(cmd, env=kwargs["env"], cwd=kwargs.get("cwd"))
        return self.connection_info

    async def poll(self):
        return None if self.hidden and self.hidden.poll() is None else -1

    async def wait(self):
        self.hidden.wait()
        self.hidden = None

    async def send_signal(self, signum):
        if self.hidden:
            self.hidden.send_signal(signum)

    async def kill(self, restart=False):
        await self.send_signal(9)

    async def terminate(self, restart=False):
        await self.send_signal(15)

    async def cleanup(self, restart=False):
        pass


class Template(Opaque):
    """Its kernel is forked by another process, so it is not our child and gives no exit code."""

    async def launch_kernel(self, cmd, **kwargs):
        forker = await asyncio.create_subprocess_exec(
            "sh", "-c", '"$@" >/dev/null & echo $!', "sh", *cmd, stdout=asyncio.subprocess.PIPE
        )
        self.pid = self.hidden = int((await forker.communicate())[0])
        return self.connection_info

    async def poll(self):
        return None if self.hidden and Path(f"/proc/{self.pid}/cwd").exists() else -1

    async def wait(self):
        self.hidden = None

    async def send_signal(self, signum):
        if await self.poll() is None:
            os.kill(self.pid, signum)
