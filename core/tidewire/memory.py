"""Reuse freed memory while a process is busy, and give it back to the system afterwards."""

import ctypes
import gc

from tidewire.settings import MIB

TIDY_EVERY_S = 30

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8

_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "malloc_trim")


def tune() -> None:
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    if _IS_GLIBC:
        # Left alone, glibc maps fresh pages for each copy of a large prompt, and the faults cost more
        # than the copy. Its arenas for threads only scatter what Python allocates under one lock.
        _libc.mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
        _libc.mallopt(_M_TRIM_THRESHOLD, 256 * MIB)
        _libc.mallopt(_M_ARENA_MAX, 1)


async def tidy() -> None:
    """Closed sockets and failed attempts leave cycles, too few to bring on a full collection."""
    gc.collect()
    if _IS_GLIBC:
        _libc.malloc_trim(0)
