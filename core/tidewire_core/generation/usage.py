"""The token counts that callers see: those of one attempt, or of a whole generation."""

from collections.abc import Sequence

from tidewire.protocol.jsonio import Json
from tidewire_core.generation.charges import TOKEN_FIELDS, Charge


def total(charges: Sequence[Charge]) -> Json:
    """It holds no cost, because viewers are given it too."""

    def summed(name: str) -> int:
        return sum(getattr(charge, name) for charge in charges)

    usage: Json = {name: summed(name) for name in TOKEN_FIELDS}
    usage["estimated"] = summed("estimated_tokens") > 0
    if any(charge.batch for charge in charges):
        usage["batch"] = True
    if for_an_hour := summed("cache_creation_1h_input_tokens"):
        usage["cache_creation"] = {
            "ephemeral_5m_input_tokens": usage["cache_creation_input_tokens"] - for_an_hour,
            "ephemeral_1h_input_tokens": for_an_hour,
        }
    server_tools = {name: summed(name) for name in ("web_search_requests", "web_fetch_requests")}
    if any(server_tools.values()):
        usage["server_tool_use"] = server_tools
    return usage
