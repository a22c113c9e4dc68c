"""What the two kinds of tool have in common."""

from abc import ABC, abstractmethod
from typing import Any

from tidewire.protocol.jsonio import Json
from tidewire.tools import ToolContext

MAX_RESULT_BYTES = 1024 * 1024


class ToolFailed(Exception):
    """Its text is what the model is told."""


class Tool(ABC):
    def __init__(self, name: str, description: str, schema: Json, label: str, idempotent: bool) -> None:
        self.name = name
        self.label = label
        self.idempotent = idempotent
        self.definition = {"name": name, "description": description, "input_schema": schema}

    @abstractmethod
    async def call(self, input: Any, context: ToolContext) -> str:
        """Validate the input and run the tool, or raise ToolFailed."""
