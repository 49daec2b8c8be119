"""Messages through a decoder and an assembler, as plain vectors."""

import json
from typing import NamedTuple

from mahalo.assembly.assembler import Assembler, StoredAssembly
from mahalo.config import Config
from mahalo.kafka.messages import decode
from mahalo.records.messages import Decoder
from mahalo.state.snapshot import dumps, loads
from tests.records.rows import as_messages, rows

T0 = 1_700_000_000


class Vector(NamedTuple):
    key: str
    time: float
    """Seconds after `T0`."""
    features: dict
    reason: str | None
    offset: int | None


def configured(state=None, **settings):
    settings = {"key": "host", "time": "t", "interval": 10} | settings
    return Config.model_validate({"input": settings, "state": state or {}})


def sample(host, second, **fields):
    return {"host": host, "t": T0 + second, **fields}


def assemble(values, config=None, sizes=(), restarts=False, finish=True, tally=None):
    """In batches of these sizes and then all the rest, perhaps with a restart from a snapshot after each."""
    config = config or configured()
    assembler, decoder, messages = Assembler(config), Decoder(config.input), as_messages(values)
    batches = []
    for size in [*sizes, len(messages)]:
        for batch, timestamps in decode(decoder, messages[:size]):
            batches += [part.batch for part in assembler.process(batch, timestamps)]
        messages = messages[size:]
        if restarts:
            stored = loads(dumps(assembler.export()), StoredAssembly)
            assembler = Assembler(config)
            assembler.restore(stored)
    offsets = [offset for batch in batches for offset in batch.offsets.tolist()]
    if finish:
        batches += [part.batch for part in assembler.finish()]
    if tally is not None:
        tally.update(assembler.tally)
    found = rows(batches)
    offsets += [None] * (len(found) - len(offsets))
    return [
        Vector(row.key, row.time and row.time - T0, row.features, row.reason, offset)
        for row, offset in zip(found, offsets, strict=True)
    ]


def features(values, /, **settings):
    return [vector.reason or vector.features for vector in assemble(values, configured(**settings))]


def of_key(vectors, key):
    return [(vector.time, vector.reason or vector.features) for vector in vectors if vector.key == key]


def as_json(value):
    return json.dumps(value).encode()
