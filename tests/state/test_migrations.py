"""Migrations reach every place where a snapshot holds settings, an incident or a model."""

import json
import subprocess
import sys
from typing import Any

import msgspec
import pytest

from mahalo.config import Config
from mahalo.state import format1, migrations
from mahalo.state.snapshot import loads, with_settings
from tests.fixtures import frozen

PREFIX_BYTES = 10


def tables(data):
    if isinstance(data, dict):
        yield data
        data = list(data.values())
    for part in data if isinstance(data, list) else ():
        yield from tables(part)


@pytest.mark.parametrize(
    ("step", "telltale", "count"),
    [("_settings", "alarm", 2), ("_incident", "severity", 10)],
    ids=["the base and an edit", "open, silent, a group and seven undelivered"],
)
def test_one_function_changes_every_stored_copy(monkeypatch, step, telltale, count):
    monkeypatch.setattr(migrations, step, lambda data: data | {"migrated": True})
    snapshots = [loads(data, dict[str, Any]) for data in frozen.state_records().values()]
    assert [table.get("migrated") for table in tables(snapshots) if telltale in table] == [True] * count


@pytest.mark.parametrize(("stored", "held"), [(5.0, 5.0), (1e4, 1e4), (1e-5, 1e-5), (1500, 1500)])
def test_stored_counts_and_seconds_keep_their_meaning(stored, held):
    base = msgspec.msgpack.decode(frozen.state_records()["base"][PREFIX_BYTES:])
    base["settings"]["model"]["adopt_after"] = stored
    base["settings"]["incident"] |= {"for": stored, "recover_after": 0.0}
    config = with_settings(Config(), migrations.upgrade(base, 1)["settings"])
    assert repr([config.model.adopt_after, config.incident.for_, config.incident.recover_after]) == repr(
        [held, held, 20]
    )


def test_the_reader_of_format_1_needs_nothing_else_of_mahalo():
    """It runs as a lone file, where importing the package is an error."""
    program = """
import json, runpy, sys, msgspec
sys.modules["mahalo"] = None
stored = msgspec.msgpack.decode(sys.stdin.buffer.read())["model"]
features, fields = runpy.run_path(sys.argv[1])["models"](stored)[""]
print(json.dumps([sorted(features), fields["head.records"].item(), fields["moments.mean"].round().tolist()]))
"""
    body = frozen.state_records()["key/h3"][PREFIX_BYTES:]
    done = subprocess.run(
        [sys.executable, "-c", program, format1.__file__], input=body, capture_output=True, check=True
    )
    assert json.loads(done.stdout) == [["x0", "x1", "x2"], 500, [[[10, 10, 10]]]]
