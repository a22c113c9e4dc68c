"""What the two kinds of tool have in common."""

import traceback
from abc import ABC, abstractmethod
from typing import Annotated, Any

import structlog
from pydantic import BeforeValidator, Field, StringConstraints

from tidewire.protocol.jsonio import Json
from tidewire.tools import DEFAULT_LABEL, ToolContext, ToolError
from tidewire_core.generation.options import Strict
from tidewire_core.generation.results import MAX_RESULT_BYTES, Content, ResultTooLarge, as_content

log = structlog.get_logger()

MAX_ERROR_CHARS = 16_000


class ToolFailed(Exception):
    """Its text is what the model is told."""


def _one_or_more(tenants: object) -> object:
    return [tenants] if isinstance(tenants, str) else tenants


Tenant = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^([A-Za-z0-9_.-]{1,64}|\*)$")]
# An empty list is refused, since it could mean either nobody or no rule.
Tenants = Annotated[frozenset[Tenant], Field(min_length=1, strict=False), BeforeValidator(_one_or_more)]


class ToolOptions(Strict):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")
    label: str = DEFAULT_LABEL
    idempotent: bool = False
    needs_approval: bool = False
    tenants: Tenants | None = None


class Tool(ABC):
    def __init__(self, options: ToolOptions, description: str, schema: Json, timeout_s: float) -> None:
        self.name = options.name
        self.label = options.label
        self.idempotent = options.idempotent
        self.needs_approval = options.needs_approval
        self.tenants = options.tenants
        self.definition = {"name": self.name, "description": description, "input_schema": schema}
        self._timeout_s = timeout_s

    @abstractmethod
    async def check(self, input: Any) -> None:
        """Raise ToolFailed if the input is invalid, so that nobody is asked to approve it."""

    @abstractmethod
    async def _run(self, input: Any, context: ToolContext, key: str) -> Any:
        """Return a JSON value, or raise ToolFailed, ResultTooLarge or TimeoutError."""

    async def run(self, input: Any, context: ToolContext, key: str) -> Content:
        """Validate the input and run the tool within its limits, or raise ToolFailed.

        `key` is unique to the call, and the same when the call is repeated after a crash.
        """
        try:
            return as_content(await self._run(input, context, key))
        except ResultTooLarge:
            raise ToolFailed(
                f"The tool ran, but its result is over the limit of {MAX_RESULT_BYTES} bytes."
            ) from None
        except TimeoutError:
            log.warning("tool timed out", generation=context.generation, tool=self.name)
            raise ToolFailed(
                f"The tool timed out after {self._timeout_s:g} seconds; its outcome is unknown."
            ) from None


def failure_of(error: BaseException, tool: str, generation: str | None) -> ToolFailed:
    """What the model is told of an exception from a tool's own code."""
    if isinstance(error, ToolFailed) and not error.__cause__:
        return error
    if isinstance(error, ToolError):
        return ToolFailed(as_content(str(error)[:MAX_ERROR_CHARS], is_error=True))
    # An exception's text may hold a credential or quote the conversation, so only a debug log has it.
    kind = type(error).__name__
    log.warning("tool raised", generation=generation, tool=tool, error=kind, traceback=_traceback(error))
    log.debug("tool's exception", generation=generation, tool=tool, text=repr(error))
    return error if isinstance(error, ToolFailed) else ToolFailed(f"The tool failed with {kind}.")


def _traceback(error: BaseException) -> str:
    """The frames and type of the exception and of each that led to it, without their texts."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return "\n".join(
        f"Traceback (most recent call last):\n{''.join(traceback.format_tb(link.__traceback__))}"
        f"{type(link).__name__}"
        for link in reversed(chain)
    )
