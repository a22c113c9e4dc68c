"""A Server-Sent Events parser on bytes, shared by the worker and the client."""

from codecs import BOM_UTF8


class SseParser:
    """Gives each finished event, however the stream is cut into chunks."""

    __slots__ = ("_after_cr", "_data", "_fresh", "_name", "_unfinished")

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._name = b""
        self._after_cr = False
        self._fresh = True

    @property
    def between_events(self) -> bool:
        return not (self._unfinished or self._data or self._name or self._after_cr)

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk finishes."""
        return [data for _, data in self.feed_named(chunk)]

    def feed_named(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """The name, which may be empty, and the data of each event that this chunk finishes."""
        finished = []
        for line in self._lines(chunk):
            if not line:
                if self._data:
                    finished.append((self._name, b"\n".join(self._data)))
                self._name, self._data = b"", []
                continue
            field, _, value = line.partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
            elif field == b"event":
                self._name = value.strip()
        return finished

    def _lines(self, chunk: bytes) -> list[bytes]:
        if self._after_cr and chunk:
            self._after_cr = False
            chunk = chunk.removeprefix(b"\n")
        if not chunk:
            return []
        lines = chunk.splitlines()
        rest = None if chunk.endswith((b"\r", b"\n")) else lines.pop()
        self._after_cr = chunk.endswith(b"\r")
        if lines:
            if self._unfinished:
                lines[0] = b"".join([*self._unfinished, lines[0]])
                self._unfinished = []
            if self._fresh:
                self._fresh = False
                lines[0] = lines[0].removeprefix(BOM_UTF8)
        if rest is not None:
            self._unfinished.append(rest)
        return lines
