"""Generations in the formats of Vercel's AI SDK: its UI message stream, and its UI messages."""

from tidewire_api.ai_sdk.messages import ui_messages
from tidewire_api.ai_sdk.responses import response

__all__ = ["response", "ui_messages"]
