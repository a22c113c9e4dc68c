"""Tools that are the operator's own HTTP endpoints."""

import dataclasses
import hashlib
from typing import Any

import httpx
import jsonschema
from pydantic import Field

from tidewire.protocol.jsonio import Json, dumps
from tidewire.tools import DEFAULT_LABEL, ToolContext
from tidewire_core.generation.options import Strict
from tidewire_core.service.settings import Settings
from tidewire_worker.http.signing import signed_headers
from tidewire_worker.http.transport import NETWORK_ERRORS, read_at_most
from tidewire_worker.tools.base import MAX_RESULT_BYTES, Tool, ToolFailed


class HttpToolEntry(Strict):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")
    description: str = ""
    input_schema: Json
    url: str = Field(pattern=r"^https?://\S+$")
    label: str = DEFAULT_LABEL
    idempotent: bool = False


class HttpTool(Tool):
    def __init__(self, entry: HttpToolEntry, settings: Settings, client: httpx.AsyncClient) -> None:
        super().__init__(entry.name, entry.description, entry.input_schema, entry.label, entry.idempotent)
        validator = jsonschema.validators.validator_for(entry.input_schema)
        validator.check_schema(entry.input_schema)
        self._validator = validator(entry.input_schema)
        self._url = entry.url
        self._settings = settings
        self._client = client

    async def call(self, input: Any, context: ToolContext) -> str:
        if problem := jsonschema.exceptions.best_match(self._validator.iter_errors(input)):
            raise ToolFailed(f"Invalid input at {problem.json_path}: {problem.message[:500]}")
        body = dumps({**dataclasses.asdict(context), "name": self.name, "input": input})
        # The same for a repeat of this call, and safe in a header whatever the model's id holds.
        message_id = (
            "call_" + hashlib.sha256(dumps([context.generation, context.tool_use_id])).hexdigest()[:32]
        )
        headers = signed_headers(self._settings, message_id, body)
        try:
            async with self._client.stream("POST", self._url, content=body, headers=headers) as response:
                if not response.is_success:  # its body may be a debug page
                    raise ToolFailed(f"The tool failed with HTTP {response.status_code}.")
                return (await read_at_most(response, MAX_RESULT_BYTES)).decode(errors="replace")
        except NETWORK_ERRORS:
            raise ToolFailed(
                "The tool couldn't be reached or didn't answer, so its outcome is unknown."
            ) from None
