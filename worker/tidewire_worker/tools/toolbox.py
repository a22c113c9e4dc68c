"""The operator's tools, and who may use each."""

from tidewire.errors import InvalidRequest, SetupError, TidewireError
from tidewire_core.service.settings import Settings, split_list
from tidewire_worker.http.client import plain_client
from tidewire_worker.tools.base import Tool
from tidewire_worker.tools.loading import http_tools, python_tools


def _may_use(tool: Tool, tenant: str, sole: bool, settings: Settings) -> bool:
    """Tenants share a tool only if the operator has said so."""
    if allowed := tool.tenants or split_list(settings.tool_tenants):
        return tenant in allowed or "*" in allowed
    return sole or set(settings.tenant_of_key.values()) == {tenant}


class Toolbox:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client = None
        loaded = python_tools(settings) if settings.tools else []
        if settings.http_tools:
            self._client = plain_client()
            loaded += http_tools(settings.http_tools, settings, self._client)
        self._tools: dict[str, Tool] = {}
        for tool in loaded:
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise SetupError(f"Two tools are named {tool.name}; rename one.")

    def pick(self, names: list[str], tenant: str, *, sole: bool = False) -> dict[str, Tool]:
        """The tools that a generation names, if its tenant may use them all.

        `sole` is whether the API knew no other tenant. A worker needn't have the API's keys to find out.
        """
        if unknown := [name for name in names if name not in self._tools]:
            raise InvalidRequest(
                f"run_tools: the worker has no tool named {', '.join(unknown)}. "
                "Check the name, and TIDEWIRE_TOOLS and TIDEWIRE_HTTP_TOOLS on the worker."
            )
        tools = {name: self._tools[name] for name in names}
        for tool in tools.values():
            if not _may_use(tool, tenant, sole, self._settings):
                where = "the tool's own `tenants`" if tool.tenants else "TIDEWIRE_TOOL_TENANTS on the worker"
                raise TidewireError(
                    "permission_error",
                    f"run_tools: the tenant {tenant} may not use {tool.name}. Add that tenant to {where}.",
                )
        return tools

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()
