"""Reads Claude's stream with Anthropic's SDK on aiohttp and uvloop, and emits a frame every 100 ms."""

import asyncio
import sys

import anthropic
import socketio
import uvloop
from aiohttp import web

port, redis_url, base_url = sys.argv[1:]
claude = anthropic.AsyncAnthropic(
    base_url=base_url, api_key="simulated", http_client=anthropic.DefaultAioHttpClient()
)
emitter = socketio.AsyncRedisManager(redis_url + "?max_connections=1000", write_only=True)
running = set()


async def generate(room, request):
    pieces, arrived, ended = [], asyncio.Event(), False

    async def flush():
        while True:
            await arrived.wait()
            arrived.clear()
            frame = {"text": "".join(pieces), **({"type": "generation.completed"} if ended else {})}
            pieces.clear()
            await emitter.emit("frame", frame, room=room, namespace="/")
            if "type" in frame:
                return
            await asyncio.sleep(0.1)

    flushing = asyncio.create_task(flush())
    extra = {"simulate": request.pop("simulate")}
    async for event in await claude.messages.create(**request, stream=True, extra_body=extra):
        if event.type == "content_block_delta":
            pieces.append(event.delta.text)
            arrived.set()
    ended = True
    arrived.set()
    await flushing


async def start(request):
    running.add(task := asyncio.create_task(generate(**await request.json())))
    task.add_done_callback(running.discard)
    return web.json_response({})


app = web.Application()
app.router.add_post("/", start)
web.run_app(app, host="127.0.0.1", port=int(port), loop=uvloop.new_event_loop(), access_log=None)
