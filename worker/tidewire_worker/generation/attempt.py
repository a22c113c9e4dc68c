"""One upstream request, from connecting to its last byte."""

import asyncio
import time
from collections.abc import Callable

import httpx

from tidewire_core.generation.recovery import Failure
from tidewire_core.service.settings import Settings
from tidewire_worker.frames.window import Window
from tidewire_worker.generation.reader import Reader
from tidewire_worker.http.client import NETWORK_ERRORS
from tidewire_worker.upstreams import failures
from tidewire_worker.upstreams.call import Call


async def stream_answer(
    call: Call,
    reader: Reader,
    window: Window,
    settings: Settings,
    on_headers: Callable[[httpx.Response], None],
) -> None:
    """Send the request and read a whole message into the state, or raise a Failure."""
    limit = asyncio.timeout(settings.attempt_timeout_s)
    watch = _SilenceWatch(reader, limit, settings.silence_timeout_s)
    try:
        async with limit:
            watch.check()
            await _exchange(call, reader, window, on_headers)
    except NETWORK_ERRORS as error:
        if reader.finish_if_stopped():
            return
        if not limit.expired():
            raise failures.of_network(error) from None
        if watch.fired:
            message = f"Upstream sent nothing for {settings.silence_timeout_s:g} seconds."
        else:
            message = f"The request ran past its limit of {settings.attempt_timeout_s:g} seconds."
        raise Failure("broken", "timeout_error", message) from None
    finally:
        watch.stop()


async def _exchange(
    call: Call, reader: Reader, window: Window, on_headers: Callable[[httpx.Response], None]
) -> None:
    response = await call.send()
    try:
        on_headers(response)
        if response.status_code != 200:
            raise await call.failure_in(response)
        window.read_from(body := response.extensions["body"])
        if not await call.stream_to(body, reader.feed):
            reader.finish()
    except Failure as failure:
        raise call.scrub(failure) from None
    finally:
        window.read_from(None)
        await response.aclose()


class _SilenceWatch:
    """Ends the attempt when upstream is silent for too long, at less cost than a timer for each read."""

    def __init__(self, reader: Reader, limit: asyncio.Timeout, patience_s: float) -> None:
        self.fired = False
        self._reader = reader
        self._limit = limit
        self._patience_s = patience_s
        self._timer: asyncio.TimerHandle | None = None

    def check(self) -> None:
        left = self._reader.heard + self._patience_s - time.monotonic()
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(max(left, 0.01), self.check)
        elif not self._limit.expired():
            self.fired = True
            self._limit.reschedule(0)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
