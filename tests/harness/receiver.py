"""A loopback HTTP server that stands for the caller's app: it takes webhooks and tool calls."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

from tests.harness.processes import free_port
from tests.harness.system import WEBHOOK_SECRET


class Receiver(ThreadingHTTPServer):
    """`answer` maps a path and a payload to a status, headers and body. Only signed requests count."""

    request_queue_size = 1024
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", free_port()), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []
        self.answer = lambda path, payload: (200, {}, b"ok")
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)

    def handle_error(self, request, client_address):
        """A killed worker leaves in the middle of a request."""

    def about(self, generation):
        return [entry for entry in self.received if generation["id"] in json.dumps(entry["payload"])]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        payload = Webhook(WEBHOOK_SECRET).verify(body, dict(self.headers))
        answer, id = self.server.answer, self.headers["webhook-id"]
        heard = {name.lower(): value for name, value in self.headers.items()}
        self.server.received.append({"path": self.path, "payload": payload, "id": id, "headers": heard})
        status, headers, reply = answer(self.path, payload)
        self.send_response(status)
        for name, value in {**headers, "content-length": len(reply)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass
