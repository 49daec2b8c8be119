"""The read-only HTTP server."""

import errno
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector

from mahalo.errors import ServiceError
from mahalo.observe.metrics import Collector
from mahalo.observe.monitor import Monitor
from mahalo.observe.status import status

MAX_CONNECTIONS = 64  # Each takes a thread.
REQUEST_SECONDS = 10  # For a whole request and its reply, however the client spaces its bytes.
_HANG_UP_SECONDS = 1  # A thread whose connection was cut ends within this time, unless it is still making its reply.
_SHUTDOWN_POLL_SECONDS = 0.2

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_PAGE = {f"/{file.name}".removesuffix("index.html"): file for file in (files(__package__) / "page").iterdir()}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


@contextmanager
def serve(monitor: Monitor) -> Iterator[str]:
    """Serve on background threads until the block ends. Gives the status page's URL, which ends in a slash."""
    host = monitor.config.http.host
    port = monitor.config.http.port
    try:
        server = _Server(monitor)
    except OSError as error:
        advice = "choose another port with --port" if error.errno == errno.EADDRINUSE else "check the [http] settings"
        raise ServiceError(f"cannot serve HTTP on {host}:{port}: {error.strerror}; {advice}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[_SHUTDOWN_POLL_SECONDS], name="http", daemon=True).start()
        try:
            url_host = f"[{host}]" if ":" in host else host  # An IPv6 address goes in brackets.
            yield f"http://{url_host}:{server.server_address[1]}/"
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    """When it is full the oldest connection gives way, so slow clients cannot keep a probe out."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, monitor: Monitor) -> None:
        settings = monitor.config.http
        self.monitor = monitor
        self._free_connections = threading.Semaphore(MAX_CONNECTIONS)
        self._accepted_at: dict[socket.socket, float] = {}
        """The open connections, the oldest first. Only the accepting thread changes it."""
        self.registry = CollectorRegistry(auto_describe=True)
        ProcessCollector(registry=self.registry)
        self.registry.register(Collector(monitor))
        self.address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        super().__init__((settings.host, settings.port), _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if not self._free_connections.acquire(blocking=False):
            self.service_actions()
            if self._accepted_at:
                self._hang_up(next(iter(self._accepted_at)))
            if not self._free_connections.acquire(timeout=_HANG_UP_SECONDS):
                return False
        self._accepted_at[request] = time.monotonic()
        return True

    def service_actions(self) -> None:
        overdue = time.monotonic() - REQUEST_SECONDS
        for connection, accepted_at in list(self._accepted_at.items()):
            if connection.fileno() < 0 or accepted_at < overdue:
                self._hang_up(connection)

    def _hang_up(self, connection: socket.socket) -> None:
        del self._accepted_at[connection]
        with suppress(OSError):  # It may be closed already.
            connection.shutdown(socket.SHUT_RDWR)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._free_connections.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A client that hangs up is not worth a traceback.
            super().handle_error(request, client_address)


class _Handler(MetricsHandler):
    server: _Server

    def do_GET(self) -> None:
        monitor = self.server.monitor
        match self.path.partition("?")[0]:
            case "/metrics":
                self.registry = self.server.registry
                super().do_GET()
            case "/healthz":
                self._probe(monitor.unhealthy())
            case "/readyz":
                self._probe(monitor.unhealthy() or monitor.unready())
            case "/status.json":
                self._reply(status(monitor), "application/json")
            case path if file := _PAGE.get(path):
                self._reply(file.read_bytes(), _TYPES[file.name.rpartition(".")[2]])
            case _:
                self._reply(b"not found\n", "text/plain", HTTPStatus.NOT_FOUND)

    def _probe(self, problem: str | None) -> None:
        code = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
        self._reply(f"{problem or 'ok'}\n".encode(), "text/plain", code)

    def _reply(self, body: bytes, kind: str, code: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(code)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)
