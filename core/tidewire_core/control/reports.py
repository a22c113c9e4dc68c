"""Tell the operator what a generation has done, in log lines and spans."""

import structlog

from tidewire.protocol.jsonio import Json
from tidewire_core.generation import usage
from tidewire_core.generation.attempts import Attempt
from tidewire_core.generation.state import State
from tidewire_core.service import traces
from tidewire_core.service.settings import Settings
from tidewire_core.service.upstreams import load_upstreams
from tidewire_core.store.records import Record

log = structlog.get_logger()

# What OpenTelemetry's conventions call each type of upstream.
_PROVIDERS = {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai", "openai": "openai"}


def whose(record: Record) -> Json:
    """The fields that each log line about a generation has."""
    return {"generation": record.id, "tenant": record.plan.tenant, "customer": record.plan.customer}


def span_attributes(record: Record) -> Json:
    attributes = {f"tidewire.{name}": value for name, value in whose(record).items()}
    return attributes | {"gen_ai.conversation.id": record.plan.conversation}


def report_wait(record: Record, state: State, now: float) -> None:
    """A worker has claimed it, after a wait in the queue, a backoff or a wait for a person."""
    if traces.is_traced(record.plan.trace):
        began = state.released_at or record.order / 1e6
        answered = any(call.needs and call.turn == len(state.fold.drafts) - 1 for call in state.calls)
        name = "wait for answers" if answered and not state.failures else "queue wait"
        attributes = span_attributes(record) | {"tidewire.priority": record.plan.priority}
        traces.record(record.plan.trace, name, attributes, began=began, ended=now)


def report_attempt(record: Record, state: State, attempt: Attempt, settings: Settings) -> None:
    error = attempt.error["type"] if attempt.error else None
    log.info(
        "attempt ended", **whose(record), request_id=attempt.request_id, outcome=attempt.outcome, error=error
    )
    if not (traces.is_traced(record.plan.trace) and attempt.ended_at):
        return
    tokens = usage.total(attempt.charges)
    message = state.fold.drafts[attempt.turn].fields if attempt.outcome == "completed" else {}
    upstream = load_upstreams(settings).upstreams.get(attempt.upstream)
    began, first_token_at = attempt.started_at or attempt.ended_at, attempt.first_token_at
    attributes = {
        **span_attributes(record),
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDERS.get(upstream.type if upstream else "", "anthropic"),
        "gen_ai.request.model": attempt.model,
        "gen_ai.response.model": _name(message.get("model")),
        "gen_ai.response.id": _name(message.get("id")),
        "gen_ai.response.finish_reasons": [reason] if (reason := _name(message.get("stop_reason"))) else None,
        "gen_ai.response.time_to_first_chunk": first_token_at and first_token_at - began,
        "gen_ai.usage.input_tokens": sum(charge.prompt_tokens for charge in attempt.charges),
        "gen_ai.usage.output_tokens": tokens["output_tokens"],
        "gen_ai.usage.cache_creation.input_tokens": tokens["cache_creation_input_tokens"],
        "gen_ai.usage.cache_read.input_tokens": tokens["cache_read_input_tokens"],
        "http.response.status_code": attempt.status,
        "tidewire.upstream": attempt.upstream,
        "tidewire.request_id": attempt.request_id,
        "tidewire.turn": attempt.turn,
        "tidewire.outcome": attempt.outcome,
    }
    traces.record(
        record.plan.trace,
        f"chat {attempt.model}",
        attributes,
        began=began,
        ended=attempt.ended_at,
        kind="CLIENT",
        error=error,
    )


def _name(value: object) -> str | None:
    """Upstream may put anything in these fields."""
    return value[:256] if isinstance(value, str) else None
