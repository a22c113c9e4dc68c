"""Take a generation's turns, one attempt after another, until it ends or must wait.

The next step depends only on the state, so a worker that takes a generation over just carries on.
"""

import time
from dataclasses import dataclass, replace

import httpx

from tidewire.errors import Unavailable
from tidewire.protocol.jsonio import RawObject, loads
from tidewire_core.control.commits import policy_of
from tidewire_core.control.generations import Generations
from tidewire_core.control.prompts import assemble
from tidewire_core.generation.estimates import of_prompt
from tidewire_core.generation.history import is_paused
from tidewire_core.generation.recovery import End, Failure, Policy, Retry, Sequel, Wait, failed, recover
from tidewire_core.generation.state import State
from tidewire_core.store.life.commits import Overload
from tidewire_core.store.store import Store
from tidewire_worker.frames.outbox import Outbox
from tidewire_worker.frames.window import Window
from tidewire_worker.generation.attempt import stream_answer
from tidewire_worker.generation.continuation import Continuation, can_be_continued
from tidewire_worker.generation.next_request import (
    asks_for_resumption,
    is_thread_lost,
    next_request,
    replays_thread,
    streaming,
)
from tidewire_worker.generation.reader import Reader
from tidewire_worker.generation.room import Room
from tidewire_worker.generation.routes import Routes
from tidewire_worker.tools.calls import Calls
from tidewire_worker.tools.toolbox import Toolbox
from tidewire_worker.upstreams.call import Call
from tidewire_worker.upstreams.router import Router

_LONGEST_COOL_DOWN_S = 3600
_STORE_AWAY_S = 2
_OVER_BUDGET = failed(
    "budget_limit_error", "Its customer's or group's budget has no room for another request."
)
_PROMPT_LOST = failed("api_error", "Redis lost this generation's request. Turn off eviction.")


def past_the_cap(state: State, max_turns: int) -> End | None:
    if state.turns_finished - state.inherited_turns < max_turns:
        return None
    return failed(
        "turn_limit_error", f"The answer wasn't finished after {max_turns} turns (TIDEWIRE_MAX_TURNS)."
    )


@dataclass(frozen=True)
class Services:
    """What the runs of one process share."""

    store: Store
    generations: Generations
    router: Router
    toolbox: Toolbox


