import io
import json
import random
import threading
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro
import pytest

from mahalo.config.input import InputSettings
from mahalo.errors import ServiceError
from mahalo.records.messages import Decoder
from tests.records.rows import as_messages, features, rows


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


CPU = record("Cpu", user="double", steal=["null", "float"])
FIELDS = {"host": "string", "ts": {"type": "long", "logicalType": "timestamp-millis"}}
LOAD = {"type": "array", "items": "int"}
WHEN = datetime(2026, 1, 1, tzinfo=UTC)
ENTRIES = {
    "/schemas/ids/1": {
        "schema": json.dumps(record("Host", **FIELDS, cpu="Cpu", load=LOAD)),
        "references": [{"name": "Cpu", "subject": "a/cpu", "version": 3}],
    },
    "/subjects/a%2Fcpu/versions/3": {"schema": json.dumps(CPU)},
    "/schemas/ids/2": {"schema": "message A {}", "schemaType": "PROTOBUF"},
    "/schemas/ids/3": {"schema": json.dumps(record("Link", next=["null", "Link"]))},
    "/schemas/ids/4": {"schema": json.dumps({"type": "array", "items": "null"})},
}
EXPECTED = {"cpu.user": 0.5, "load.0": 1, "load.1": 2}


def framed(number, body=b""):
    return b"\0" + number.to_bytes(4) + body


def good():
    value = {"host": "web", "ts": WHEN, "cpu": {"user": 0.5, "steal": None}, "load": [1, 2]}
    fastavro.schemaless_writer(body := io.BytesIO(), record("Host", **FIELDS, cpu=CPU, load=LOAD), value)
    return framed(1, body.getvalue())


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.logins.append(self.headers["Authorization"])
        known = (200, ENTRIES[self.path]) if self.path in ENTRIES else (404, {"error_code": 40403})
        status, body = self.server.failure or known
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def registry():
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        server.failure, server.logins = None, []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://me:s%40cret@127.0.0.1:{server.server_port}/"
        decoder = Decoder(InputSettings(format="avro", schema_registry=url, key="host", time="ts"))
        server.decode = lambda *values: rows(decoder.batches(as_messages(values)))
        yield server
        server.shutdown()


def test_a_schema_and_its_references_are_fetched_once(registry):
    found = registry.decode(good(), good())
    assert [(row.features, row.key, row.time) for row in found] == [(EXPECTED, "web", WHEN.timestamp())] * 2
    assert registry.logins == ["Basic bWU6c0BjcmV0"] * 2


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def encoded(number, schema, value):
    fastavro.schemaless_writer(body := io.BytesIO(), schema, value)
    return framed(number, body.getvalue())


READING = record("ns.Reading", host="string", ts="long", x="double")
ONE = {"host": "web", "ts": 1_700_000_000, "x": 1.5}


@pytest.mark.parametrize(
    ("registered", "written", "value"),
    [
        (["Cpu", "ns.Reading"], [CPU, READING], ONE),
        ({"type": "array", "items": "ns.Reading"}, {"type": "array", "items": READING}, [ONE]),
        ("ns.Reading", READING, ONE),
        (
            READING | {"name": "Old", "fields": [field | {"default": None} for field in READING["fields"]]},
            READING,
            ONE,
        ),
    ],
    ids=["union", "array", "bare reference", "invalid defaults"],
)
def test_schemas_that_registries_serve(registry, monkeypatch, registered, written, value):
    references = [{"subject": "a/cpu", "version": 3}, {"subject": "reading", "version": 1}]
    monkeypatch.setitem(ENTRIES, "/subjects/reading/versions/1", {"schema": json.dumps(READING)})
    monkeypatch.setitem(ENTRIES, "/schemas/ids/7", {"schema": json.dumps(registered), "references": references})
    assert features(registry.decode(encoded(7, written, value))) == [{"x": 1.5}]


@pytest.mark.parametrize(
    ("kind", "odd"),
    [
        (logical("string", "uuid"), ""),
        (logical("long", "timestamp-millis"), 2**63 - 1),
        (logical("int", "date"), -(2**31)),
        (logical("int", "time-millis"), -1),
        (logical("bytes", "decimal"), b"\1"),
    ],
)
def test_an_odd_logical_value_costs_only_its_own_field(registry, monkeypatch, kind, odd):
    price = logical("bytes", "decimal", precision=4, scale=2)
    schema = record("Order", **FIELDS, price=price, odd=kind)
    monkeypatch.setitem(ENTRIES, "/schemas/ids/7", {"schema": json.dumps(schema)})
    value = {"host": "web", "ts": WHEN, "price": Decimal("1.25"), "odd": odd}
    [row] = registry.decode(encoded(7, record("Order", **FIELDS, price=price, odd=kind["type"]), value))
    assert (row.features, row.time) == ({"price": 1.25}, WHEN.timestamp())


@pytest.mark.parametrize("format", ["avro", "json"])
def test_other_registry_formats_are_named_as_unsupported(registry, format):
    url = f"http://127.0.0.1:{registry.server_port}"
    [batch] = Decoder(InputSettings(format=format, schema_registry=url)).batches(as_messages([framed(2, b"{}")]))
    assert "supported only in Avro" in batch.rejects[0].detail


def test_messages_that_cannot_be_read(registry):
    values = [
        b'{"a": 1}',
        good()[:-3],
        good() + b"x",
        framed(9),
        framed(2),
        framed(3, b"\2" * 10**6),
        framed(4, b"\xfe" * 8 + b"\1"),
    ]
    reasons = [*["malformed"] * 3, "unknown_schema", "unknown_schema", "too_deep", "unknown_schema"]
    assert features(registry.decode(*values, good())) == [*reasons, EXPECTED]


@pytest.mark.parametrize("failure", [(503, {}), (401, {}), (404, "no such page"), (200, "a login page")])
def test_a_failing_registry_costs_no_record(registry, failure):
    registry.failure = failure
    with pytest.raises(ServiceError, match="Schema Registry") as raised:
        registry.decode(good())
    assert "cret" not in str(raised.value)
    registry.failure = None
    assert features(registry.decode(good())) == [EXPECTED]


def test_damaged_bodies_give_one_row_each(registry):
    rng, body = random.Random(0), good()
    cuts = [rng.randrange(5, len(body)) for _ in range(2000)]
    found = registry.decode(*(body[:cut] + rng.randbytes(rng.randrange(9)) + body[cut + 1 :] for cut in cuts))
    assert len(found) == len(cuts)
    assert {None, "malformed"} <= {row.reason for row in found}
