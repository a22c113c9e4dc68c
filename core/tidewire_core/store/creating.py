"""Store a new generation."""

import hashlib
import secrets
from base64 import b32encode
from dataclasses import dataclass

from tidewire.errors import TidewireError, Unavailable
from tidewire.protocol.jsonio import Json, dumps
from tidewire_core.generation.plan import Plan
from tidewire_core.store.records import FORMAT, Record, dump_options, fetch
from tidewire_core.store.store import Store

_UPLOAD_MS = 60_000


class Busy(TidewireError):
    def __init__(self, live: str) -> None:
        message = f"conversation: {live} is still running in it. Wait, or set on_busy to cancel_previous."
        super().__init__("conflict_error", message)
        self.live = live


@dataclass(frozen=True)
class Idempotency:
    key: str
    body: bytes  # equal for equal requests


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


async def create(store: Store, plan: Plan, options: Json, prompt: bytes, once: Idempotency | None) -> Record:
    """Returns the new generation, or the one that the idempotency key already stands for."""
    id = "gen_" + b32encode(secrets.token_bytes(15)).decode().lower()
    params = {"id": id}
    if once:
        plan["idempotency"], params["digest"] = _digest(once.key.encode()), _digest(once.body)
    fields = {
        "format": b"%d" % FORMAT,
        "status": b"queued",
        "plan": dumps(plan),
        "options": dump_options(options),
    }
    queued = dumps([{"type": "generation.queued", "display": options.get("display")}])
    link = store.prompt_link
    upload = link.call("SET", store.keys("upload", id=id), prompt, "PX", _UPLOAD_MS)
    upload.add_done_callback(lambda sent: sent.exception())  # if it fails, so does the create behind it
    match await store.run(
        "create", params, fields["plan"], fields["options"], queued, link=link, durable=True
    ):
        case [b"created", order]:
            return Record(id, fields | {"order": order})
        case [b"repeat", first]:
            return await fetch(store, first.decode())
        case [b"busy", live]:
            raise Busy(live.decode())
        case [b"mismatch"]:
            raise TidewireError(
                "idempotency_error", "Idempotency-Key: it was used with a different body; use a new key."
            )
        case [b"queue", limit]:
            message = f"customer: its max_queued of {limit} is reached. Try again when some have started."
            raise TidewireError("queue_limit_error", message, retry_after=2)
        case [b"budget", limit, resets_ms]:
            message = (
                f"customer: this request may use {plan['reserve']} tokens, more than is left of its "
                f"tokens_per_day of {limit}. The budget resets at 00:00 UTC; or lower max_tokens."
            )
            raise TidewireError("budget_limit_error", message, retry_after=resets_ms / 1000)
        case _:
            raise Unavailable(f"Redis is too full to take {plan['priority']} work; try again later.")
