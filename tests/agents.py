"""A small fleet's metrics, written as each agent would. Every writer turns the same scrapes into message values."""

import json
from collections import defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

START = 1_700_000_000
PERIOD = 10


class Reading(NamedTuple):
    measurement: str
    field: str
    tags: dict
    value: float
    counts: bool = False

    @property
    def name(self):
        return f"{self.measurement}_{self.field}{'_total' * self.counts}"


class Scrape(NamedTuple):
    host: str
    time: int
    readings: list


def scrapes(steps, hosts=3, start=0, faults=()):
    """A fault is (host, first step, last step), during which a process takes 3 GB."""
    for step in range(start, start + steps):
        noise = np.random.default_rng(step).normal(size=(hosts, 6)).round(3).tolist()
        for host, (a, b, c, d, e, f) in enumerate(noise):
            taken = 3e9 * any(host == which and first <= step <= last for which, first, last in faults)
            readings = [
                Reading("cpu", "busy", {"cpu": "0"}, 20 + a),
                Reading("cpu", "busy", {"cpu": "1"}, 30 + b),
                Reading("mem", "used", {}, round(6e9 + 1e7 * c + taken)),
                Reading("mem", "dirty", {}, round(1e6 + 1e4 * f)),
                Reading("net", "received", {"interface": "eth0"}, round(1e9 + 1e5 * step + 1e3 * d), counts=True),
                Reading("net", "received", {"interface": "lo"}, round(1e6 + 1e3 * step + 10 * e), counts=True),
            ]
            yield Scrape(f"web-{host}", START + PERIOD * step, readings)


def _points(scrape):
    """Readings that share a measurement and tags."""
    fields = defaultdict(dict)
    for reading in scrape.readings:
        fields[reading.measurement, tuple(reading.tags.items())][reading.field] = reading.value
    return [(name, {"host": scrape.host, "team": "shop", **dict(tags)}, own) for (name, tags), own in fields.items()]


def _iso(time):
    return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")


def influx(scrape):
    for name, tags, fields in _points(scrape):
        head = ",".join([name, *(f"{tag}={value}" for tag, value in tags.items())])
        body = ",".join(f"{field}={value}{'i' * isinstance(value, int)}" for field, value in fields.items())
        yield f"{head} {body} {scrape.time}000000000\n".encode()
    yield f'system,host={scrape.host},team=shop uptime_format="{scrape.time % 97}:06" {scrape.time}000000000\n'.encode()


def telegraf(scrape):
    for name, tags, fields in _points(scrape):
        yield {"fields": fields, "name": name, "tags": tags, "timestamp": scrape.time}


def telegraf_batches(scrape):
    yield {"metrics": list(telegraf(scrape))}


def collectd(scrape):
    for index, (name, tags, fields) in enumerate(_points(scrape)):
        values = {"values": list(fields.values()), "dstypes": ["gauge"] * len(fields), "dsnames": list(fields)}
        instance = tags.get("cpu") or tags.get("interface", "")
        names = {"plugin": name, "plugin_instance": instance, "type": name, "type_instance": ""}
        yield [values | {"time": scrape.time + 0.387 + index / 1000, "interval": 10.0, "host": scrape.host} | names]


def prometheus_adapter(scrape):
    for reading in scrape.readings:
        labels = {"__name__": reading.name, "instance": scrape.host, "job": "node", **reading.tags}
        yield {"labels": labels, "name": reading.name, "timestamp": _iso(scrape.time), "value": str(reading.value)}


def otlp_json(scrape):
    def attributes(tags):
        return [{"key": tag, "value": {"stringValue": value}} for tag, value in tags.items()]

    metrics = []
    for reading in scrape.readings:
        value = {"asInt": str(reading.value)} if isinstance(reading.value, int) else {"asDouble": reading.value}
        data = {
            "dataPoints": [{"attributes": attributes(reading.tags), "timeUnixNano": f"{scrape.time}000000000", **value}]
        }
        shape = (
            {"sum": data | {"aggregationTemporality": 2, "isMonotonic": True}} if reading.counts else {"gauge": data}
        )
        metrics.append({"name": f"{reading.measurement}.{reading.field}", **shape})
    resource = {"attributes": attributes({"host.name": scrape.host, "os.type": "linux", "team": "shop"})}
    yield {"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": metrics}]}]}


def otlp_protobuf(scrape):
    for message in otlp_json(scrape):
        yield ParseDict(message, MetricsData()).SerializeToString()


def opentsdb(scrape):
    for reading in scrape.readings:
        tags = {"host": scrape.host, **reading.tags}
        yield {"metric": reading.name, "timestamp": 1000 * scrape.time, "value": reading.value, "tags": tags}


def connect(scrape):
    schema = {"type": "struct", "optional": False, "version": 1, "fields": [{"type": "double", "optional": True}]}
    for sample in opentsdb(scrape):
        yield {"schema": schema, "payload": sample}


def cloudwatch(scrape):
    for reading in scrape.readings:
        names = {"namespace": "Custom", "metric_name": reading.name, "unit": "None", "account_id": "123456789012"}
        value = {"max": reading.value, "min": reading.value}
        dimensions = {"InstanceId": scrape.host, **reading.tags}
        yield names | {"dimensions": dimensions, "timestamp": 1000 * scrape.time, "value": value}


def vector(scrape):
    for reading in scrape.readings:
        value = {"counter" if reading.counts else "gauge": {"value": reading.value}}
        tags = {"host": scrape.host, **reading.tags}
        yield {
            "name": reading.name,
            "namespace": "host",
            "tags": tags,
            "timestamp": _iso(scrape.time),
            "kind": "absolute",
        } | value


def metricbeat(scrape):
    for name, tags, fields in _points(scrape):
        own = {"name" if tag == "interface" else "id": tags[tag] for tag in tags if tag in ("cpu", "interface")}
        yield {
            "@timestamp": _iso(scrape.time),
            "metricset": {"name": name, "period": 10_000},
            "host": {"name": scrape.host},
            "agent": {"type": "metricbeat", "version": "8.15.0"},
            "system": {name: fields | own},
        }


def zabbix(scrape):
    for index, reading in enumerate(scrape.readings):
        name = " ".join([reading.measurement, reading.field, *reading.tags.values()])
        item = 1000 * int(scrape.host[-1]) + index
        yield {
            "host": {"host": scrape.host},
            "itemid": item,
            "name": name,
            "clock": scrape.time,
            "ns": 7919 * item + scrape.time % 1000,
            "value": reading.value,
            "type": 0,
        }


def gateway(scrape):
    readings = [{"sensor": "_".join([each.name, *each.tags.values()]), "val": each.value} for each in scrape.readings]
    yield {"deviceId": scrape.host, "ts": scrape.time, "readings": readings}


def datadog(scrape):
    names = ["_".join([each.name, *each.tags.values()]) for each in scrape.readings]
    pairs = [[[scrape.time, each.value]] for each in scrape.readings]
    yield {
        "series": [
            {"metric": name, "points": points, "host": scrape.host} for name, points in zip(names, pairs, strict=True)
        ]
    }


def flat(scrape):
    for reading in scrape.readings:
        part = next(iter(reading.tags.values()), None)
        yield {
            "when": _iso(scrape.time),
            "box": scrape.host,
            "what": reading.name,
            "part": part,
            "reading": reading.value,
        }


def messages(writer, scraped, keyed=True):
    """As `Kafka.produce` takes them."""
    return [
        {
            "key": scrape.host.encode() if keyed else None,
            "value": value if isinstance(value, bytes) else json.dumps(value).encode(),
        }
        for scrape in scraped
        for value in writer(scrape)
    ]
