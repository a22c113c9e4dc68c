"""From a caller's request to a stored generation."""

import json
import re
from typing import NamedTuple

from starlette.requests import Request

from tidewire.errors import InvalidRequest, TidewireError
from tidewire.protocol.fold import without
from tidewire.protocol.jsonio import Json, RawObject, dumps
from tidewire_api import following
from tidewire_api.context import Context
from tidewire_api.following import Past
from tidewire_core.control.commits import seed_for_retry
from tidewire_core.generation.options import LATEST, MessagesRequest, Options, check_for_batch
from tidewire_core.generation.plan import ApiHeaders, Plan
from tidewire_core.service import traces
from tidewire_core.service.targets import check_webhook_url
from tidewire_core.store.life.creating import Idempotency, NewGeneration, Seed
from tidewire_core.store.records import Record

DEFAULT_VERSION = "2023-06-01"
_HEADER_FORM = re.compile(r"[ -~]{0,2048}")


class Asked(NamedTuple):
    """All that a caller gave for one generation."""

    tenant: str
    request: RawObject
    options: Options
    headers: ApiHeaders
    once: Idempotency | None
    passthrough: bool = False  # it came to /v1/messages
    retry_of: str | None = None


def api_headers(request: Request) -> ApiHeaders:
    def header(name: str) -> str:
        value = ",".join(request.headers.getlist(name)).strip()
        if not _HEADER_FORM.fullmatch(value):
            raise InvalidRequest(f"{name}: must be at most 2048 printable ASCII characters")
        return value

    return ApiHeaders(
        version=header("anthropic-version") or DEFAULT_VERSION,
        beta=header("anthropic-beta"),
        user_profile_id=header("anthropic-user-profile-id"),
    )


def idempotency(request: Request, content: object) -> Idempotency | None:
    if (key := request.headers.get("idempotency-key")) is None:
        return None
    if not 0 < len(key := key.strip()) <= 1024:
        raise InvalidRequest("Idempotency-Key: must be 1 to 1024 characters")
    return Idempotency.of(key, json.dumps(content, sort_keys=True).encode())


def check_options(context: Context, given: Json, within: str = "") -> Options:
    return Options.check({"retention": context.settings.retention_s, **given}, within)


async def start(context: Context, request: Request, asked: Asked) -> Record:
    _check(context, asked)
    past = Past()
    if asked.options.follows:
        repeated_bytes = len(dumps(without(asked.request.values, ("messages",))))
        past = await following.of_create(context.generations, asked.tenant, asked.options, repeated_bytes)
    return await _store(context, request, asked, past, None)


async def start_again(context: Context, request: Request, id: str) -> Record:
    once = idempotency(request, {"retry_of": id})
    record = await context.generations.fetch(id)
    async with context.bodies.hold(record.plan.bytes):
        can_retry = record.status in ("failed", "cancelled")
        prompt = await context.generations.fetch_prompt(id) if can_retry else None
        if prompt is None:
            message = f"Only a failed or cancelled generation can be retried; this is {record.status}."
            raise TidewireError("conflict_error", message)
        options = Options.check(without(record.options, ("retry_of",)) | {"follows": record.follows})
        plan = record.plan
        asked = Asked(plan.tenant, RawObject(prompt.decode()), options, plan.headers, once, retry_of=id)
        _check(context, asked)
        past = await following.of_retry(context.generations, record)
        return await _store(context, request, asked, past, seed_for_retry(record))


def _check(context: Context, asked: Asked) -> None:
    values, options = asked.request.values, asked.options
    within = "" if asked.passthrough else "request."
    context.upstreams.names_for(asked.tenant)  # raises for a tenant that has no upstream
    MessagesRequest.check(
        {name: values[name] for name in MessagesRequest.model_fields if name in values}, within
    )
    if options.run_tools or options.client_tools:
        _check_tools(values.get("tools"), options)
    if options.priority == "batch":
        check_for_batch(values, within)
    if options.webhook_url is not None:
        check_webhook_url(options.webhook_url, context.settings)


def _check_tools(tools: object, options: Options) -> None:
    if not isinstance(tools, list | None):
        raise InvalidRequest("request.tools: must be a list")
    defined = [tool.get("name") for tool in tools or () if isinstance(tool, dict)]
    for name in options.run_tools:
        if name in defined:
            raise InvalidRequest(f"run_tools: {name} is also in request.tools; remove one of the two")
    for name in options.client_tools:
        if name not in defined:
            raise InvalidRequest(f"client_tools: {name} isn't in request.tools; define it there")


async def _store(context: Context, request: Request, asked: Asked, past: Past, seed: Seed | None) -> Record:
    options = asked.options
    asked.request.discard("stream")
    prompt = asked.request.encode()
    with traces.of_create(
        request.headers, {"tidewire.tenant": asked.tenant, "tidewire.customer": options.customer}
    ):
        new = NewGeneration(
            plan=_plan(context, asked, past, len(prompt)),
            options={**vars(options), "viewer": vars(options.viewer), "retry_of": asked.retry_of},
            prompt=prompt,
            once=asked.once,
            parent=past.parent,
            follows_latest=options.follows == LATEST,
            seed=seed,
        )
        record = await context.generations.create(new)
        traces.note({"tidewire.generation": record.id})
    return record


def _plan(context: Context, asked: Asked, past: Past, prompt_bytes: int) -> Plan:
    tenant, values, options = asked.tenant, asked.request.values, asked.options
    reservation = context.prices.reserve(tenant, values, options, earlier_tokens=past.tokens)
    return Plan(
        tenant=tenant,
        priority=options.priority,
        models=tuple(dict.fromkeys([values["model"].strip(), *options.fallback_models])),
        headers=asked.headers,
        bytes=prompt_bytes,
        history_bytes=past.bytes,
        reserve=reservation.tokens,
        reserve_usd=reservation.nanodollars,
        unpriced=reservation.unpriced,
        deadline_ms=int((options.deadline or 0) * 1000),
        retention_ms=int(options.retention * 1000),
        log_ms=int(context.settings.log_retention_s * 1000),
        customer=options.customer,
        group=options.group,
        conversation=options.conversation,
        on_busy=options.on_busy,
        keep_request=options.keep_request,
        batch_upstream=context.upstreams.batch_upstream_for(tenant) if options.priority == "batch" else None,
        sole_tenant=bool(options.run_tools) and context.has_one_tenant,
        webhook=options.webhook_url is not None,
        unwatched=options.on_unwatched == "cancel",
        mcp=bool(values.get("mcp_servers")),
        passthrough=asked.passthrough,
        trace=traces.current(),
    )
