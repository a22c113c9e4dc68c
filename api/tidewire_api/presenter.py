"""A generation as its tenant or a viewer sees it."""

from urllib.parse import urlencode

from starlette.requests import Request

from tidewire.protocol.fold import text_of
from tidewire.protocol.jsonio import Json
from tidewire_api import schemas
from tidewire_api.context import Context
from tidewire_core.generation.options import Options
from tidewire_core.generation.state import State
from tidewire_core.generation.views import Sight
from tidewire_core.service.clock import rfc3339
from tidewire_core.service.tokens import Grant, sight_of
from tidewire_core.store.life import logs
from tidewire_core.store.records import Record


async def current_state(context: Context, record: Record) -> State:
    """The messages of a running generation are in its log, not in its record."""
    state = record.state()
    if record.running:
        state.fold = await logs.fold_log(context.store, record.id) or state.fold
    return state


async def present(context: Context, record: Record, grant: Grant | None = None) -> Json:
    return describe(record, await current_state(context, record), grant)


def describe(record: Record, state: State, grant: Grant | None) -> Json:
    shown = vars(_for_viewers(record, state, sight_of(grant)))
    if grant:
        return shown
    options = {name: record.options.get(name) for name in Options.model_fields if name not in shown}
    return shown | options | _for_the_tenant(record, state)


def _for_viewers(record: Record, state: State, sight: Sight) -> schemas.Generation:
    messages, outcome, options = state.fold.messages, record.outcome or {}, record.options
    waiting = state.pending_calls() if record.status == "requires_action" else []
    return schemas.Generation(
        id=record.id,
        status=record.status,
        created_at=rfc3339(record.order / 1e6),
        ended_at=_time(record.ended_ms),
        expires_at=_time(record.expires_ms),
        text=text_of(messages),
        message=sight.message(messages[-1]) if messages else None,
        stop_reason=outcome.get("stop_reason"),
        pending_calls=[sight.call(call, waiting=True) for call in waiting],
        continued=state.continued,
        usage=state.usage,
        error=sight.error(outcome["error"]) if outcome.get("error") else None,
        priority=options["priority"],
        on_interrupt=options["on_interrupt"],
        conversation=options.get("conversation"),
        display=options.get("display"),
        follows=record.follows,
        retry_of=options.get("retry_of"),
    )


def _for_the_tenant(record: Record, state: State) -> Json:
    webhook = record.webhook or {"state": "pending", "attempts": 0}
    completed = record.status == "completed"
    return {
        "history": state.history(completed=completed) if record.outcome else [],
        "attempts": state.shown_attempts(rfc3339),
        "calls": state.shown_calls(rfc3339),
        "usage": state.usage | {"cost_usd": state.cost_usd},
        "webhook": webhook if record.plan.webhook else None,
    }


def _time(milliseconds: int | None) -> str | None:
    return None if milliseconds is None else rfc3339(milliseconds / 1000)


def access(context: Context, request: Request, grant: Grant) -> Json:
    token, settings = context.tokens.mint(grant), context.settings
    base = settings.public_url or str(request.base_url).rstrip("/")
    subject = {"generation": grant.generation} if grant.generation else {"conversation": grant.conversation}
    # The token is URL-safe as it is, and too long to quote at each create.
    ws_url = f"{settings.ws_url.removesuffix('/v1/ws')}/v1/ws?{urlencode(subject)}&token={token}"
    if grant.can_list or grant.can_respond:  # a client that is given only this address must find the API too
        ws_url += "&" + urlencode({"api": base})
    shown = schemas.Access(token=token, ws_url=ws_url)
    if grant.generation:
        shown.events_url = f"{base}/v1/generations/{grant.generation}/events?token={token}"
    return {name: value for name, value in vars(shown).items() if value is not None}
