"""Commands that act on the whole deployment, through Redis."""

import asyncio
from contextlib import closing

import typer

from tidewire_cli.commands.shared import Priorities, Priority, chosen, settings_or_dev


def _set_paused(priorities: list[Priority] | None, *, paused: bool) -> None:
    from tidewire_core.store.fleet import pausing
    from tidewire_core.store.store import Store

    async def run() -> list[str]:
        with closing(Store(settings_or_dev("redis_url"))) as store:
            await pausing.set_paused(store, chosen(priorities), paused=paused)
            return list(await pausing.paused_since(store))

    held = asyncio.run(run())
    print(f"Paused: {', '.join(held)}. Running work goes on." if held else "Nothing is paused.")


def pause(priority: Priorities = None) -> None:
    """Start no more work, for any tenant. Running work goes on, and deadlines stand still."""
    _set_paused(priority, paused=True)


def resume(priority: Priorities = None) -> None:
    """Start work again after a pause."""
    _set_paused(priority, paused=False)


def status() -> None:
    """Show workers, queues, viewers and recent failures."""
    from tidewire_cli import inspection

    asyncio.run(inspection.status(settings_or_dev("redis_url")))


def doctor() -> None:
    """Check the settings, Redis, the workers, and streaming through the public addresses."""
    from tidewire_cli.inspection import Doctor

    raise typer.Exit(0 if asyncio.run(Doctor(settings_or_dev("redis_url")).examine()) else 1)
