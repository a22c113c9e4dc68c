"""The token counts that callers see: those of one attempt, or of a whole generation."""

from collections.abc import Sequence

from tidewire.protocol.jsonio import Json
from tidewire_core.generation.charges import TOKEN_FIELDS, Charge

_SERVER_TOOLS = ("web_search_requests", "web_fetch_requests")
_COUNTS = (*TOKEN_FIELDS, *_SERVER_TOOLS, "estimated_tokens", "cache_creation_1h_input_tokens")


def total(charges: Sequence[Charge]) -> Json:
    """It holds no cost, because viewers are given it too."""
    sums = dict.fromkeys(_COUNTS, 0)
    for charge in charges:
        for name in _COUNTS:
            sums[name] += getattr(charge, name)
    usage: Json = {name: sums[name] for name in TOKEN_FIELDS}
    usage["estimated"] = sums["estimated_tokens"] > 0
    if any(charge.batch for charge in charges):
        usage["batch"] = True
    if for_an_hour := sums["cache_creation_1h_input_tokens"]:
        usage["cache_creation"] = {
            "ephemeral_5m_input_tokens": usage["cache_creation_input_tokens"] - for_an_hour,
            "ephemeral_1h_input_tokens": for_an_hour,
        }
    server_tools = {name: sums[name] for name in _SERVER_TOOLS}
    if any(server_tools.values()):
        usage["server_tool_use"] = server_tools
    return usage
