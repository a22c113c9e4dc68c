"""One claimed generation, from its stored state to its end or its next wait.

The next step depends only on the state, so a worker that takes a generation over just carries on.
"""

import asyncio
import time
from dataclasses import dataclass

import structlog

from tidewire.errors import TidewireError
from tidewire_core.control.commits import policy_of
from tidewire_core.control.generations import Generations
from tidewire_core.generation.history import client_calls
from tidewire_core.generation.recovery import End, Failure, Retry, recover
from tidewire_core.generation.state import State, output_bytes
from tidewire_core.service.process import Tasks, persistently
from tidewire_core.store.commits import Overload
from tidewire_core.store.records import fetch_prompt
from tidewire_core.store.store import Store
from tidewire_worker import metrics
from tidewire_worker.frames.outbox import ClaimLost, Outbox
from tidewire_worker.generation.attempt import Attempt
from tidewire_worker.generation.continuation import Continuation
from tidewire_worker.generation.next_request import next_request, streaming
from tidewire_worker.tools.base import Tool
from tidewire_worker.tools.calls import run_calls
from tidewire_worker.tools.toolbox import Toolbox
from tidewire_worker.upstreams.upstream import Route, Upstream

log = structlog.get_logger()

_HANDOVER = Failure(
    "handover", "worker_shutdown_error", "The worker shut down before the answer was finished."
)


def _failed(kind: str, message: str) -> End:
    return End("failed", {"type": kind, "message": message})


_OVER_BUDGET = _failed(
    "budget_limit_error", "The customer's tokens_per_day leaves no room for another request."
)


def past_the_cap(state: State, max_turns: int) -> End | None:
    if state.turns_finished < max_turns:
        return None
    return _failed(
        "turn_limit_error", f"The answer wasn't finished after {max_turns} turns (TIDEWIRE_MAX_TURNS)."
    )


@dataclass(frozen=True)
class Services:
    """What the runs of one process share."""

    store: Store
    generations: Generations
    upstream: Upstream
    toolbox: Toolbox
    tasks: Tasks


class Run:
    def __init__(self, services: Services, box: Outbox) -> None:
        self.box = box
        self._services = services
        self._settings = services.store.settings
        self._state = box.state
        self._record = box.claim.record
        self._prompt, box.claim.prompt = box.claim.prompt, None
        self._routes = services.upstream.routes(self._record.plan)
        self._route = next((n for n, route in enumerate(self._routes) if route.key == box.claim.route), 0)
        self._policy = policy_of(self._record, self._settings)
        self._room = self._settings.max_output_bytes - sum(map(output_bytes, self._state.fold.drafts))
        self._reported = len(self._state.attempts)
        self._cancelled = False
        self._work = asyncio.create_task(self._advance())
        box.lost.add_done_callback(self._interrupt)

    def cancel(self) -> None:
        self._cancelled = True
        self._interrupt()

    def hand_over(self) -> None:
        self._interrupt()

    def _interrupt(self, _: object = None) -> None:
        if not self._work.cancelling():
            self._work.cancel()

    async def finish(self) -> None:
        """Wait for the work to stop, and store what came of it."""
        try:
            then = await self._conclusion()
            self._report_attempts()
            await self.box.save(then)
        except ClaimLost:
            log.info("generation is no longer ours", generation=self._record.id)
        finally:
            self.box.lost.remove_done_callback(self._interrupt)

    async def _conclusion(self) -> Retry | End:
        await asyncio.wait((self._work,))
        state = self._state
        if self.box.lost.done():
            raise ClaimLost
        if self._work.cancelled() and self._cancelled:
            state.close_attempt("cancelled", prompt_bytes=self._policy.prompt_bytes)
            return End("cancelled")
        if self._work.cancelled():
            return recover(state, _HANDOVER, self._policy, time.time())
        if (error := self._work.exception()) is None:
            return self._work.result()
        if not isinstance(error, TidewireError):
            log.error("generation crashed", generation=self._record.id, exc_info=error)
            error = TidewireError(
                "api_error", "Tidewire failed unexpectedly; the worker's log has the cause."
            )
        state.close_attempt("failed", error.detail)
        return End("failed", error.detail)

    async def _advance(self) -> Retry | End:
        state = self._state
        if self._prompt is None:
            self._prompt = await persistently(lambda: fetch_prompt(self._services.store, self._record.id))
        if self._prompt is None:
            return _failed("api_error", "Redis lost this generation's request. Turn off eviction.")
        tools = self._services.toolbox.pick(self._record.options.get("run_tools", []))
        if self.box.claim.over_budget and any(state.usage.values()):
            return _OVER_BUDGET
        while True:
            if state.fold.drafts and not state.unfinished and (end := await self._between_turns(tools)):
                return end
            try:
                await self._attempt(self._prompt, tools)
            except Failure as failure:
                if then := self._after_failure(failure):
                    return then
            else:
                state.close_attempt("completed")
                state.failures = 0
            self._report_attempts()

    async def _between_turns(self, tools: dict[str, Tool]) -> End | None:
        """Returns the end, or None once all is ready for another turn."""
        last = self._state.fold.drafts[-1]
        calls = client_calls(last)
        ours = [call for call in calls if isinstance(call.get("name"), str) and call["name"] in tools]
        paused = last.fields.get("stop_reason") == "pause_turn" and not self._policy.never_reset
        goes_on = paused or 0 < len(ours) == len(calls)
        if goes_on and (end := past_the_cap(self._state, self._settings.max_turns)):
            return end
        if ours:
            await run_calls(self.box, tools, ours, self._settings.tool_timeout_s)
        if not goes_on:
            return End("completed")
        return None if await self.box.save() else _OVER_BUDGET

    async def _attempt(self, prompt: bytes, tools: dict[str, Tool]) -> None:
        state, services = self._state, self._services
        route, asked = self._routes[self._route], self._routes[0].model
        continuation = Continuation(state.unfinished) if state.unfinished else None
        request = next_request(
            prompt,
            state,
            model=route.model if route.model != asked else None,
            tools=[tool.definition for tool in tools.values()],
            continuation=continuation,
            asked_model=asked,
        )
        attempt = Attempt(self._settings, services.upstream, services.tasks, self.box, route)
        self._room = await attempt.run(streaming(request), self._room, continuation)

    def _after_failure(self, failure: Failure) -> Retry | End | None:
        """None means: try the next route now. Any other retry gives up the slot and queues again."""
        route = self._routes[self._route]
        if failure.overload:
            wait_ms = int(min(failure.retry_after or 0, 3600) * 1000)
            self.box.refusals.append(Overload(route.key, failure.type == "rate_limit_error", wait_ms))
        following = self._following(route, failure)
        then = recover(self._state, failure, self._policy, time.time(), next_route=following is not None)
        if isinstance(then, End) or following is None:
            return then
        self._route = following
        self.box.save_soon()
        self.box.push(at_once=True)
        return None

    def _following(self, route: Route, failure: Failure) -> int | None:
        """Another model may not be overloaded. Anything else that is wrong needs another upstream."""
        later = range(self._route + 1, len(self._routes))
        return next(
            (n for n in later if failure.overload or self._routes[n].upstream != route.upstream), None
        )

    def _report_attempts(self) -> None:
        for attempt in self._state.attempts[self._reported :]:
            metrics.count_attempt(attempt)
            error = attempt.get("error", {}).get("type")
            log.info(
                "attempt ended",
                generation=self._record.id,
                request_id=attempt["request_id"],
                outcome=attempt["outcome"],
                error=error,
            )
        self._reported = len(self._state.attempts)
