"""Assemble a generation's whole request: the turns that it follows, and then its own messages."""

import asyncio
import time

from tidewire.errors import TidewireError
from tidewire_core.control.generations import Generations
from tidewire_core.generation.branches import Branch, Turn
from tidewire_core.store.records import Record

_PROMPTS_AT_ONCE = 100
# A long branch is assembled in slices, so that the streams on the same event loop keep their pace.
_SLICE_S = 0.002


async def assemble(generations: Generations, record: Record, prompt: bytes | None = None) -> bytes | None:
    """None if its request isn't kept. `prompt` is its own request, if the caller has it at hand."""
    prompt = prompt or await generations.fetch_prompt(record.id)
    if prompt is None or record.follows is None:
        return prompt
    limit = generations.store.settings.max_body_bytes
    earlier = [each async for each in generations.branch(record)][::-1]
    branch, previous, rested = Branch(prompt), None, time.monotonic()
    for start in range(0, len(earlier), _PROMPTS_AT_ONCE):
        page = earlier[start : start + _PROMPTS_AT_ONCE]
        prompts = await generations.fetch_prompts([each.id for each in page])
        for each, its_prompt in zip(page, prompts, strict=True):
            if its_prompt is None:  # It has just been deleted.
                continue
            if each.follows != previous:
                branch.skip_deleted()
            branch.add(_turn(each, its_prompt))
            _check_size(branch.size, limit)
            previous = each.id
            if time.monotonic() - rested > _SLICE_S:
                await asyncio.sleep(0)
                rested = time.monotonic()
    if record.follows != previous:
        branch.skip_deleted()
    request = branch.request()
    _check_size(len(request), limit)
    return request


def _turn(record: Record, prompt: bytes) -> Turn:
    error = (record.outcome or {}).get("error")
    return Turn(prompt=prompt, state=record.state(), completed=record.status == "completed", error=error)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TidewireError(
            "request_too_large",
            f"With the turns that it follows, this request is over the limit of {limit} bytes "
            "(TIDEWIRE_MAX_BODY_BYTES). Follow an earlier turn, delete a large one, or start afresh.",
        )
