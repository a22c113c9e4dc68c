"""The client for code that isn't async.

It runs `AsyncClient`'s own methods over a network that blocks. They then never suspend, so each finishes in
one step on the caller's thread, with no event loop. So it works in any thread, and after a fork.
"""

from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from tidewire.async_client import AsyncClient
from tidewire.network import BlockingNetwork
from tidewire.objects import Update

P = ParamSpec("P")
T = TypeVar("T")
C = TypeVar("C", bound="Client")


class _NeverSuspending(AsyncClient):
    _network = BlockingNetwork()


def _finish(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    raise RuntimeError("a call of the blocking client awaited something other than its network")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _finish(method(self._calls, *args, **kwargs))

    return call


class Client:
    """`AsyncClient` for code that isn't async. Threads may share one, and it may be used across a fork."""

    def __init__(
        self, base_url: str | None = None, api_key: str | None = None, *, retry_s: float = 60
    ) -> None:
        self._calls = _NeverSuspending(base_url, api_key, retry_s=retry_s)

    def __enter__(self: C) -> C:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)
    request = _blocking(AsyncClient.request)
    create = _blocking(AsyncClient.create)
    retry = _blocking(AsyncClient.retry)
    get = _blocking(AsyncClient.get)
    get_request = _blocking(AsyncClient.get_request)
    wait = _blocking(AsyncClient.wait)
    cancel = _blocking(AsyncClient.cancel)
    delete = _blocking(AsyncClient.delete)
    approve = _blocking(AsyncClient.approve)
    deny = _blocking(AsyncClient.deny)
    answer = _blocking(AsyncClient.answer)
    conversation = _blocking(AsyncClient.conversation)
    transcript = _blocking(AsyncClient.transcript)
    delete_conversation = _blocking(AsyncClient.delete_conversation)
    delete_customer = _blocking(AsyncClient.delete_customer)
    list = _blocking(AsyncClient.list)
    mint_token = _blocking(AsyncClient.mint_token)

    def stream(self, id: str) -> Generator[Update, None, None]:
        """Each frame from the first to the end. It resumes after any break, and stays open through a wait."""
        updates = self._calls.stream(id)
        try:
            while True:
                yield _finish(updates.asend(None))
        except StopAsyncIteration:
            return
        finally:
            _finish(updates.aclose())
