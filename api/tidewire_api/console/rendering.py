"""Fill a view's template. Jinja escapes every value, so users' and models' text stays text."""

from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import urlencode

import anyio
from starlette.responses import HTMLResponse, Response

from tidewire.protocol.jsonio import Json
from tidewire_api.console import formats
from tidewire_api.console.plots import plots, tokens_of
from tidewire_api.console.reader import api_path

if TYPE_CHECKING:
    import jinja2

_ONE_AT_A_TIME = anyio.CapacityLimiter(1)
_HEADERS = {"cache-control": "no-store", "content-security-policy": "sandbox; default-src 'none'"}


def _address(view: str, asked: Json | None = None, **changes: object) -> str:
    """The link to a view. A parameter that is None or empty is left out."""
    given = {name: value for name, value in ((asked or {}) | changes).items() if value}
    return f"#{view}?{urlencode(given, errors='replace')}".removesuffix("?")


@cache
def _templates() -> "jinja2.Environment":
    import jinja2  # most API processes never show the console

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tidewire_api.console"), autoescape=True, trim_blocks=True
    )
    writers = (formats.dollars, formats.count, formats.duration, formats.exact_json, formats.short_json)
    templates.filters.update({write.__name__: write for write in writers})
    templates.filters.update(short_text=formats.short_text, tokens=tokens_of)
    templates.globals.update(address=_address, api_path=api_path, plots=plots)
    return templates


async def render(view: str, values: Json) -> Response:
    """Plots take tens of milliseconds, so a thread draws them while the event loop goes on."""

    def fill() -> bytes:
        return _templates().get_template(f"{view}.html").render(values).encode(errors="replace")

    return HTMLResponse(await anyio.to_thread.run_sync(fill, limiter=_ONE_AT_A_TIME), headers=_HEADERS)
