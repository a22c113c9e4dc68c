"""python-socketio on Redis."""

import sys

import socketio
import uvloop
from aiohttp import web

port, redis_url = sys.argv[1:]
server = socketio.AsyncServer(client_manager=socketio.AsyncRedisManager(redis_url), async_mode="aiohttp")


@server.event
async def connect(sid, _environ, auth):
    await server.enter_room(sid, auth["room"])


server.attach(app := web.Application())
web.run_app(
    app, host="127.0.0.1", port=int(port), loop=uvloop.new_event_loop(), access_log=None, backlog=16384
)
