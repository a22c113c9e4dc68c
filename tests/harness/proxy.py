"""A TCP proxy on loopback that fails on demand."""

import asyncio
import contextlib
import re
import threading

from tests.harness.processes import free_port


class Proxy:
    def __init__(self, target_port):
        self.target_port, self.port = target_port, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.refusing = False
        self.delay = 0
        self.lose_reply_to = None  # the next request that holds these bytes is passed on, then cut off
        self.drop_publishes = None  # a pattern for pub/sub messages that never arrive
        self.dropped = 0
        self.rewrites = {}  # bytes to replace in replies
        self._pairs, self._silent = set(), set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        listening = asyncio.start_server(self._serve, "127.0.0.1", self.port)
        self._server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()

    def cut(self):
        self._loop.call_soon_threadsafe(lambda: [self._abort(pair) for pair in list(self._pairs)])

    def go_half_open(self):
        """The present connections stay open and carry nothing. New ones work."""
        self._silent |= set(self._pairs)

    def go_down(self):
        self.refusing = True
        self.cut()

    def come_back(self):
        self.refusing = False

    def close(self):
        async def stop():
            self._server.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for pair in list(self._pairs):
                self._abort(pair)
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _abort(self, pair):
        self._pairs.discard(pair)
        for writer in pair:
            writer.transport.abort()

    async def _serve(self, from_client, to_client):
        try:
            if self.refusing:
                raise ConnectionRefusedError
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self.target_port)
        except OSError:
            to_client.transport.abort()
            return
        pair = (to_client, to_server)
        self._pairs.add(pair)
        doomed = False

        def upward(data):
            nonlocal doomed
            if self.lose_reply_to and self.lose_reply_to in data:
                self.lose_reply_to, doomed = None, True
            return data

        def downward(data):
            if doomed:
                raise ConnectionResetError
            for old, new in self.rewrites.items():
                data = data.replace(old, new)
            return self._filter(data) if self.drop_publishes else data

        await asyncio.gather(
            self._pump(pair, from_client, to_server, upward),
            self._pump(pair, from_server, to_client, downward),
        )

    async def _pump(self, pair, source, sink, alter):
        with contextlib.suppress(OSError):
            while data := await source.read(1 << 20):
                if self.delay:
                    await asyncio.sleep(self.delay)
                if pair not in self._silent:
                    sink.write(alter(data))
                    await sink.drain()
        self._abort(pair)

    def _filter(self, data):
        def judge(found):
            if not re.search(self.drop_publishes, found[0]):
                return found[0]
            self.dropped += 1
            return b""

        return re.sub(rb"\*3\r\n\$7\r\nmessage\r\n(?:[^\r]*\r\n){4}", judge, data)
