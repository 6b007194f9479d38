"""A loopback receiver of notices."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class Webhook:
    """It refuses its first `failures` posts."""

    def __init__(self, failures=0):
        self.taken = taken = queue.Queue()
        statuses = iter([500] * failures)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(status := next(statuses, 200))
                self.end_headers()
                if status == 200:
                    taken.put(body)

            def log_message(self, *arguments):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://127.0.0.1:{self._server.server_port}/hook-token"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def next(self):
        return self.taken.get(timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
