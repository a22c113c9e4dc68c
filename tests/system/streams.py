"""Pieces of Claude's stream, for tests that give the simulator the exact body to send."""

import asyncio
import json

from tidewire.protocol.events import block_delta, block_start, block_stop

START = {
    "type": "message_start",
    "message": {"id": "m", "content": [], "usage": {"input_tokens": 5, "output_tokens": 1}},
}
TEXT = [block_start(0, {"type": "text", "text": ""}), block_delta(0, "text_delta", "Hello")]
END = [
    block_stop(0),
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
    {"type": "message_stop"},
]


def sse(*events):
    return "".join(
        f"event: x\ndata: {e if isinstance(e, str) else json.dumps(e, ensure_ascii=False)}\n\n"
        for e in events
    )


async def side_by_side(work, width=25):
    gate = asyncio.Semaphore(width)

    async def one(job):
        async with gate:
            return await job

    return await asyncio.gather(*map(one, work))
