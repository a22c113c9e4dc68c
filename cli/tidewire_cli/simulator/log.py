"""The log of the requests that the simulator has had, which tests read."""

import secrets
import time
from collections import deque
from typing import Any

from aiohttp import web

from tidewire.protocol.jsonio import Json
from tidewire_cli.simulator.script import Script

_ENTRIES = 200_000
_BODY_BYTES = 64 * 1024
_SECRET_HEADERS = ("authorization", "x-api-key", "api-key", "x-amz-security-token")
_SHOWN_OF_A_SECRET = 6


class RequestLog:
    def __init__(self) -> None:
        self._entries: deque[Json] = deque(maxlen=_ENTRIES)

    def add(self, request: web.Request, body: bytes, script: Script, **fields: Any) -> Json:
        """Returns the new entry, which the caller fills in as the answer goes on."""
        headers = {name.lower(): value for name, value in request.headers.items()}
        for name in headers.keys() & _SECRET_HEADERS:  # anyone may read the log, and the key may be real
            headers[name] = "…" + headers[name][-_SHOWN_OF_A_SECRET:]
        entry: Json = {
            "key": script.key,
            "request_id": f"req_sim{secrets.token_hex(10)}",
            "path": request.path,
            "headers": {name: value for name, value in headers.items() if name.startswith("anthropic-")},
            "all_headers": headers,
            "body": body.decode(errors="replace") if script.log_body or len(body) <= _BODY_BYTES else None,
            "body_bytes": len(body),
            "started": time.time(),
            "closed": None,
            "finished": False,
            "status": 200,
            **fields,
        }
        if tls := request.get_extra_info("ssl_object"):
            entry["tls_resumed"] = tls.session_reused
        self._entries.append(entry)
        return entry

    def entries(self, key: str | None) -> list[Json]:
        return [entry for entry in self._entries if key is None or entry["key"] == key]
