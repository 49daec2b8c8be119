import socket
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from mahalo.errors import ServiceError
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


def test_connections_past_the_limit_are_refused_until_others_end():
    with serve(monitor()) as url:
        with ExitStack() as idle:
            for _ in range(MAX_CONNECTIONS):
                idle.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
            with pytest.raises(OSError, match=r"closed|reset|pipe"):
                get(f"{url}healthz")
        assert wait_until(lambda: get(f"{url}healthz")) == "ok\n"
