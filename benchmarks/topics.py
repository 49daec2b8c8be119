"""A real broker, topics with a backlog, and `mahalo run` working through them."""

import atexit
import json
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.streams import hosts, names, stream
from benchmarks.timing import CORES, Effort, on_cores
from tests.servers.kafka import Broker, Kafka
from tests.servers.service import HASTY, Deployment, Process

WIDTH, KEYS = 32, 32
_SECONDS = 3
_SCHEMA = {"type": "record", "name": "Sample", "fields": [{"name": name, "type": "double"} for name in names(WIDTH)]}
_folder = TemporaryDirectory(prefix="mahalo-bench-")
_made: list[str] = []


@cache
def cluster() -> Kafka:
    """The broker in MAHALO_TEST_KAFKA, or one of our own that keeps off the contenders' core."""
    if address := os.environ.get("MAHALO_TEST_KAFKA"):
        atexit.register(_delete_topics)
        return Kafka(address)
    with on_cores(CORES[:-1]):
        broker = Broker(Path(_folder.name))
        broker.start()
    atexit.register(broker.kill)
    return Kafka(broker.address)


def _delete_topics() -> None:
    with cluster().admin() as admin:
        admin.delete_topics([name for name in admin.list_topics() if name.startswith(tuple(_made))])


def new_topic(messages: Iterable[dict] = (), **configs: str) -> str:
    _made.append(cluster().topic(1, configs))
    cluster().produce(_made[-1], messages)
    return _made[-1]


def messages(encode, total: int, each: int = 1, keys: int = KEYS) -> Iterator[dict]:
    """`total` records, `each` to a message. The keys take turns, and each walks its own stretch of one stream."""
    X = stream(32768, WIDTH).round(3)
    values = [encode(X[start : start + each]) for start in range(0, len(X), each)]
    turns = cycle(enumerate(name.encode() for name in hosts(keys)))
    for index, (number, key) in enumerate(islice(turns, total // each)):
        yield {"key": key, "value": values[(index // keys + number * 997) % len(values)]}


def as_json(rows: np.ndarray) -> bytes:
    records = [dict(zip(names(WIDTH), row, strict=True)) for row in rows.tolist()]
    return json.dumps(records if len(records) > 1 else records[0], separators=(",", ":")).encode()


def as_float32(rows: np.ndarray) -> bytes:
    return rows.astype("<f4").tobytes()


def avro_encoder():
    import fastavro

    schema = fastavro.parse_schema(_SCHEMA)

    def encode(rows: np.ndarray) -> bytes:
        fastavro.schemaless_writer(body := BytesIO(), schema, dict(zip(names(WIDTH), rows[0].tolist(), strict=True)))
        return b"\0\0\0\0\1" + body.getvalue()

    return encode


@contextmanager
def schema_registry() -> Iterator[str]:
    class OneSchema(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps({"schema": json.dumps(_SCHEMA)}).encode())

    with HTTPServer(("127.0.0.1", 0), OneSchema) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def running(topic: str, settings: dict | None = None) -> Iterator[Process]:
    """`mahalo run` in a new group, on one core. It stores every key every 2 s, not every 5 min."""
    plain = {"kafka.topic": topic} | dict.fromkeys(["kafka.results_topic", "input.key", "input.time", *HASTY])
    deployment = Deployment(cluster(), Path(_folder.name), **plain | {"state.snapshot_every": 2} | (settings or {}))
    _made.append(deployment.topic)
    try:
        with on_cores(CORES[-1:]):
            process = deployment.start()
        with on_cores(CORES[:-1]):
            yield process.ready()
    finally:
        deployment.close()


def service_rate(effort: Effort, topic: str, total: int, settings: dict | None = None, runs: int = 1) -> float:
    """Records a second by its own metrics, for some seconds after the first fifth of the backlog."""
    return median(_rate(effort, topic, total, settings) for _ in range(effort.size(runs, 1)))


def _rate(effort: Effort, topic: str, total: int, settings: dict | None) -> float:
    seen: dict[float, float] = {}  # The count moves a poll at a time, so only its first sighting is a measurement.
    with running(topic, settings) as process:
        began, done = time.perf_counter(), 0.0
        while done < total and not (seen and time.perf_counter() > min(seen.values()) + _SECONDS):
            time.sleep(0.07)
            assert time.perf_counter() < began + 300, f"mahalo run makes no progress\n{process.log}"
            if (done := process.metric("mahalo_records_total")) > total / 5:
                seen.setdefault(done, time.perf_counter())
        assert process.metric("mahalo_records_total", '"ok"'), f"nothing was scored\n{process.log}"
    first, last = min(seen), max(seen)
    assert first < last or effort.smoke, "the backlog ran out before it could be timed; make it longer"
    return (last - first) / (seen[last] - seen[first]) if first < last else float("nan")
