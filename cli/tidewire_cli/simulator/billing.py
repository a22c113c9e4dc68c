"""The usage that the simulator reports. Kept apart from the worker's estimates, to catch them out."""

import hashlib
import math
import re
from collections.abc import Iterator
from typing import Any

from tidewire.protocol.fold import without
from tidewire.protocol.jsonio import Json, dumps
from tidewire_cli.simulator.checks import blocks_of
from tidewire_cli.simulator.script import Script

CHARACTERS_PER_TOKEN = 2.5
MEDIA_TOKENS = 1600
HIDDEN_TOKENS_PER_SECOND = 60
ADVISOR_TOKENS = {"input_tokens": 2000, "output_tokens": 700}
COMPACTION_TOKENS = {"input_tokens": 5000, "output_tokens": 300}

_BASE64_DATA = re.compile(rb'"data": ?"[A-Za-z0-9+/=]{64,}"')
_NOT_CACHED = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
_CACHED_PREFIXES = 100_000


def tokens(characters: int) -> int:
    return math.ceil(characters / CHARACTERS_PER_TOKEN)


def characters(tokens: int) -> int:
    return int(tokens * CHARACTERS_PER_TOKEN)


def prompt_tokens(encoded: bytes) -> int:
    """An image or a PDF costs the same whatever its size."""
    text, media = _BASE64_DATA.subn(b"", encoded)
    return tokens(len(text)) + media * MEDIA_TOKENS


def _prompt_blocks(request: Json) -> Iterator[tuple[str, Any]]:
    """Each part of a prompt with its role, in the order in which the API caches them."""
    yield from (("tools", tool) for tool in request.get("tools") or ())
    if request.get("system"):
        yield from (("system", block) for block in blocks_of({"content": request["system"]}))
    for message in request["messages"]:
        yield from ((message["role"], block) for block in blocks_of(message))


class PromptCache:
    """A prefix that ends at a `cache_control` is stored, and a later request that starts with it reads it."""

    def __init__(self) -> None:
        self._prefixes: dict[bytes, None] = {}

    def bill(self, request: Json, encoded: bytes) -> Json:
        """The input counts of a request's usage."""
        if b'"cache_control"' not in encoded:
            return {"input_tokens": prompt_tokens(encoded), **_NOT_CACHED}
        blocks = list(_prompt_blocks(request))
        digest = hashlib.sha256(dumps(request["model"]))
        total = longest_known = read = 0
        marked: list[tuple[int, Any]] = []
        for number, (role, block) in enumerate(blocks, 1):
            piece = dumps([role, without(block, ("cache_control",))])
            digest.update(piece)
            total += prompt_tokens(piece)
            if digest.digest() in self._prefixes:
                longest_known = total
            # The request's own `cache_control` applies to its last block.
            mark = block.get("cache_control") or (number == len(blocks) and request.get("cache_control"))
            if isinstance(mark, dict):
                read = longest_known
                marked.append((total, mark.get("ttl")))
                self._store(digest.digest())
        written, cached = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0}, read
        for end, ttl in marked:
            written[f"ephemeral_{'1h' if ttl == '1h' else '5m'}_input_tokens"] += max(end - cached, 0)
            cached = max(end, cached)
        return {
            "input_tokens": total - cached,
            "cache_creation_input_tokens": cached - read,
            "cache_read_input_tokens": read,
            "cache_creation": written,
        }

    def _store(self, prefix: bytes) -> None:
        self._prefixes[prefix] = None
        if len(self._prefixes) > _CACHED_PREFIXES:
            del self._prefixes[next(iter(self._prefixes))]


def _output_tokens(content: list[Json]) -> int:
    written = [block.get("text") or block.get("thinking") or "" for block in content]
    written += [dumps(block["input"]) for block in content if "input" in block]
    return sum(tokens(len(piece)) for piece in written)


def usage(content: list[Json], script: Script, input_usage: Json) -> Json:
    """As on the API, the top-level counts leave out compaction, the advisor and a model that declined."""
    kinds = [block["type"] for block in content]
    handover = kinds.index("fallback") if "fallback" in kinds else 0
    hidden = math.ceil((script.hidden_thinking or 0) * HIDDEN_TOKENS_PER_SECOND) if "thinking" in kinds else 0
    own = {**input_usage, "output_tokens": _output_tokens(content[handover:]) + hidden + 1}

    others: list[Json] = []
    last: Json = {"type": "message", **own}
    if "compaction" in kinds:
        others.append({"type": "compaction", **COMPACTION_TOKENS, **_NOT_CACHED})
    if "fallback" in kinds:
        block, written = content[handover], _output_tokens(content[:handover])
        others.append({**last, "model": block["from"]["model"], "output_tokens": written})
        last |= {"type": "fallback_message", "model": block["to"]["model"]}
    if "advisor_tool_result" in kinds:
        others.append({"type": "advisor_message", "model": script.advisor, **ADVISOR_TOKENS, **_NOT_CACHED})

    if others:
        own["iterations"] = [*others, last]
    if hidden:
        own["output_tokens_details"] = {"thinking_tokens": hidden}
    if searches := kinds.count("web_search_tool_result"):
        own["server_tool_use"] = {"web_search_requests": searches, "web_fetch_requests": 0}
    return own
