"""A Server-Sent Events parser on bytes, shared by the worker and the client."""

from codecs import BOM_UTF8


class SseParser:
    """Gives the `data` of each finished event, however the stream is cut into chunks.

    Event names and ids are skipped: Claude's events and Tidewire's frames repeat them in their JSON.
    """

    __slots__ = ("_after_cr", "_data", "_fresh", "_unfinished")

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False
        self._fresh = True

    @property
    def between_events(self) -> bool:
        return not (self._unfinished or self._data or self._after_cr)

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr and chunk:
            self._after_cr = False
            chunk = chunk.removeprefix(b"\n")
        if not chunk:
            return []
        lines = chunk.splitlines()
        last = chunk[-1]
        rest = None if last in b"\r\n" else lines.pop()
        self._after_cr = last == 13
        if lines:
            if self._unfinished:
                lines[0] = b"".join([*self._unfinished, lines[0]])
                self._unfinished = []
            if self._fresh:
                self._fresh = False
                lines[0] = lines[0].removeprefix(BOM_UTF8)
        if rest is not None:
            self._unfinished.append(rest)

        finished = []
        data = self._data
        for line in lines:
            if not line:
                if data:
                    finished.append(b"\n".join(data))
                    data.clear()
            elif line[0] == 100:  # "d": most lines that aren't data are ruled out by this byte
                if line.startswith(b"data: "):
                    data.append(line[6:])
                elif line.startswith(b"data:") or line == b"data":
                    data.append(line[5:])
        return finished
