"""From a caller's request to a stored generation."""

import json
import re

from starlette.requests import Request

from tidewire.errors import InvalidRequest, TidewireError
from tidewire.protocol.jsonio import RawObject
from tidewire_api.context import Context
from tidewire_core.generation.options import MessagesRequest, Options, ViewerRights, check_for_batch
from tidewire_core.generation.plan import ApiHeaders, Plan
from tidewire_core.service.targets import check_webhook_url
from tidewire_core.store.creating import Idempotency, NewGeneration
from tidewire_core.store.records import Record

DEFAULT_VERSION = "2023-06-01"
_HEADER_FORM = re.compile(r"[ -~]{0,2048}")
# Input is reserved at 3 bytes a token, which errs high, up to the largest context window.
_BYTES_PER_RESERVED_TOKEN = 3
_MOST_INPUT_TOKENS = 1_000_000


def api_headers(request: Request) -> ApiHeaders:
    values = []
    for name, default in (("anthropic-version", DEFAULT_VERSION), ("anthropic-beta", "")):
        values.append(",".join(request.headers.getlist(name)).strip() or default)
        if not _HEADER_FORM.fullmatch(values[-1]):
            raise InvalidRequest(f"{name}: must be at most 2048 printable ASCII characters")
    return ApiHeaders(*values)


def idempotency(request: Request, content: object) -> Idempotency | None:
    if (key := request.headers.get("idempotency-key")) is None:
        return None
    if not 0 < len(key := key.strip()) <= 1024:
        raise InvalidRequest("Idempotency-Key: must be 1 to 1024 characters")
    return Idempotency.of(key, json.dumps(content, sort_keys=True).encode())


def _check_request(request: RawObject, options: Options, within: str) -> MessagesRequest:
    values = request.values
    checked = MessagesRequest.check(
        {name: values[name] for name in MessagesRequest.model_fields if name in values}, within
    )
    tools = [] if values.get("tools") is None else values["tools"]
    if options.run_tools and not isinstance(tools, list):
        raise InvalidRequest(f"{within}tools: must be a list")
    for tool in tools if options.run_tools else ():
        if isinstance(tool, dict) and tool.get("name") in options.run_tools:
            raise InvalidRequest(f"run_tools: {tool['name']} is also in {within}tools; remove one of the two")
    if options.priority == "batch":
        check_for_batch(values, within)
    return checked


async def start(
    context: Context,
    tenant: str,
    request: RawObject,
    options: Options,
    headers: ApiHeaders,
    once: Idempotency | None,
    *,
    retry_of: str | None = None,
    passthrough: bool = False,
) -> Record:
    checked = _check_request(request, options, "" if passthrough else "request.")
    if options.webhook_url is not None:
        check_webhook_url(options.webhook_url, context.settings)
    request.discard("stream")
    prompt = request.encode()
    most_input = min(len(prompt) // _BYTES_PER_RESERVED_TOKEN, _MOST_INPUT_TOKENS)
    plan = Plan(
        tenant=tenant,
        priority=options.priority,
        models=tuple(dict.fromkeys([checked.model, *options.fallback_models])),
        headers=headers,
        bytes=len(prompt),
        reserve=most_input + min(checked.max_tokens, 10**9),
        deadline_ms=int((options.deadline or 0) * 1000),
        retention_ms=int(options.retention * 1000),
        log_ms=int(context.settings.log_retention_s * 1000),
        customer=options.customer,
        group=options.group,
        conversation=options.conversation,
        on_busy=options.on_busy,
        keep_request=options.keep_request,
        webhook=options.webhook_url is not None,
        unwatched=options.on_unwatched == "cancel",
        mcp=bool(request.values.get("mcp_servers")),
        passthrough=passthrough,
    )
    stored = {**dict(options), "viewer": dict(options.viewer), "retry_of": retry_of}
    return await context.generations.create(
        NewGeneration(plan=plan, options=stored, prompt=prompt, once=once)
    )


async def start_again(context: Context, id: str, once: Idempotency | None) -> Record:
    record, prompt = await context.generations.fetch(id), await context.generations.fetch_prompt(id)
    if record.status not in ("failed", "cancelled") or prompt is None:
        raise TidewireError(
            "conflict_error",
            f"Only a failed or cancelled generation can be retried; this is {record.status}.",
        )
    kept = {name: value for name, value in record.options.items() if name != "retry_of"}
    kept["viewer"] = {name: kept["viewer"][name] for name in ViewerRights.model_fields}
    options = Options.check(kept)
    tenant, headers = record.plan.tenant, record.plan.headers
    return await start(context, tenant, RawObject(prompt.decode()), options, headers, once, retry_of=id)
