"""Records decoded per CPU-second, by kind of message, beside a consumer that calls `json.loads` on each message.

python benchmarks/decoding.py [--records 100000] [--poll 2000]
"""

import argparse
import io
import json
import statistics
import time
from collections import namedtuple

import fastavro
import numpy as np

from mahalo.config.input import InputSettings
from mahalo.records.avro import AvroParser
from mahalo.records.messages import Decoder

Message = namedtuple("Message", "key value timestamp offset")
WIDTH, PACKED = 32, 100
NAMES = [f"metric_{i}" for i in range(WIDTH)]
SCHEMA = {"type": "record", "name": "R", "fields": [{"name": name, "type": "double"} for name in NAMES]}


def avro(record):
    body = io.BytesIO(b"\0\0\0\0\1")
    body.seek(5)
    fastavro.schemaless_writer(body, SCHEMA, record)
    return body.getvalue()


def cases(count):
    """(name, settings, values, records in each)"""
    rng = np.random.default_rng(0)
    X = rng.normal(50, 10, (count, WIDTH)).round(3)
    rows, holes = X.tolist(), (rng.random(X.shape) < 0.1).tolist()
    flat = [dict(zip(NAMES, row, strict=True)) for row in rows]

    def holed(filler):
        return [
            {k: filler if h else v for (k, v), h in zip(r.items(), hs, strict=True)}
            for r, hs in zip(flat, holes, strict=True)
        ]

    def packs(items):
        return [items[start : start + PACKED] for start in range(0, count, PACKED)]

    named = {"key": "host", "time": "ts"}
    iso = [f"2026-01-01T00:{i // 60000 % 60:02}:{i // 1000 % 60:02}.{i % 1000:03}Z" for i in range(count)]
    yield "flat", {}, flat, 1
    yield "key and epoch fields", named, [{"host": f"h{i % 5000}", "ts": i, **r} for i, r in enumerate(flat)], 1
    yield "key and ISO fields", named, [{"host": f"h{i % 5000}", "ts": iso[i], **r} for i, r in enumerate(flat)], 1
    yield (
        "nested",
        {},
        [{g: dict(zip(NAMES, row[i::4], strict=False)) for i, g in enumerate("abcd")} for row in rows],
        1,
    )
    yield "10% absent", {}, [{k: v for k, v in r.items() if v is not None} for r in holed(None)], 1
    yield "10% null", {}, holed(None), 1
    yield "10% NaN", {}, holed(float("nan")), 1
    yield "5% bad", {}, [json.dumps(r).encode()[: 300 if i % 20 == 7 else None] for i, r in enumerate(flat)], 1
    yield "a stray field in 5%", {}, [{**r, "x": 1} if i % 20 == 7 else r for i, r in enumerate(flat)], 1
    yield "a unique text field", {}, [{"trace": f"{i * 7919:x}-a", **r} for i, r in enumerate(flat)], 1
    yield "vector", {"vector": "v"}, [{"v": row} for row in rows], 1
    yield "bare array", {}, rows, 1
    yield "array of objects", {}, packs(flat), PACKED
    yield "JSON Lines", {}, ["\n".join(map(json.dumps, pack)).encode() for pack in packs(flat)], PACKED
    yield "array of arrays", {}, packs(rows), PACKED
    yield "float32", {"format": "float32"}, [row.astype("<f4").tobytes() for row in X], 1
    yield "packed float32", {"format": "float32", "width": WIDTH}, [p.astype("<f4").tobytes() for p in packs(X)], PACKED
    yield "Avro", {"format": "avro", "schema_registry": "http://unused"}, list(map(avro, flat)), 1


def rate(work, polls, count):
    took = []
    for _ in range(5):
        start = time.process_time()
        for poll in polls:
            work(poll)
        took.append(time.process_time() - start)
    return count / statistics.median(took)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--poll", type=int, default=2000, help="records in each poll")
    options = parser.parse_args()
    AvroParser._get = lambda self, path: {"schema": json.dumps(SCHEMA)}  # Asked once for each schema, so not timed.
    plain = None
    for name, settings, values, each in cases(options.records):
        values = [value if isinstance(value, bytes) else json.dumps(value).encode() for value in values]
        messages = [Message(b"h%d" % (i % 5000), value, 2 * 10**12, i) for i, value in enumerate(values)]
        step = max(options.poll // each, 1)
        polls = [messages[start : start + step] for start in range(0, len(messages), step)]
        if plain is None:
            plain = rate(lambda poll: [json.loads(message.value) for message in poll], polls, options.records)
            print(f"{'json.loads, flat':24}{plain:12,.0f}")
        speed = rate(Decoder(InputSettings(**settings)).batches, polls, options.records)
        print(f"{name:24}{speed:12,.0f}{speed / plain:8.1f}x")


if __name__ == "__main__":
    main()
