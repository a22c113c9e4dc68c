"""The shapes that the OpenAPI document shows. Replies are built as plain dicts, in `presenter.py`."""

from typing import Any

from pydantic import BaseModel

from tidewire.protocol.jsonio import Json
from tidewire_core.generation.options import MessagesRequest, Options, Status


class CreateGeneration(Options):
    request: MessagesRequest


class ErrorDetail(BaseModel):
    type: str
    message: str


class Error(BaseModel):
    type: str
    error: ErrorDetail


class Generation(BaseModel, extra="allow"):
    """Its tenant also gets `history`, `attempts`, `webhook` and every option."""

    id: str
    status: Status
    created_at: str
    ended_at: str | None
    expires_at: str | None
    text: str
    message: dict[str, Any] | None
    stop_reason: str | None
    continued: bool
    usage: dict[str, Any]
    error: ErrorDetail | None


class CreatedGeneration(Generation):
    token: str
    ws_url: str
    events_url: str


class GenerationList(BaseModel):
    data: list[Generation]
    has_more: bool


class Token(BaseModel, extra="allow"):
    token: str
    expires_at: str
    ws_url: str


class Group(BaseModel):
    counts: dict[Status, int]


def takes(model: type[BaseModel]) -> Json:
    """Describe a body that the route reads for itself, to keep the caller's JSON exact."""
    schema = model.model_json_schema()
    parts = schema.pop("$defs", {})
    for field in schema["properties"].values():
        field.update(parts.get(field.pop("$ref", "").rpartition("/")[2], {}))
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
