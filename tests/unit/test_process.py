"""A process's background tasks."""

import asyncio
import contextlib

from tidewire_core.service.process import Tasks


async def test_closing_stops_a_task_that_swallows_its_first_cancellation():
    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    tasks = Tasks()
    task = tasks.spawn(stubborn())
    await asyncio.sleep(0)
    done, _ = await asyncio.wait([asyncio.create_task(tasks.close())], timeout=30)
    assert done and task.cancelled()
