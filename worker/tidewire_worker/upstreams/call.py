"""One HTTP request to an upstream, and the reading of its answer as Messages events."""

from collections.abc import Callable
from functools import lru_cache

import httpx

from tidewire_core.generation.recovery import Failure
from tidewire_worker.http.body import Body
from tidewire_worker.http.client import NETWORK_ERRORS, read_at_most
from tidewire_worker.upstreams import failures
from tidewire_worker.upstreams.credentials import Credentials
from tidewire_worker.upstreams.dialects import Outgoing

_ERROR_BYTES = 64 * 1024
_REQUEST_ID_HEADERS = ("request-id", "x-amzn-requestid", "x-request-id", "apim-request-id")
_FIXED_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "tidewire"}

_parse_url = lru_cache(maxsize=256)(httpx.URL)


class Call:
    """It is sent once. `model` is the model's name at this upstream."""

    def __init__(
        self,
        transport: httpx.AsyncBaseTransport,
        credentials: Credentials,
        outgoing: Outgoing,
        connect_timeout_s: float,
        model: str = "",
    ) -> None:
        self.model = model
        self.request_id: str | None = None
        self._transport = transport
        self._credentials = credentials
        self._outgoing = outgoing
        self._connect_timeout_s = connect_timeout_s

    async def send(self) -> httpx.Response:
        """Returns once the response's headers are in. The caller closes it, and watches for silence."""
        outgoing = self._outgoing
        self._outgoing = outgoing._replace(body=b"")  # A long answer shouldn't keep its prompt in memory.
        url = _parse_url(outgoing.url)
        # Given a stream, httpx takes the headers as they are.
        request = httpx.Request(
            outgoing.method,
            url,
            headers={
                "host": url.netloc.decode(),
                **_FIXED_HEADERS,
                **outgoing.headers,
                **self._credentials.headers,
            },
            stream=httpx.ByteStream(outgoing.body),
            extensions={"timeout": {"connect": self._connect_timeout_s}},
        )
        request.read()
        await self._credentials.authorize(request, outgoing.body)
        response = await self._transport.handle_async_request(request)
        request_id = next(filter(None, map(response.headers.get, _REQUEST_ID_HEADERS)), None)
        self.request_id = self._credentials.hide_in(request_id)
        return response

    async def failure_in(self, response: httpx.Response) -> Failure:
        body = await read_at_most(response, _ERROR_BYTES)
        return self.scrub(failures.of_response(response.status_code, response.headers, body))

    async def stream_to(self, body: Body, sink: Callable[[bytes], bool]) -> bool:
        """As `Body.stream_to`, but `sink` gets Messages events whatever upstream speaks."""
        try:
            if (translator := self._outgoing.translator) is None:
                return await body.stream_to(sink)

            def pass_on(events: bytes) -> bool:
                is_over = sink(events)
                translator.check()
                return is_over

            try:
                if await body.stream_to(lambda chunk: pass_on(translator.feed(chunk))):
                    return True
            except NETWORK_ERRORS:
                if not translator.finished:
                    raise
            return pass_on(translator.end())
        except Failure as failure:
            raise self.scrub(failure) from None

    def scrub(self, failure: Failure) -> Failure:
        """Take this upstream's secrets out of a failure."""
        hide = self._credentials.hide_in
        failure.type, failure.message, failure.details = (
            hide(failure.type),
            hide(failure.message),
            hide(failure.details),
        )
        return failure
