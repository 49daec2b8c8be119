import json
from datetime import UTC, datetime

import numpy as np
import pytest

from mahalo.config import Config
from mahalo.incidents.silence import SilenceDetector
from tests.incidents.scripted import QUIET, scripted


class Partition:
    """Runs a detector on a simulated clock."""

    def __init__(self, saved=None, **settings):
        self.detector = SilenceDetector(Config(incident=settings), "s")
        self.detector.restore(saved or {})
        self.detector.live = True
        self.now = 0

    def run(self, seconds, sending=lambda now: [], caught_up=True):
        events = []
        for self.now in range(self.now + 1, self.now + 1 + seconds):  # noqa: B020
            if keys := sending(self.now):
                self.detector.process(*scripted([QUIET] * len(keys), keys, offsets=[self.now] * len(keys)))
            events += self.detector.sweep(self.now, caught_up=caught_up)
        return [(event.key, event.resolution or event.event) for event in events]


def every(seconds, *keys):
    return lambda now: keys if now % seconds == 0 else []


def steady(**settings):
    partition = Partition(**settings)
    assert partition.run(400, every(10, "a", "b")) == []
    return partition


def test_a_steady_key_that_stops_is_reported_once_and_resolves():
    partition = steady()
    assert partition.run(55, every(10, "b")) == []
    assert partition.run(600, every(10, "b")) == [("a", "opened")]
    first = partition.detector.silent["a"]
    assert (first.kind, first.severity, first.duration) == ("silence", "info", pytest.approx(61))
    assert partition.run(30, every(10, "a", "b")) == [("a", "recovered")]
    assert partition.run(200, every(10, "b")) == [("a", "opened")]
    assert partition.detector.silent["a"].id != first.id


def test_the_timeout_follows_the_cadence():
    partition = Partition()
    partition.run(1500, every(60, "slow"))
    assert partition.run(290) == []
    assert partition.run(30) == [("slow", "opened")]


def test_keys_without_a_steady_cadence_are_never_reported():
    rng, partition = np.random.default_rng(0), Partition()
    names, rates = np.array([f"k{number}" for number in range(2000)]), rng.uniform(1 / 120, 1 / 15, 2000)

    def sending(now):
        bursts = ["bursty"] * (now % 900 < 200) + ["brief"] * (now < 100)
        return [*names[rng.random(2000) < rates].tolist(), *bursts]

    assert partition.run(3000, sending) + partition.run(1000) == []


def test_lag_is_nobodys_silence():
    partition = steady()
    assert partition.run(900, caught_up=False) == []
    assert partition.run(50) == []
    assert partition.run(20, every(5, "b")) == [("a", "opened")]


def test_a_stalled_consumer_is_nobodys_silence():
    partition = steady()
    partition.now += 900
    assert partition.run(30) == []


def test_a_duration_watches_every_key_and_off_none():
    partition = Partition(silent_after="20s")
    assert partition.run(30, lambda now: ["once"] * (now == 1)) == [("once", "opened")]
    assert partition.detector.silent["once"].severity == "warning"
    assert steady(silent_after="off").run(300) == []


def test_maintenance_mutes_silence():
    window = {"start": datetime.now(UTC), "duration": "1h", "keys": ["a"]}
    assert steady(maintenance=[window]).run(100) == [("b", "opened")]


def test_the_next_owner_carries_on():
    partition = steady()
    partition.run(100, every(10, "b"))
    heir = Partition(json.loads(json.dumps(partition.detector.export())))
    assert heir.detector.silent == partition.detector.silent
    assert heir.run(100) == [("b", "opened")]
    assert heir.run(10, every(10, "a")) == [("a", "recovered")]


def test_a_key_that_is_gone_for_good_is_let_go(monkeypatch):
    monkeypatch.setattr("mahalo.incidents.silence.GIVE_UP", 500)
    partition = steady()
    partition.run(100)
    assert [each.resolution for each in partition.detector.forget("a", "accepted")] == ["accepted"]
    assert partition.run(1000) == [("b", "expired")]
    assert partition.detector.export() == {}
