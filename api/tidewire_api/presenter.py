"""A generation as its tenant or a viewer sees it."""

from urllib.parse import urlencode

from starlette.requests import Request

from tidewire.protocol.fold import text_of, without
from tidewire.protocol.jsonio import Json
from tidewire_api.context import Context
from tidewire_core.generation.history import history
from tidewire_core.generation.options import Options
from tidewire_core.generation.views import text_message
from tidewire_core.service.clock import rfc3339
from tidewire_core.service.tokens import Grant
from tidewire_core.store import logs
from tidewire_core.store.records import Record
from tidewire_core.store.store import Store

_VIEWERS_OPTIONS = ("priority", "on_interrupt", "conversation", "display", "retry_of")
_BOOKKEEPING = ("uncounted_from", "kept_chars")


async def present(store: Store, record: Record, grant: Grant | None = None) -> Json:
    state = record.state()
    if record.running:
        state.fold = await logs.fold_log(store, record.id) or state.fold
    messages, outcome, ended_ms = state.fold.messages, record.outcome or {}, record.ended_ms
    message = messages[-1] if messages else None
    shown = {
        "id": record.id,
        "status": record.status,
        "created_at": rfc3339(record.order / 1e6),
        "ended_at": ended_ms and rfc3339(ended_ms / 1000),
        "expires_at": record.expires_ms and rfc3339(record.expires_ms / 1000),
        "text": text_of(messages),
        "message": text_message(message) if message and grant and grant.view == "text" else message,
        "stop_reason": outcome.get("stop_reason"),
        "continued": any("kept_chars" in attempt for attempt in state.attempts),
        "usage": state.usage,
        "error": outcome.get("error"),
    }
    if grant:
        return shown | {name: record.options.get(name) for name in _VIEWERS_OPTIONS}
    webhook = None
    if record.plan.webhook:
        webhook = record.webhook or {"state": "pending", "attempts": 0}
    return {
        **shown,
        **{name: record.options.get(name) for name in (*Options.model_fields, "retry_of")},
        "history": history(state.fold.drafts, state.calls, completed=record.status == "completed")
        if outcome
        else [],
        "attempts": [{"error": None, "dropped": None, **without(a, _BOOKKEEPING)} for a in state.attempts],
        "webhook": webhook,
    }


async def present_id(context: Context, id: str, grant: Grant | None = None) -> Json:
    return await present(context.store, await context.generations.fetch(id), grant)


def access(context: Context, request: Request, grant: Grant) -> Json:
    """A token, and addresses that are ready to open with it."""
    token, settings = context.tokens.mint(grant), context.settings
    subject = {"generation": grant.generation} if grant.generation else {"conversation": grant.conversation}
    socket = settings.ws_url.removesuffix("/v1/ws")
    found = {"token": token, "ws_url": f"{socket}/v1/ws?{urlencode(subject)}&token={token}"}
    if grant.generation:
        base = settings.public_url or str(request.base_url).rstrip("/")
        found["events_url"] = f"{base}/v1/generations/{grant.generation}/events?token={token}"
    return found
