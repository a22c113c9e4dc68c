"""Tools that are the operator's own HTTP endpoints."""

import asyncio
import contextlib
import dataclasses
import hashlib
from typing import Any

import httpx
import jsonschema
import structlog
from pydantic import field_validator

from tidewire.protocol.jsonio import Json, dumps, parse
from tidewire.tools import ToolContext
from tidewire_core.generation.results import MAX_RESULT_BYTES, ResultTooLarge, is_blocks
from tidewire_core.service.settings import Settings
from tidewire_worker.http.client import read_at_most
from tidewire_worker.http.signing import signed_headers
from tidewire_worker.tools.base import Tool, ToolFailed, ToolOptions, failure_of
from tidewire_worker.tools.values import from_bytes

log = structlog.get_logger()


class HttpToolEntry(ToolOptions):
    description: str = ""
    input_schema: Json
    url: str

    @field_validator("url")
    @classmethod
    def _absolute(cls, text: str) -> str:
        with contextlib.suppress(httpx.InvalidURL):
            url = httpx.URL(text.strip())
            if url.scheme in ("http", "https") and url.host and (url.port or 0) <= 65535:
                return str(url)
        raise ValueError("must be an absolute http:// or https:// URL")

    @field_validator("input_schema")
    @classmethod
    def _describes_an_object(cls, schema: Json) -> Json:
        try:
            jsonschema.validators.validator_for(schema).check_schema(schema)
        except jsonschema.SchemaError as error:
            raise ValueError(f"is invalid: {error.message}") from None
        if schema.get("type", "object") != "object":
            raise ValueError('must have the type "object"')
        return {"type": "object", **schema}


class HttpTool(Tool):
    def __init__(self, entry: HttpToolEntry, settings: Settings, client: httpx.AsyncClient) -> None:
        super().__init__(entry, entry.description, entry.input_schema, settings.tool_timeout_s)
        self._validator = jsonschema.validators.validator_for(entry.input_schema)(entry.input_schema)
        self._url = entry.url
        self._settings = settings
        self._client = client

    async def check(self, input: Any) -> None:
        try:
            problem = jsonschema.exceptions.best_match(self._validator.iter_errors(input))
        except Exception as error:  # such as a `$ref` that leads nowhere
            raise failure_of(error, self.name, None) from None
        if problem:
            raise ToolFailed(f"Invalid input at {problem.json_path[:200]!r}: {problem.message[:500]}")

    async def _run(self, input: Any, context: ToolContext, key: str) -> Any:
        await self.check(input)
        body = dumps({**dataclasses.asdict(context), "name": self.name, "input": input})
        # The key may hold the model's own text, which isn't safe in a header.
        message_id = "call_" + hashlib.sha256(dumps(key)).hexdigest()[:32]
        headers = signed_headers(self._settings, message_id, body)
        try:
            async with (
                asyncio.timeout(self._timeout_s),
                self._client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                if response.is_success:
                    return _value_of(response, await read_at_most(response, MAX_RESULT_BYTES))
        except httpx.HTTPError as error:
            cause = type(error).__name__
            told = "The tool didn't answer, so its outcome is unknown."
            if isinstance(error, httpx.ConnectError):
                told = "The tool couldn't be reached, so it was not run."
        else:
            cause = f"HTTP {response.status_code}"
            told = f"The tool failed with {cause}."  # its body may be a debug page
        log.warning("tool failed", generation=context.generation, tool=self.name, error=cause)
        raise ToolFailed(told)


def _value_of(response: httpx.Response, body: bytes) -> Any:
    """Blocks, an image or a PDF go to the model as such. Any other body is text, just as it came."""
    if len(body) > MAX_RESULT_BYTES:
        raise ResultTooLarge
    with contextlib.suppress(ValueError):
        if is_blocks(value := parse(body)):
            return value
    return from_bytes(body, response.encoding or "utf-8")
