import socket
import sys
from contextlib import ExitStack, suppress
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from mahalo.errors import ServiceError
from mahalo.observe import server
from mahalo.observe.server import MAX_CONNECTIONS, serve
from tests.observe.made_up import get, monitor, scrape
from tests.servers import listening, wait_until


def answer(url, data=None):
    try:
        reply = urlopen(url, data, timeout=60)
    except HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.read().decode().strip()


def test_probes_give_their_reason():
    watched = monitor()
    with serve(watched) as url:
        assert answer(f"{url}healthz") == answer(f"{url}readyz?verbose") == (200, "ok")
        watched.unready = lambda: "restoring state"
        assert (answer(f"{url}healthz"), answer(f"{url}readyz")) == ((200, "ok"), (503, "restoring state"))
        assert (scrape(url)["healthy",], scrape(url)["ready",]) == (1, 0)
        watched.unhealthy, watched.unready = lambda: "a commit is stuck", lambda: None
        assert answer(f"{url}healthz") == answer(f"{url}readyz") == (503, "a commit is stuck")
        assert (scrape(url)["healthy",], scrape(url)["ready",]) == (0, 0)


def test_only_the_page_is_served_and_only_for_reading():
    with serve(monitor()) as url:
        assert [answer(url + path)[0] for path in ("", "status.js", "../server.py", "nothing")] == [200, 200, 404, 404]
        assert answer(f"{url}metrics", b"x")[0] == 501


def test_it_listens_on_loopback_until_the_block_ends():
    with serve(monitor()) as url:
        assert urlsplit(url).hostname == "127.0.0.1"
    assert not listening(urlsplit(url).port)


def test_a_port_in_use_is_named():
    with serve(monitor()) as url:
        port = urlsplit(url).port
        with pytest.raises(ServiceError, match=f"127.0.0.1:{port}: .*in use.*--port"), serve(monitor(port=port)):
            pass


def begin_a_request(url):
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30)
    connection.sendall(b"GET /healthz HTTP/1.1\r\nslow: ")
    return connection


def test_slow_clients_give_way_to_a_probe(monkeypatch):
    monkeypatch.setattr(server, "REQUEST_SECONDS", 3600)
    with serve(monitor()) as url, ExitStack() as stack:
        slow = [stack.enter_context(begin_a_request(url)) for _ in range(MAX_CONNECTIONS + 10)]
        assert get(f"{url}healthz") == "ok\n"
        with suppress(ConnectionResetError):
            assert slow[0].recv(1) == b""
        slow[-1].sendall(b"\r\n\r\n")
        assert slow[-1].recv(12) == b"HTTP/1.0 200"


def test_a_request_that_drips_is_cut_off(monkeypatch):
    monkeypatch.setattr(server, "REQUEST_SECONDS", 0.3)

    def cut_off(connection):
        with suppress(ConnectionError):
            return not connection.send(b".")
        return True

    with serve(monitor()) as url, begin_a_request(url) as connection:
        wait_until(lambda: cut_off(connection), timeout=10)


@pytest.mark.skipif(sys.platform != "linux", reason="they are read from /proc")
def test_the_process_has_metrics():
    with serve(monitor()) as url:
        names = {line.split()[0] for line in get(f"{url}metrics").splitlines()}
    assert {"process_resident_memory_bytes", "process_cpu_seconds_total", "process_open_fds"} <= names
