"""The least that Tidewire's libraries cost for a chat.

    python_floor.py ROLE HTTP_PORT SOCKET_PORT REDIS_URL UPSTREAM

It stores the prompt, streams the answer through Tidewire's own transport, and logs and publishes a frame
every 100 ms. It has no keys, tokens, checks, admission, leases, results, metering, replay or recovery.
A `front` serves HTTP and sockets, and sends each chat to a `worker` through Celery.
An `alone` does it all in one process, with no Celery.
"""

import asyncio
import sys
import threading

import httpx
import orjson
import uvicorn
import uvloop
from websockets.server import ServerProtocol

from tidewire_broadcaster.framing import as_message
from tidewire_core.control import dispatch
from tidewire_core.service import memory
from tidewire_core.service.process import Tasks
from tidewire_core.service.settings import Settings
from tidewire_core.store.redis.endpoint import Endpoint
from tidewire_core.store.redis.link import Link
from tidewire_core.store.redis.subscriber import Subscriber
from tidewire_worker.consuming import FuturePool
from tidewire_worker.frames.clock import TICKS_PER_WINDOW, WindowClock
from tidewire_worker.generation.decoder import plain_text
from tidewire_worker.generation.next_request import streaming
from tidewire_worker.http.transport import Transport

role, port, socket_port, redis_url, upstream = sys.argv[1:]
URL = httpx.URL(f"{upstream}/v1/messages")
HEADERS = {"content-type": "application/json", "x-api-key": "simulated", "anthropic-version": "2023-06-01"}

app = dispatch.make_app(Settings.model_construct(redis_url=redis_url))
redis, transport, tasks, viewers = Link(Endpoint(redis_url).connect, 10), Transport(), Tasks(), {}


class Answer:
    def __init__(self, room, body):
        self.room, self.body, self.text, self.rest = room, body, "", b""

    def feed(self, chunk):
        if not self.rest and (text := plain_text(chunk, 0, "text_delta")):
            self.text += text
            return False
        *events, self.rest = (self.rest + chunk).split(b"\n\n")
        for event in events:
            if event.startswith(b"event: content_block_delta"):
                self.text += orjson.loads(event.partition(b"data: ")[2])["delta"]["text"]
        if self.text and not self.body.muted:
            self.body.mute(True)
            self.publish()
            clock.at(clock.tick() + TICKS_PER_WINDOW, self.look)
        return False

    def look(self, tick):
        if self.body.read_now():
            self.publish()
            clock.at(tick + TICKS_PER_WINDOW, self.look)

    def publish(self, **more):
        frame, self.text = orjson.dumps({"text": self.text, **more}), ""
        redis.call("XADD", f"log:{self.room}", "*", "e", frame)
        redis.call("PUBLISH", "frames", b"%b %b" % (self.room.encode(), frame))


async def generate(room, prompt=None):
    content = streaming(prompt or await redis.call("GET", f"prompt:{room}"))
    response = await transport.handle_async_request(
        httpx.Request("POST", URL, headers=HEADERS, content=content)
    )
    answer = Answer(room, response.extensions["body"])
    await answer.body.stream_to(answer.feed)
    await response.aclose()
    answer.publish(type="generation.completed")
    redis.call("UNLINK", f"prompt:{room}", f"log:{room}")


class Viewer(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.handshake, self.room = transport, ServerProtocol(), None

    def data_received(self, data):
        self.handshake.receive_data(data)
        for request in self.handshake.events_received() if self.room is None else ():
            self.handshake.send_response(self.handshake.accept(request))
            self.transport.writelines(self.handshake.data_to_send())
            self.room = request.path[1:].encode()
            viewers[self.room] = self.transport.write

    def connection_lost(self, _error):
        viewers.pop(self.room, None)


def deliver(_channel, message):
    room, _, frame = message.partition(b" ")
    viewers[room](as_message(b"", frame))


async def create(_scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message["body"], message["more_body"]
    asked = orjson.loads(body)
    room, prompt = asked["room"], orjson.dumps(asked["request"])
    await redis.call("SET", f"prompt:{room}", prompt)
    if role == "alone":
        tasks.spawn(generate(room, prompt))
    else:
        sender([(room, "interactive")])
    await send({"type": "http.response.start", "status": 202, "headers": [(b"content-length", b"0")]})
    await send({"type": "http.response.body"})


async def serve():
    subscriber = Subscriber(Endpoint(redis_url), deliver, lambda _: None)
    subscriber.add(b"frames")
    tasks.repeat(subscriber.listen, 0.2)
    await loop.create_server(Viewer, "127.0.0.1", int(socket_port), backlog=4096)
    quiet = {"log_level": "warning", "lifespan": "off", "proxy_headers": False}
    await uvicorn.Server(uvicorn.Config(create, port=int(port), timeout_keep_alive=75, **quiet)).serve()


def work():
    @app.task(name=dispatch.TASK)
    def start(room):
        worker.pool.hold(asyncio.run_coroutine_threadsafe(generate(room), loop))

    threading.Thread(target=loop.run_forever, daemon=True).start()
    worker = app.WorkController(
        pool_cls=FuturePool, concurrency=1000, without_gossip=True, without_mingle=True
    )
    worker.start()


async def make_clock():
    return WindowClock(0.1)


loop, sender = uvloop.new_event_loop(), dispatch.Sender(app)
clock = loop.run_until_complete(make_clock())
memory.tune()
if role == "worker":
    work()
else:
    loop.run_until_complete(serve())
