"""Mark plain functions as tools that a worker may run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])

MARK = "__tidewire_tool__"
DEFAULT_LABEL = "Working…"


@dataclass(frozen=True)
class ToolContext:
    """Annotate a tool's parameter with this to receive it. The model neither sees nor sets it."""

    generation: str
    tool_use_id: str
    tenant: str
    customer: str | None
    metadata: Any


@dataclass(frozen=True)
class ToolMark:
    label: str
    idempotent: bool


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, label: str = ..., idempotent: bool = ...) -> Callable[[F], F]: ...
def tool(
    function: F | None = None, /, *, label: str = DEFAULT_LABEL, idempotent: bool = False
) -> F | Callable[[F], F]:
    """Viewers see `label` while the tool runs. Only an `idempotent` tool is run again after a crash."""

    def mark(marked: F) -> F:
        setattr(marked, MARK, ToolMark(label, idempotent))
        return marked

    return mark(function) if function else mark
