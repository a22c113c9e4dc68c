"""Mark functions as tools that a worker may run."""

import functools
import inspect
import weakref
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])

MARK = "__tidewire_tool__"
DEFAULT_LABEL = "Working…"


class ToolError(Exception):
    """Raise this in a tool to tell the model what went wrong. It sees only the type of any other."""


@dataclass(frozen=True)
class ToolContext:
    """Annotate a tool's parameter with this to receive it. The model neither sees nor sets it."""

    generation: str
    tool_use_id: str
    tenant: str
    customer: str | None
    metadata: Any


@dataclass(frozen=True, eq=False)
class ToolMark:
    """What `tool` leaves on a function: where it was defined, and the options, which the worker checks."""

    module: str | None
    function_name: str | None
    options: dict[str, Any]


# The worker compares these with the tools that it finds, so that another decorator can't hide one unnoticed.
marks: weakref.WeakSet[ToolMark] = weakref.WeakSet()


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    function: F,
    /,
    *,
    name: str | None = ...,
    label: str = ...,
    idempotent: bool = ...,
    needs_approval: bool = ...,
    tenants: Collection[str] | None = ...,
) -> F: ...
@overload
def tool(
    *,
    name: str | None = ...,
    label: str = ...,
    idempotent: bool = ...,
    needs_approval: bool = ...,
    tenants: Collection[str] | None = ...,
) -> Callable[[F], F]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    label: str = DEFAULT_LABEL,
    idempotent: bool = False,
    needs_approval: bool = False,
    tenants: Collection[str] | None = None,
) -> Any:
    """Let workers run a function when the model calls it.

    Args:
        name: What the model calls it. By default, the function's own name.
        label: What viewers see while it runs.
        idempotent: Whether a call that a crash interrupted may be run again.
        needs_approval: Whether a person must approve each call first.
        tenants: Who may use it. By default, those in the worker's `TIDEWIRE_TOOL_TENANTS`.
    """
    options = {
        "name": name,
        "label": label,
        "idempotent": idempotent,
        "needs_approval": needs_approval,
        "tenants": tenants,
    }

    def mark(marked: Any) -> Any:
        if not callable(marked):
            raise TypeError('tidewire.tool takes its options by name, as in @tidewire.tool(label="…")')
        # A bound method takes no attributes, and a function that is a tool already keeps its own mark.
        if inspect.ismethod(marked) or hasattr(marked, MARK):
            marked = functools.update_wrapper(functools.partial(marked), marked)
        new = ToolMark(getattr(marked, "__module__", None), getattr(marked, "__name__", None), options)
        marks.add(new)
        setattr(marked, MARK, new)
        return marked

    return mark if function is None else mark(function)
