"""Run a group of child processes that live and die together."""

import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from tidewire.errors import SetupError

TIDEWIRE = (sys.executable, "-m", "tidewire_cli")


class Children:
    """On leaving, each child gets SIGTERM and `patience_s` to obey. Those marked `last` go last."""

    def __init__(self, patience_s: float) -> None:
        self._patience_s = patience_s
        self._children: list[tuple[str, subprocess.Popen[bytes], bool]] = []
        self._stop = threading.Event()

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self._stop.set())
        return self

    def start(
        self,
        name: str,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        *,
        last: bool = False,
        **how: Any,
    ) -> None:
        # In a group of its own, a child doesn't see Ctrl-C, and is stopped in the right order.
        child = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, process_group=0, **how)
        self._children.append((name, child, last))

    def wait(self, until: Callable[[], bool] = lambda: False) -> bool:
        """Returns true when the condition holds, or false on a signal. Raises if a child has died."""
        while not self._stop.wait(0.1):
            for name, child, _ in self._children:
                if child.poll() is not None:
                    raise SetupError(f"The {name} stopped with status {child.returncode}.")
            if until():
                return True
        return False

    def __exit__(self, *_: object) -> None:
        for wave in (False, True):
            leaving = [child for _, child, last in self._children if last == wave]
            give_up = time.monotonic() + self._patience_s
            for child in leaving:
                child.terminate()
            for child in leaving:
                try:
                    child.wait(max(give_up - time.monotonic(), 0))
                except subprocess.TimeoutExpired:
                    child.kill()
                    child.wait()
