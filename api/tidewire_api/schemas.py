"""The shapes of replies. `presenter.py` fills these same classes in, and the OpenAPI document shows them."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from tidewire.protocol.jsonio import Json
from tidewire_core.generation.lifecycle import Status
from tidewire_core.generation.options import MessagesRequest, Options, Priority


class CreateGeneration(Options):
    request: MessagesRequest


class ErrorDetail(BaseModel, extra="allow"):
    type: str
    message: str


class Error(BaseModel):
    type: str
    error: ErrorDetail


@dataclass(kw_only=True)
class Generation:
    """What any viewer sees. An API key also gets every option, `history`, `attempts`, `calls`, `webhook`."""

    id: str
    status: Status
    created_at: str
    ended_at: str | None
    expires_at: str | None
    text: str
    message: Json | None
    stop_reason: str | None
    pending_calls: list[Json]
    continued: bool
    usage: Json
    error: Json | None
    priority: Priority
    on_interrupt: str
    conversation: str | None
    display: Any
    follows: str | None
    retry_of: str | None


@dataclass(kw_only=True)
class Access:
    """A token, and addresses that are ready to open with it. Only a generation has an `events_url`."""

    token: str
    ws_url: str
    events_url: str | None = None


@dataclass(kw_only=True)
class CreatedGeneration(Access, Generation):
    pass


@dataclass(kw_only=True)
class Token(Access):
    expires_at: str


class GenerationList(BaseModel):
    data: list[Generation]
    has_more: bool


class Group(BaseModel):
    counts: dict[Status, int]


def takes(model: type[BaseModel]) -> Json:
    """Describe a body that the route reads for itself, to keep the caller's JSON exact."""
    schema = model.model_json_schema()
    parts = schema.pop("$defs", {})
    for field in schema["properties"].values():
        field.update(parts.get(field.pop("$ref", "").rpartition("/")[2], {}))
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