class Turns:
    """Making one raises a TidewireError if its tenant may use no upstream, or not the tools that it names."""

    def __init__(self, services: Services, box: Outbox, window: Window) -> None:
        claim, router = box.hold.claim, services.router
        self._services = services
        self._settings = services.store.settings
        self._box = box
        self._window = window
        self._state = box.state
        self._record = claim.record
        plan = self._plan = claim.record.plan
        self._prompt = b""
        self._policy = policy_of(self._record, self._settings)
        self._routes = Routes(self._state, router.routes(plan), claim.route, router.is_last_resort)
        self._room = Room(self._settings.max_output_bytes - self._state.output_bytes)
        tools = services.toolbox.pick(self._record.options["run_tools"], plan.tenant, sole=plan.sole_tenant)
        self._definitions = [tool.definition for tool in tools.values()]
        self._calls = Calls(box, window, tools, self._room.take)

    def policy(self) -> Policy:
        """With a close estimate of the prompt, if the open attempt needs one. That takes a parse."""
        attempt = self._state.open_attempt
        if not (attempt and attempt.lacks_input and self._prompt):
            return self._policy
        added = [self._definitions, self._state.history(completed=True, turns=attempt.turn)]
        tokens = of_prompt({"request": loads(self._prompt), "added": added}).tokens
        return replace(self._policy, prompt_tokens=tokens)

    async def take(self) -> Sequel:
        state, claim = self._state, self._box.hold.claim
        if then := await self._load_prompt():
            return then
        # What it reserved when it was created covers its first request.
        in_budget = not (claim.over_budget and any(state.usage.values()))
        while True:
            if state.fold.drafts and not state.unfinished:
                if then := await self._between_turns():
                    return then
                in_budget = await self._box.save()
            if not in_budget:
                return _OVER_BUDGET
            if then := await self._load_prompt():
                return then
            try:
                await self._attempt()
            except Failure as failure:
                if then := self._after_failure(failure):
                    return then
            else:
                state.close_attempt("completed", time.time(), prompt_tokens=self.policy().prompt_tokens)

    async def _load_prompt(self) -> Sequel | None:
        """Returns None once the prompt is at hand."""
        if self._prompt:
            return None
        try:
            prompt = await assemble(self._services.generations, self._record, self._box.hold.take_prompt())
        except Unavailable:  # Its earlier turns may be in a database that is away. Others can use the slot.
            return Retry(_STORE_AWAY_S)
        if prompt is None:
            return _PROMPT_LOST
        self._prompt, self._state.resumption = prompt, asks_for_resumption(prompt)
        if self._record.follows:
            self._state.note_prompt(len(prompt))
        return None

    def _drop_prompt(self) -> None:
        """The answer has begun. Without tools, another request is too rare to keep the prompt in memory for.

        It stays if upstream hasn't counted its tokens, since they would then be estimated from it.
        """
        if self._definitions or not (attempt := self._state.open_attempt):
            return
        if counted := sum(charge.prompt_tokens for charge in attempt.charges_so_far()):
            self._prompt, self._policy = b"", replace(self._policy, prompt_tokens=counted)

    async def _between_turns(self) -> Sequel | None:
        """Returns None once all is ready for another turn."""
        state = self._state
        ours = [self._calls.is_ours(block) for block, _ in state.last_calls()]
        goes_on = all(ours) if ours else is_paused(state.fold.drafts[-1]) and not self._plan.passthrough
        if goes_on and (end := past_the_cap(state, self._settings.max_turns)):
            return end
        waits = any(ours) and await self._calls.advance()
        if any(ours) and self._room.is_spent:
            return End("failed", self._room.failure().detail)
        if waits:
            return Wait()
        return None if goes_on else End("completed")

    async def _attempt(self) -> None:
        state, route = self._state, self._routes.current
        call, continuation, continuable = self._prepare()
        attempt = state.begin_attempt(route.model, route.credential, time.time())
        attempt.continuable = continuable
        if self._plan.mcp:  # After a crash, it must be known that this was sent.
            await self._box.save(durable=True)
        else:
            self._window.save_soon()

        def note_headers(response: httpx.Response) -> None:
            attempt.status, attempt.request_id = response.status_code, call.request_id
            if allowance := self._services.router.allowance_in(route, response.headers):
                self._box.note_allowance(allowance)
                self._window.save_soon()

        reader = Reader(state, attempt, self._window, self._room, continuation, self._drop_prompt)
        await stream_answer(call, reader, self._window, self._settings, note_headers)

    def _prepare(self) -> tuple[Call, Continuation | None, bool]:
        """The next request, what rewrites its events, and whether its answer could be continued in turn."""
        state, route, router = self._state, self._routes.current, self._services.router
        model = route.model if route.model != self._plan.models[0] else None
        body = next_request(self._prompt, state, model=model, tools=self._definitions)
        continuation, continuable = None, False
        if self._policy.on_interrupt == "continue" and not router.is_last_resort(route):
            request = RawObject(body.decode())
            continuable = can_be_continued(request.values, state.fold.drafts[: state.turns_finished])
            if continuable and state.unfinished:
                continuation = Continuation(state.unfinished, request, route.model)
                body = request.encode()
        call = router.prepare(route, self._plan.headers, streaming(body))
        if state.unfinished and not continuation:
            state.drop_unfinished()
            self._window.push()
        return call, continuation, continuable

    def _after_failure(self, failure: Failure) -> Retry | End | None:
        """None means: try again now, on the route that is now current. Any other retry queues again."""
        routes, state = self._routes, self._state
        if failure.overload:
            wait_ms = int(min(failure.retry_after or 0, _LONGEST_COOL_DOWN_S) * 1000)
            self._box.note_overload(Overload(routes.current, failure.type == "rate_limit_error", wait_ms))
        following = routes.after(failure)
        if failure.kind == "unfit":
            routes.set_aside()
            if following is None:
                return (
                    Retry(self._wait_asked_for() or 0) if routes.has_better else End("failed", failure.detail)
                )
            routes.move_to(following)
            return None
        if failure.kind == "unjoined":
            following = routes.current
        elif is_thread_lost(failure.detail) and state.turns_finished and not replays_thread(state):
            failure, following = replace(failure, retryable=True), routes.current
        elif failure.kind in ("refused", "malformed") and not failure.retryable and routes.has_better:
            routes.set_aside()
            failure = replace(failure, retryable=True, retry_after=self._wait_asked_for())

        then = recover(state, failure, self.policy(), time.time(), next_route=following is not None)
        if isinstance(then, End) or following is None:
            return then
        routes.move_to(following)
        self._window.save_soon()
        self._window.push(at_once=True)
        return None

    def _wait_asked_for(self) -> float | None:
        """The `retry-after` of the last failure, which was not waited out because another route was ready."""
        closed = [attempt for attempt in self._state.attempts if attempt.outcome]
        return (closed[-1].error or {}).get("retry_after") if closed else None
