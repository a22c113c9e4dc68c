"""Answer a call that a generation is waiting for."""

from typing import Any, Self

from fastapi import APIRouter, Request, Response
from pydantic import Field, model_validator

from tidewire.errors import TidewireError
from tidewire.protocol.jsonio import loads
from tidewire_api import schemas
from tidewire_api.context import context_of
from tidewire_api.http import reply
from tidewire_api.presenter import present
from tidewire_core.generation.answers import answer_to
from tidewire_core.generation.calls import Approval, Result
from tidewire_core.generation.options import Strict
from tidewire_core.generation.results import MAX_RESULT_BYTES, as_content
from tidewire_core.service.tokens import not_allowed
from tidewire_core.store.life import answers

router = APIRouter(tags=["generations"])

# A JSON escape can take six bytes for one of the result's.
_BODY_BYTES = 8 * MAX_RESULT_BYTES


class AnswerRequest(Strict):
    """`approve` with an optional `reason`, or `result` with an optional `is_error`."""

    approve: bool | None = None
    reason: str | None = Field(default=None, max_length=8192)
    result: Any = None
    is_error: bool | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.approve is None:
            is_clear = "result" in self.model_fields_set and self.reason is None
        else:
            is_clear = self.result is None and not self.is_error
        if not is_clear:
            raise ValueError("send either approve, with any reason, or result, with any is_error")
        return self

    def given(self) -> Approval | Result:
        if self.approve is not None:
            return Approval(self.approve, (self.reason or "").strip() or None)
        is_error = bool(self.is_error)
        return Result(as_content(self.result, is_error=is_error), is_error)


@router.post(
    "/v1/generations/{id}/calls/{tool_use_id:path}",
    response_model=schemas.Generation,
    openapi_extra=schemas.takes(AnswerRequest),
)
async def answer_call(request: Request, id: str, tool_use_id: str) -> Response:
    """The first answer wins. The same one again is a 200, and another is a 409."""
    context = context_of(request)
    record, grant = await context.watchable(request, id)
    if grant and not grant.can_respond:
        raise not_allowed("answering calls; mint one with can_respond")
    async with context.viewer_bodies.read(request, _BODY_BYTES) as body:
        answer = answer_to(record.state(), tool_use_id, AnswerRequest.check(body.values).given())
        if grant:  # it may have expired or been revoked while its body arrived
            await context.checked_caller(request)
        await answers.answer(context.store, id, answer.key, content=answer.value, event=answer.event)
    record = await context.generations.fetch(id)
    standing = record.answer_to(answer.key)
    if standing is None:
        raise TidewireError("conflict_error", f"This call isn't waiting; the generation is {record.status}.")
    if loads(standing) != loads(answer.value):
        raise TidewireError("conflict_error", "This call already has another answer.")
    return reply(await present(context, record, grant))
