"""A TCP proxy on loopback that mistreats kernel WebSockets, and lets all else through."""

import asyncio
import contextlib
import threading


class Proxy:
    def __init__(self, target_port):
        self._target = target_port
        #: Seconds that a new kernel socket takes to open, and that its bytes take each way.
        self.opening_delay = self.delay = 0.0
        #: New kernel sockets are turned away.
        self.refuses = False
        #: Bytes a second that a kernel socket carries to the page, if that is limited.
        self.rate = None
        self.opened = 0
        self._sockets, self._silent = set(), set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._call(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/"

    def close_sockets(self):
        async def close():
            for ends in self._sockets:
                for end in ends:
                    end.transport.abort()

        self._call(close())

    def go_silent(self):
        """Those that are open lose all that is sent, for good, and neither end is told."""
        self._silent |= self._sockets

    def close(self):
        async def stop():
            self._server.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        self._call(stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _serve(self, from_page, to_page):
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError, asyncio.CancelledError):
            stack.callback(to_page.transport.abort)
            first = await from_page.read(2**16)
            is_kernel = b"/channels?" in first.partition(b"\r\n")[0]
            if is_kernel and self.refuses:
                return
            await asyncio.sleep(self.opening_delay * is_kernel)
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target)
            stack.callback(to_server.transport.abort)
            ends = (to_page, to_server)
            if is_kernel:
                self.opened += 1
                self._sockets.add(ends)
                stack.callback(self._sockets.discard, ends)
            to_server.write(first)
            await asyncio.gather(
                self._carry(from_page, to_server, ends), self._carry(from_server, to_page, ends)
            )

    async def _carry(self, reader, writer, ends):
        is_kernel = ends in self._sockets
        while data := await reader.read(2**16):
            rate = self.rate if writer is ends[0] else None
            await asyncio.sleep(is_kernel * (self.delay + (len(data) / rate if rate else 0)))
            if ends not in self._silent:
                writer.write(data)
                await writer.drain()
        if ends not in self._silent:
            writer.close()
