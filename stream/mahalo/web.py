"""An HTTP client whose timeout covers a whole answer. That of requests starts anew with every byte."""

import io
import logging
import socket
import time
from functools import cache
from http.client import HTTPResponse
from typing import Any

import requests
from requests.adapters import HTTPAdapter

# It logs the paths that it requests, and a Slack URL's path is its secret.
logging.getLogger("urllib3").setLevel(logging.CRITICAL)


class Session(requests.Session):
    """Every request needs a `timeout`. Redirects are not followed."""

    def __init__(self) -> None:
        super().__init__()
        self.headers["user-agent"] = "mahalo"
        for scheme in ("http://", "https://"):
            self.mount(scheme, _DeadlineAdapter())

    def get_redirect_target(self, resp: requests.Response) -> None:
        return None


def cause(error: BaseException) -> str:
    """The system's words for the first cause. The libraries' own messages quote the URL."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return getattr(error, "strerror", None) or type(error).__name__


class _DeadlineAdapter(HTTPAdapter):
    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        pool.ConnectionCls = _with_deadline(type(pool).ConnectionCls)
        return pool


@cache
def _with_deadline(connection: type) -> type:
    return type(connection.__name__, (connection,), {"response_class": _DeadlineResponse})


class _DeadlineResponse(HTTPResponse):
    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self.fp = io.BufferedReader(_DeadlineReader(self.fp.detach(), sock))


class _DeadlineReader(io.RawIOBase):
    """All reads together get the socket's timeout."""

    def __init__(self, stream: Any, sock: socket.socket) -> None:
        self._stream = stream
        self._socket = sock
        self._deadline = time.monotonic() + (sock.gettimeout() or 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        seconds_left = self._deadline - time.monotonic()
        if seconds_left <= 0:
            raise TimeoutError
        self._socket.settimeout(seconds_left)
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()
