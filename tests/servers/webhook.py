"""A local HTTP receiver that records what it is sent, and fails on request."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

HANG, DRIP, DROP = "hang", "drip", "drop"


class Request(NamedTuple):
    path: str
    headers: dict[str, str]
    """With lower-case names."""
    body: bytes
    time: float

    @property
    def json(self):
        return json.loads(self.body)


class Webhook:
    """Answers with the entries of `script` in turn, and then with `status`.

    An answer is a status code, (status code, headers), HANG, DRIP or DROP. A failure's body is `reason`. `attempts`
    lists every request, and `requests` those that were answered with success.
    """

    def __init__(self, *script, status=200, port=0, reason=b""):
        self.reason = reason
        self.script, self.status = list(script), status
        self.attempts, self.requests = [], []
        self._changed, self._closing = threading.Condition(), threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self._server.webhook = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/hook"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def wait(self, until=1, timeout=60, attempts=False):
        """The requests, or attempts, once there are `until` of them or `until(them)` holds."""
        seen = self.attempts if attempts else self.requests
        done = until if callable(until) else lambda requests: len(requests) >= until
        with self._changed:
            assert self._changed.wait_for(lambda: done(seen), timeout), f"gave up with {len(seen)} requests"
            return list(seen)

    def _answer(self, request):
        with self._changed:
            answer = self.script.pop(0) if self.script else self.status
            status, headers = answer if isinstance(answer, tuple) else (answer, {})
            self.attempts.append(request)
            if status in range(200, 300):
                self.requests.append(request)
            self._changed.notify_all()
        if status == HANG:
            self._closing.wait()
        return status, headers


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body, time.monotonic())
        status, headers = self.server.webhook._answer(request)
        if status == DRIP:
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\nendless: ")
                while not self.server.webhook._closing.wait(0.02):
                    self.wfile.write(b".")
        elif status not in (HANG, DROP):
            self.send_response(status)
            reason = b"" if status in range(200, 300) else self.server.webhook.reason
            for name, value in {"content-length": len(reason), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reason)

    do_GET = do_POST

    def log_message(self, *_):
        pass
