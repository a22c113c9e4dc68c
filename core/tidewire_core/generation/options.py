"""What a create may hold: the fields of its request that we rely on, and its options."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from tidewire.errors import InvalidRequest
from tidewire.protocol.jsonio import dumps
from tidewire_core.generation.views import View

Priority = Literal["interactive", "background", "batch"]

PRIORITIES: tuple[Priority, ...] = get_args(Priority)

DAY = 86_400
SMALL_JSON_BYTES = 64 * 1024
LATEST = "latest"  # as `follows`, it stands for the conversation's newest generation


def _printable(name: str) -> str:
    if any(char < " " or "\x7f" <= char <= "\x9f" for char in name):
        raise ValueError("must not hold control characters")
    if not (name := name.strip()):
        raise ValueError("must not be blank")
    return name


def _not_the_default(customer: str) -> str:
    if customer == "*":
        raise ValueError("'*' stands for the tenant's default limits; use another id")
    return customer


def _small(value: Any) -> Any:
    if len(dumps(value)) > SMALL_JSON_BYTES:
        raise ValueError(f"must be at most {SMALL_JSON_BYTES} bytes of JSON")
    return value


Name = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_printable)]
Customer = Annotated[Name, AfterValidator(_not_the_default)]
SmallJson = Annotated[Any, AfterValidator(_small)]


class Strict(BaseModel):
    """Input that refuses unknown fields and wrong types."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def check(cls, values: Any, within: str = "") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InvalidRequest(describe(error.errors(), within)) from None


def describe(problems: Any, within: str = "") -> str:
    """One line for pydantic's findings, naming each field and never echoing its value."""
    lines = []
    for problem in problems[:5]:
        field = within + ".".join(str(part)[:64] for part in problem["loc"])
        unknown = problem["type"] == "extra_forbidden"
        message = "unknown field; remove it" if unknown else problem["msg"].removeprefix("Value error, ")
        lines.append(f"{field}: {message}" if field else message)
    return "; ".join(lines)


class MessagesRequest(Strict, extra="allow"):
    """A Messages API body. Upstream judges all but these fields."""

    model: Name
    max_tokens: int = Field(ge=0)
    messages: list[Any]


def check_for_batch(request: dict[str, Any], within: str) -> None:
    for name, refused in (
        ("speed", request.get("speed") == "fast"),
        ("max_tokens", not request["max_tokens"]),
    ):
        if refused:
            raise InvalidRequest(f"{within}{name}: this value can't work in a batch")


class ViewerRights(Strict, frozen=True):
    """What a token allows. It is frozen so that pydantic needn't copy the default at each create."""

    can_cancel: bool = False
    can_respond: bool = False
    view: View = "full"
    subject: Name | None = None  # the caller's id for whoever holds it


class Options(Strict):
    """What stands beside the request. The API replaces the default `retention` with its setting."""

    priority: Priority = "interactive"
    on_interrupt: Literal["fail", "restart", "continue"] | None = None
    on_unwatched: Literal["continue", "cancel"] = "continue"
    fallback_models: list[Name] = Field(default=[], max_length=8)
    run_tools: list[Name] = Field(default=[], max_length=128)
    client_tools: list[Name] = Field(default=[], max_length=128)
    action_timeout: float = Field(default=DAY, gt=0, le=30 * DAY)
    conversation: Name | None = None
    on_busy: Literal["reject", "cancel_previous", "enqueue"] = "reject"
    follows: Name | None = None
    keep_request: bool = False
    customer: Customer | None = None
    group: Name | None = None
    viewer: ViewerRights = ViewerRights()
    metadata: SmallJson = None
    display: SmallJson = None
    webhook_url: str | None = Field(default=None, max_length=2048)
    deadline: float | None = Field(default=None, gt=0, le=30 * DAY)
    retention: float = Field(default=7 * DAY, ge=1, le=365 * DAY)

    @model_validator(mode="after")
    def _settle(self) -> Self:
        interactive = self.priority == "interactive"
        self.on_interrupt = self.on_interrupt or ("fail" if interactive else "restart")
        self.deadline = self.deadline or (300 if interactive else 3 * DAY)
        if self.follows == LATEST and self.conversation is None:
            raise ValueError("follows: 'latest' needs a conversation; name one, or give a generation's id")
        if self.follows is not None:
            self.keep_request = True
        if self.priority == "batch":
            needs_a_stream = {
                "run_tools": self.run_tools,
                "client_tools": self.client_tools,
                "action_timeout": self.action_timeout != DAY,
                "viewer.can_respond": self.viewer.can_respond,
                "fallback_models": self.fallback_models,
                "on_unwatched": self.on_unwatched == "cancel",
                "on_interrupt": self.on_interrupt == "continue",
            }
            if names := [name for name, used in needs_a_stream.items() if used]:
                raise ValueError(
                    f"{', '.join(names)}: can't work in a batch; remove it or use priority background"
                )
        return self
