"""Batches as plain rows, which compare equal however the records were batched."""

import json
import math
from collections import namedtuple

from mahalo.config.input import InputSettings
from mahalo.records import files
from mahalo.records.messages import Decoder

NOW = 1_800_000_000
Message = namedtuple("Message", "value key timestamp offset", defaults=(None, NOW * 1000, 0))
Row = namedtuple("Row", "features key time reason mode")


def rows(batches):
    found = []
    for batch in batches:
        assert batch.values.shape == (len(batch.offsets), len(set(batch.features)))
        assert batch.values.flags.c_contiguous
        for row, (values, time) in enumerate(zip(batch.values.tolist(), batch.times.tolist(), strict=True)):
            reject = batch.rejects.get(row)
            features = {name: x for name, x in zip(batch.features, values, strict=True) if not math.isnan(x)}
            key, mode = batch.keys.at(row), batch.modes and batch.modes.at(row)
            found.append(
                Row({} if reject else features, key, None if math.isnan(time) else time, reject and reject.reason, mode)
            )
    return found


def as_messages(values):
    """Each value is a `Message`, bytes, None, or something to write as JSON."""
    wrapped = (value if isinstance(value, Message) else Message(value) for value in values)
    return [
        message._replace(
            offset=offset,
            value=value if isinstance(value := message.value, bytes | None) else json.dumps(value).encode(),
        )
        for offset, message in enumerate(wrapped)
    ]


def decoded(*values, **settings):
    return rows(Decoder(InputSettings(**settings)).batches(as_messages(values)))


def read(path, content=None, **settings):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return rows(files.read(path, InputSettings(**settings)))


def features(found):
    return [row.reason or row.features for row in found]
