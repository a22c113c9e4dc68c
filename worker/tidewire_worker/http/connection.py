"""A non-blocking socket, with any TLS on it.

Nothing is read until the owner asks. What it hasn't asked for stays in the kernel, which slows the sender.
"""

import asyncio
import errno
import socket
import sys
from collections.abc import Callable

from tidewire_worker.http.tls import Tls

_READ_BYTES = 64 * 1024
_MUTED_BYTES = 32 * 1024
# Only Linux lets a read take fewer bytes than the low-water mark.
_CAN_MUTE = sys.platform == "linux"


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        self.ended = False  # whether all that the server will ever send has been read
        self.error: OSError | None = None  # why, unless the server closed in good order
        self._loop = asyncio.get_running_loop()
        self._socket = connected
        self._fd = connected.fileno()
        self._layers: list[Tls] = []  # two when a tunnel goes through a proxy that itself speaks TLS
        self._unsent = memoryview(b"")
        self._watcher: Callable[[], None] | None = None
        self._registered = False

    async def start_tls(self, tls: Tls) -> None:
        received = b""
        while (reply := tls.shake_hands(received)) is not None:
            self.write(reply)
            while not self.flush():
                await self.wait(to_write=True)
            if not (received := await self.receive()):
                raise ConnectionResetError(errno.ECONNRESET, "closed during the TLS handshake")
        self._layers.append(tls)

    def read(self) -> bytes | None:
        """One read of the socket. Returns None if it held nothing, and b"" if only part of a TLS record."""
        if self.ended:
            return None
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return None
        except OSError as error:
            # A traceback would keep the callers' frames alive, and with them the request.
            data, self.error = b"", error.with_traceback(None)
        if not data:
            self.ended = True
            return None
        for layer in self._layers:
            data = layer.decrypt(data)
            if layer.ended:
                self.ended, self.error = True, layer.error
        return data

    async def receive(self) -> bytes:
        """The next bytes, or none once the connection has ended."""
        while not (data := self.read()) and not self.ended:
            if data is None:
                await self.wait()
        return data or b""

    def write(self, data: bytes | memoryview) -> None:
        """Call `flush` until it has sent this, before writing more."""
        for layer in reversed(self._layers):
            data = layer.encrypt(data)
        self._unsent = memoryview(data)

    def flush(self) -> bool:
        """Send what the socket will take. Returns whether that was everything."""
        try:
            sent = self._socket.send(self._unsent)
        except BlockingIOError:
            return False
        # An empty slice would still hold on to the whole request.
        self._unsent = self._unsent[sent:] or memoryview(b"")
        return not self._unsent

    async def wait(self, *, to_write: bool = False) -> None:
        """Wait until there is something to read or, if asked, room to write."""
        ready: asyncio.Future[None] = self._loop.create_future()

        def wake() -> None:
            if not ready.done():
                ready.set_result(None)

        self.watch(wake)
        if to_write:
            self._loop.add_writer(self._fd, wake)
        try:
            await ready
        finally:
            self.watch(None)
            if to_write:
                self._loop.remove_writer(self._fd)

    def watch(self, watcher: Callable[[], None] | None) -> None:
        """Call `watcher` whenever there is something to read.

        It must read until there is nothing left, since uvloop reports a reset connection only once.
        """
        self._watcher = watcher
        if watcher and not self._registered:
            self._registered = True
            self._loop.add_reader(self._fd, self._on_readable)

    def _on_readable(self) -> None:
        # The socket stays registered between watchers, which saves two system calls at each change.
        if self._watcher:
            self._watcher()
        else:
            self._unregister()

    def _unregister(self) -> None:
        if self._registered:
            self._registered = False
            self._loop.remove_reader(self._fd)

    def mute(self, muted: bool) -> None:
        """A muted socket wakes its watcher only for a large backlog, an error or its end."""
        if _CAN_MUTE:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _MUTED_BYTES if muted else 1)

    def close(self) -> None:
        self.ended = True
        self._watcher = None
        self._unsent = memoryview(b"")
        self._unregister()
        self._socket.close()
