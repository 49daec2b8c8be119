"""Real servers for the integration tests. Every module here is loaded as a pytest plugin, fixtures included."""

import os
import socket
import time
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mahalo-tests"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, what="the condition", timeout=120):
    """Return the first true value of `condition()`. An `OSError` from it counts as "not yet"."""
    deadline, error = time.monotonic() + timeout, None
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except OSError as raised:
            error = raised
        time.sleep(0.05)
    raise AssertionError(f"waited {timeout} s for {what}") from error


def unavailable(advice):
    """Skip a test whose server cannot be had, or fail it under CI."""
    if os.environ.get("CI") == "true":
        pytest.fail(advice, pytrace=False)
    pytest.skip(advice)
