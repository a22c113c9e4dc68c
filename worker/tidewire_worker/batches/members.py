"""The generations in one batch: their requests going in, and their results coming out."""

import asyncio
import time

from tidewire.errors import NotFound
from tidewire.protocol.fold import Draft, MalformedStream
from tidewire.protocol.jsonio import Json
from tidewire_core.control.commits import policy_of, prepare_commit
from tidewire_core.generation import usage
from tidewire_core.generation.recovery import End, Failure, Retry, recover
from tidewire_core.generation.state import State
from tidewire_core.generation.unfold import unfold
from tidewire_core.store import batches, commits, records
from tidewire_core.store.claims import Claim
from tidewire_core.store.records import Record
from tidewire_core.store.store import Store
from tidewire_worker import metrics
from tidewire_worker.generation.next_request import next_request
from tidewire_worker.generation.run import past_the_cap
from tidewire_worker.upstreams import failures

NO_RESULT = Failure("refused", "api_error", "The batch ended without a result for this request.")
_EXPIRED = Failure("refused", "timeout_error", "The batch expired or was cancelled before this request ran.")
_PROMPT_LOST = Failure("refused", "api_error", "Redis lost this generation's request.", retryable=False)


class Members:
    def __init__(self, store: Store, tag: str) -> None:
        self._store = store
        self._tag = tag

    async def ids(self) -> list[str]:
        return await batches.members(self._store, self._tag)

    def id_in(self, line: Json) -> str | None:
        """A custom_id holds the tag too, so that it tells this batch from any other."""
        id, _, tag = str(line.get("custom_id")).partition("-")
        return id if tag == self._tag else None

    async def requests(self) -> dict[str, bytes]:
        """The body of each member that still wants a result, by custom_id."""
        ids = await self.ids()
        found = await asyncio.gather(*map(self._request, ids))
        return {f"{id}-{self._tag}": body for id, body in zip(ids, found, strict=True) if body}

    async def _request(self, id: str) -> bytes | None:
        record, prompt = await self._record(id), await records.fetch_prompt(self._store, id)
        if record and prompt:
            return next_request(prompt, record.state())
        await self.settle(id, _PROMPT_LOST)
        return None

    async def _record(self, id: str) -> Record | None:
        try:
            record = await records.fetch(self._store, id)
        except NotFound:
            return None
        return record if record.token == self._tag.encode() else None

    async def take_results(self, batch_id: str, lines: list[Json]) -> None:
        ours = [(id, line["result"]) for line in lines if (id := self.id_in(line))]
        await asyncio.gather(*(self.settle(id, _outcome(result), batch_id) for id, result in ours))

    async def settle_rest(self, failure: Failure, batch_id: str | None = None) -> None:
        await asyncio.gather(*(self.settle(id, failure, batch_id) for id in await self.ids()))

    async def settle(self, id: str, outcome: Draft | Failure, batch_id: str | None = None) -> None:
        """Give a member its outcome. A second call for it changes nothing."""
        counts = usage.no_usage() | {"batch": True}
        if isinstance(outcome, Draft):
            usage.report(counts, outcome.fields.get("usage"))
        if record := await self._record(id):
            claim, state = Claim(record, self._tag.encode()), record.state()
            attempt = state.begin_attempt(record.plan.models[0], "primary")
            attempt.update(usage=counts, request_id=batch_id)
            commit = prepare_commit(claim, state, self._then(claim, state, outcome))
            if await commits.send(self._store, commit) is not commits.Committed.REFUSED:
                metrics.count_attempt(attempt)
                return
        # It was cancelled or deleted meanwhile, but upstream has still billed it.
        charges = [usage.charge("", counts)] if isinstance(outcome, Draft) else []
        await batches.drop_member(self._store, self._tag, id, charges)

    def _then(self, claim: Claim, state: State, outcome: Draft | Failure) -> Retry | End:
        if isinstance(outcome, Failure):
            return recover(state, outcome, policy_of(claim.record, self._store.settings), time.time())
        for event in unfold(outcome):
            state.emit(event)
        state.close_attempt("completed")
        state.failures = 0
        if outcome.fields.get("stop_reason") != "pause_turn":
            return End("completed")
        return past_the_cap(state, self._store.settings.max_turns) or Retry(0)


def _outcome(result: Json) -> Draft | Failure:
    if result.get("type") == "succeeded":
        try:
            return Draft(result.get("message", ""), stopped=True)
        except MalformedStream as problem:
            return Failure(
                "malformed", "upstream_protocol_error", f"The batch's result is malformed: {problem}."
            )
    if result.get("type") == "errored":
        response = result.get("error")
        return failures.of_error(response.get("error") if isinstance(response, dict) else None)
    return _EXPIRED
