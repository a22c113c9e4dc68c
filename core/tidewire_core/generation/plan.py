"""What is fixed when a generation is created, and is needed to schedule and meter it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tidewire_core.generation.options import Priority


class ApiHeaders(NamedTuple):
    """The caller's `anthropic-*` headers, which go upstream with each request. An empty one is left out."""

    version: str
    beta: str = ""
    user_profile_id: str = ""


class Route(NamedTuple):
    """A model, reached with one credential. The fleet keeps one pace for each."""

    credential: str  # a name for the upstream's key, and never the key itself
    model: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """The store's Lua reads this too, so it holds no free-form JSON.

    A field with its default value is left out of the record, so the defaults are part of the stored format.
    """

    tenant: str
    priority: Priority
    models: tuple[str, ...]  # the request's model, then the fallbacks
    headers: ApiHeaders
    bytes: int  # the size of the stored request
    reserve: int  # the tokens that it holds of its customer's budget
    deadline_ms: int
    retention_ms: int
    log_ms: int
    customer: str | None = None
    group: str | None = None
    conversation: str | None = None
    idempotency: str | None = None  # a digest of its key
    on_busy: Literal["reject", "cancel_previous", "enqueue"] = "reject"
    keep_request: bool = False  # also true of one that follows another
    history_bytes: int = 0  # about how much the turns that it follows add to its request
    reserve_usd: int = 0  # the nanodollars that it holds of any limit in dollars
    unpriced: str | None = None  # one of its models that has no price
    batch_upstream: str | None = None
    trace: str | None = None  # the W3C traceparent that its spans belong under
    sole_tenant: bool = False  # the deployment has no other tenant; set only if it runs tools
    webhook: bool = False
    unwatched: bool = False  # it is cancelled when nobody watches it
    mcp: bool = False
    passthrough: bool = False  # it was made by /v1/messages, so it has one turn and is never reset
