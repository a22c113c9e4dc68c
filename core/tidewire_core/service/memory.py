"""Reuse freed memory while a process is busy, and give it back to the system afterwards."""

import asyncio
import ctypes
import gc
import time

from tidewire_core.service.settings import MIB

_LOOK_EVERY_S = 30
_LOOKS_AT_MOST = 10
_QUIET_CPU_SHARE = 0.05

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8

_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "malloc_trim")


def tune() -> None:
    gc.freeze()
    gc.set_threshold(5000, 4, 400)  # short pauses, with full collections left to `tidy`
    if _IS_GLIBC:
        # Left alone, glibc maps fresh pages for each copy of a large prompt, and the faults cost more
        # than the copy. Its arenas for threads only scatter what Python allocates under one lock.
        _libc.mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
        _libc.mallopt(_M_TRIM_THRESHOLD, 256 * MIB)
        _libc.mallopt(_M_ARENA_MAX, 1)


async def tidy() -> None:
    """Wait for a quiet spell, or five minutes, since a full collection stops every stream for a moment.

    Closed sockets and failed attempts leave cycles, too few to bring one on by themselves.
    """
    for _ in range(_LOOKS_AT_MOST):
        used_s = time.process_time()
        await asyncio.sleep(_LOOK_EVERY_S)
        if time.process_time() - used_s < _LOOK_EVERY_S * _QUIET_CPU_SHARE:
            break
    gc.collect()
    if _IS_GLIBC:
        _libc.malloc_trim(0)
