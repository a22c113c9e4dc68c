"""The generations in one batch: their requests going in, and their results coming out."""

import asyncio
import time

from tidewire.errors import NotFound, TidewireError, Unavailable
from tidewire.protocol.fold import Draft, MalformedStream
from tidewire.protocol.jsonio import Json
from tidewire_core.control.commits import policy_of, prepare_commit
from tidewire_core.control.generations import Generations
from tidewire_core.control.prompts import assemble
from tidewire_core.generation.charges import Charge, charges_of
from tidewire_core.generation.history import is_paused
from tidewire_core.generation.recovery import End, Failure, Retry, recover
from tidewire_core.generation.state import State
from tidewire_core.generation.unfold import unfold
from tidewire_core.service.prices import prices_of
from tidewire_core.store import records
from tidewire_core.store.duties import batches
from tidewire_core.store.duties.batches import BatchLease
from tidewire_core.store.life import commits
from tidewire_core.store.life.claims import Claim
from tidewire_core.store.records import Record
from tidewire_worker.generation.next_request import asks_for_resumption, next_request
from tidewire_worker.generation.turns import past_the_cap
from tidewire_worker.upstreams import failures
from tidewire_worker.upstreams.router import Router

# A member's outcome is its message, or why it has none. None means that the batch was cancelled first.
Outcome = Draft | Failure | None

NO_RESULT = Failure("refused", "api_error", "The batch ended without a result for this request.")
_EXPIRED = Failure("refused", "timeout_error", "The batch expired before this request ran.")


class Members:
    """`upstream` is the name of the one that the batch goes to."""

    def __init__(self, generations: Generations, router: Router, lease: BatchLease, upstream: str) -> None:
        self._generations = generations
        self._store = generations.store
        self._settings = generations.store.settings
        self._router = router
        self._lease = lease
        self._upstream = upstream

    async def ids(self) -> list[str]:
        return await batches.members(self._lease)

    def id_in(self, line: Json) -> str | None:
        """A custom_id holds the tag too, so that it tells this batch from any other."""
        id, _, tag = str(line.get("custom_id")).partition("-")
        return id if tag == self._lease.tag else None

    async def requests(self) -> dict[str, bytes]:
        """The body of each member that still wants a result, by custom_id."""
        ids = await self.ids()
        found = await asyncio.gather(*map(self._request, ids))
        return {f"{id}-{self._lease.tag}": body for id, body in zip(ids, found, strict=True) if body}

    async def _request(self, id: str) -> bytes | None:
        try:
            if record := await self._record(id):
                return await self._body(record)
            await batches.drop_member(self._lease, id, [])
        except Unavailable:
            raise
        except TidewireError as error:
            await self._settle(id, Failure("refused", error.type, error.message, retryable=False))
        return None

    async def _body(self, record: Record) -> bytes:
        # The file may have changed since the generation was created.
        if self._upstream not in self._router.file.names_for(record.plan.tenant):
            message = f"The upstream for its batch, {self._upstream}, is no longer in its tenant's list."
            raise TidewireError("permission_error", message)
        if (prompt := await assemble(self._generations, record)) is None:
            raise TidewireError("api_error", "Redis lost this generation's request. Turn off eviction.")
        state = record.state()
        state.resumption = asks_for_resumption(prompt)
        dialect = self._router.upstreams[self._upstream].dialect
        return dialect.with_own_model(record.plan.models[0], next_request(prompt, state))

    async def _record(self, id: str) -> Record | None:
        """None if the generation has ended, or is no longer in this batch."""
        try:
            record = await records.fetch(self._store, id)
        except NotFound:
            return None
        return record if record.token == self._lease.tag.encode() else None

    async def take_results(self, batch_id: str, lines: list[Json], *, may_go_on: bool) -> None:
        """Unless they `may_go_on`, members that would need another batch are cancelled."""
        ours = [(id, self._outcome(line["result"])) for line in lines if (id := self.id_in(line))]
        await asyncio.gather(*(self._settle(id, outcome, batch_id, may_go_on) for id, outcome in ours))

    async def settle_rest(self, outcome: Failure | None, batch_id: str | None = None) -> None:
        await asyncio.gather(*(self._settle(id, outcome, batch_id) for id in await self.ids()))

    async def _settle(
        self, id: str, outcome: Outcome, batch_id: str | None = None, may_go_on: bool = True
    ) -> None:
        """Give a member its outcome. A second call for it changes nothing."""
        if record := await self._record(id):
            state = record.state()
            attempt = state.begin_attempt(record.plan.models[0], self._upstream, self._sent_s(), batch=True)
            attempt.request_id = batch_id
            if isinstance(outcome, Draft):
                attempt.tally.report(outcome.fields.get("usage"), final=True)
            then = self._sequel(record, state, outcome)
            if isinstance(then, Retry) and not may_go_on:
                then = End("cancelled")
            commit = prepare_commit(
                Claim(record, self._lease.tag.encode()), state, then, settings=self._settings
            )
            if await commits.send(self._store, commit) is not commits.Committed.REFUSED:
                return
        # It was cancelled or deleted meanwhile, but upstream has still billed it.
        await batches.drop_member(self._lease, id, await self._charges(id, outcome))

    def _sent_s(self) -> float:
        return float(self._lease.progress.get("sent") or self._lease.now_s)

    def _sequel(self, record: Record, state: State, outcome: Outcome) -> Retry | End:
        policy = policy_of(record, self._settings)
        if outcome is None:
            state.close_attempt("cancelled", time.time())  # It never ran, so there is nothing to estimate.
            return End("cancelled")
        if isinstance(outcome, Failure):
            return recover(state, outcome, policy, time.time())
        for event in unfold(outcome):
            state.emit(event)
        state.close_attempt("completed", time.time(), prompt_tokens=policy.prompt_tokens)
        if not is_paused(outcome):
            return End("completed")
        return past_the_cap(state, self._settings.max_turns) or Retry(0)

    async def _charges(self, id: str, outcome: Outcome) -> list[Charge]:
        if not isinstance(outcome, Draft) or not (model := await batches.model_of(self._lease, id)):
            return []
        charges = charges_of(model, outcome.fields.get("usage"), batch=True, message=outcome.build())
        return [prices_of(self._settings).priced(charge, self._upstream) for charge in charges]

    def _outcome(self, result: Json) -> Outcome:
        match result.get("type"):
            case "succeeded":
                try:
                    return Draft(result.get("message", ""), stopped=True)
                except MalformedStream as problem:
                    message = f"The batch's result is malformed: {problem}."
                    return Failure("malformed", "upstream_protocol_error", message)
            case "errored":
                credentials = self._router.upstreams[self._upstream].credentials
                return failures.of_error(credentials.hide_in(result.get("error")))
            case "canceled":
                return None
        return _EXPIRED
