"""Do for tools what Django does for its views. Without Django, none of this does anything."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from importlib import import_module


def set_up() -> None:
    """Load the project's apps, so that the tools' module can import models."""
    if os.environ.get("DJANGO_SETTINGS_MODULE") and importlib.util.find_spec("django"):
        import_module("django").setup()


def _is_in_use() -> bool:
    return "django.db" in sys.modules and import_module("django.conf").settings.configured


def _close_old_connections() -> None:
    if _is_in_use():
        import_module("django.db").close_old_connections()


@contextlib.contextmanager
def tidy_connections() -> Iterator[None]:
    """Close this thread's connections if they are broken or past CONN_MAX_AGE, as around a request."""
    _close_old_connections()
    try:
        yield
    finally:
        _close_old_connections()


async def tidy_async_connections() -> None:
    """The async ORM runs every query on one thread, whose connection would otherwise stay broken."""
    if _is_in_use():
        await import_module("asgiref.sync").sync_to_async(_close_old_connections)()
