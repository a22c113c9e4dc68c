"""What is fixed at create."""

from typing import NotRequired, TypedDict

from tidewire_core.generation.options import Priority


class Plan(TypedDict):
    """What is fixed at create and needed to schedule it. Lua parses this, so it holds no free-form JSON."""

    tenant: str
    priority: Priority
    models: str  # the request's model, then the fallbacks, joined by tabs
    headers: str  # anthropic-version, a tab, anthropic-beta
    bytes: int
    reserve: int
    deadline_ms: int
    retention_ms: int
    log_ms: int
    customer: NotRequired[str]
    group: NotRequired[str]
    conversation: NotRequired[str]
    idempotency: NotRequired[str]
    webhook: NotRequired[bool]
    unwatched: NotRequired[bool]
    mcp: NotRequired[bool]
    passthrough: NotRequired[bool]  # made by /v1/messages: one turn, and no reset
