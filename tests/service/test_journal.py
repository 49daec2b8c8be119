"""Recovery without a broker: a dict stands in for the compacted topic."""

import json
import os
import random
import time
from types import SimpleNamespace

import numpy as np
import pytest

from mahalo import admission
from mahalo.config import Config
from mahalo.memory import charge
from mahalo.pipeline import Pipeline
from mahalo.service import journal as journal_module
from mahalo.service.journal import BASE, HEAD, KEY, Head, Journal
from mahalo.state.snapshot import Base, Key, dumps, loads


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(admission, "EVICT_EVERY", 7)
    monkeypatch.setattr(admission, "EVICT_AFTER", 10)


THOROUGH = "MAHALO_CHAOS_FAULTS" in os.environ
"""`make chaos` tries more seeds."""


def configured(rate=0.01, **state):
    state = {"max_keys": 5, "idle_expiry": 60} | state
    return Config.model_validate({"model": {"warmup": 12}, "alarm": {"false_alarm_rate": rate}, "state": state})


def message(offset, key, second, values=(1.0, 2.0)):
    value = json.dumps(dict(zip("xy", values, strict=True))).encode()
    return SimpleNamespace(offset=offset, key=key.encode(), value=value, timestamp=int(second * 1000), headers=[])


def stream(seed, count=900):
    """Keys come and go, more than fit; some have outages; offsets have gaps and timestamps are out of order."""
    rng = np.random.default_rng(seed)
    keys = [f"k{rng.integers(4) + n // 150 % 3 * 2}" for n in range(count)]
    keys = [f"once{n}" if rng.random() < 0.1 else key for n, key in enumerate(keys)]
    values = rng.normal(size=(count, 2)) + [[30 * (n % 130 > 100), 0] for n in range(count)]
    return [message(2 * n, keys[n], 1000 + n + rng.integers(-5, 5), values[n].tolist()) for n in range(count)]


def digest(outcomes):
    return {
        offset: (
            status,
            round(distance, 7) if status == "ok" else None,
            [(i.id, i.revision) for i in incidents if i.last_offset == offset and i.resolution != "expired"],
        )
        for _, batch, result, incidents, _ in outcomes
        for offset, status, distance in zip(
            batch.offsets.tolist(), result.status, result.distance.tolist(), strict=True
        )
    }


class Crashing:
    def __init__(self, config, messages):
        self.messages, self.topic = messages, {}
        self.journal = Journal(Pipeline(config, "t[0]"))
        self.journal.begin_round()
        self.commit()

    def commit(self):
        self.topic |= {name: value and dumps(value) for name, value in self.journal.checkpoint().items()}

    def restart(self, config):
        head, self.journal = loads(self.topic[HEAD], Head), Journal(Pipeline(config, "t[0]"))
        self.journal.restore(head, loads(self.topic[BASE], Base))
        for name, data in self.topic.items():
            if name.startswith(KEY) and data:
                self.journal.restore_key(loads(data, Key))
        list(self.journal.feed([m for m in self.messages if self.journal.floor <= m.offset < head.offset]))
        self.journal.recovered(head.offset, config)

    def feed(self, count):
        return digest(self.journal.feed([m for m in self.messages if m.offset >= self.journal.offset][:count]))


@pytest.mark.parametrize("seed", range(15 if THOROUGH else 5))
def test_crashes_change_nothing_whatever_commands_and_settings_came_between(seed, monkeypatch):
    monkeypatch.setattr(journal_module, "COMMIT_KEYS", 1)
    choose, messages, config = random.Random(seed), stream(seed), configured()
    subject, results, edits = Crashing(config, messages), {}, []
    while subject.journal.offset <= messages[-1].offset:
        for offset, result in subject.feed(choose.randint(1, 25)).items():
            results[offset] = result
        step = choose.choices(["commit", "round", "crash", "command", "settings"], [8, 2, 3, 2, 0.5])[0]
        if step == "round" and not subject.journal.round:
            subject.journal.begin_round()
        if step == "settings":
            config = configured(choose.choice([0.1, 0.001]), max_keys=choose.choice([4, 6]))
        if step in ("crash", "settings"):
            subject.restart(config)
            edits.append((subject.journal.offset, config))
        if step == "command":
            action = choose.choice(["accept", "freeze", "resume", "resume", "reset", "move"])
            edits.append((subject.journal.offset, (action, choose.choice([None, ["k2"], ["k3"], ["k4"]]))))
            subject.journal.command(*edits[-1][1])
        if step in ("commit", "command", "settings"):
            subject.commit()

    oracle, expected = Journal(Pipeline(configured(), "t[0]")), {}
    for offset, edit in [*edits, (np.inf, config)]:
        expected |= digest(oracle.feed([m for m in messages if oracle.offset <= m.offset < offset]))
        oracle.recovered(oracle.offset, edit) if isinstance(edit, Config) else oracle.command(*edit)
    assert results == expected
    assert {status for status, _, _ in expected.values()} == {"ok", "warming", "rejected"}
    assert subject.journal.pipeline.export_base(0).roster == oracle.pipeline.export_base(0).roster
    assert subject.journal.pipeline.export_base(0).newcomers == oracle.pipeline.export_base(0).newcomers
    assert sorted(subject.journal.pipeline.models) == sorted(oracle.pipeline.models)


@pytest.mark.parametrize("seed", range(8 if THOROUGH else 3))
def test_the_same_records_find_no_memory_whatever_the_batches_and_crashes(seed, monkeypatch):
    monkeypatch.setattr(journal_module, "COMMIT_KEYS", 1)
    choose, messages = random.Random(seed), stream(seed, 500)
    config = configured(max_keys=50, idle_expiry=300, max_memory=5 * charge(Config(), 4))
    for each in messages:
        more = {f"z{n}": choose.random() for n in choose.sample(range(12), choose.choice([0] * 8 + [1, 6]))}
        each.value = json.dumps(json.loads(each.value) | more).encode()
    subject, results = Crashing(config, messages), {}
    while subject.journal.offset <= messages[-1].offset:
        results |= subject.feed(choose.randint(1, 25))
        if choose.random() < 0.2 and not subject.journal.round:
            subject.journal.begin_round()
        subject.restart(config) if choose.random() < 0.3 else subject.commit()
        assert subject.journal.pipeline.admission.memory.used <= config.state.max_memory
    assert results == digest(Journal(Pipeline(config, "t[0]")).feed(messages))
    assert {status for status, _, _ in results.values()} == {"ok", "warming", "rejected"}


def test_idle_keys_expire_and_their_snapshots_are_deleted():
    subject = Crashing(configured(), [message(0, "old", 1000), *(message(n, "busy", 1000 + n) for n in range(1, 70))])
    for count, held in (55, {"old", "busy"}), (15, {"busy"}):
        subject.feed(count)
        subject.journal.begin_round()
        subject.commit()
        assert set(subject.journal.pipeline.models) == held
        assert {name.removeprefix(KEY) for name, data in subject.topic.items() if data and "/" in name} == held


def test_a_timestamp_from_the_far_future_expires_nothing():
    now = time.time()
    journal = Journal(Pipeline(configured(), "t[0]"))
    list(journal.feed([message(0, "a", now), message(1, "b", now + 1e9), message(2, "c", now + 1)]))
    assert set(journal.pipeline.models) == {"a", "b", "c"}


def test_a_timestamp_that_was_too_far_ahead_stays_so_in_a_replay(monkeypatch):
    subject = Crashing(configured(), [message(0, "a", 1000), message(1, "b", 5000), message(2, "c", 1001)])
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1001)
        subject.feed(3)
        subject.commit()
    subject.restart(configured())
    assert set(subject.journal.pipeline.models) == {"a", "b", "c"}


def statuses_of(journal, keys_by_second):
    timed = [(key, second) for second, keys in keys_by_second for key in keys]
    messages = [message(n, key, 1000 + second, (n % 7, n % 11)) for n, (key, second) in enumerate(timed)]
    return {timed[offset][0]: status for offset, (status, _, _) in digest(journal.feed(messages)).items()}


def test_one_off_keys_give_way_to_a_new_key_but_an_idle_baseline_does_not():
    journal = Journal(Pipeline(configured(idle_expiry="30d"), "t[0]"))
    flood = [(0, ["learned"] * 20), (1, [f"flood{n}" for n in range(50)])]
    assert statuses_of(journal, flood + [(second, ["new"]) for second in range(2, 60)])["new"] == "ok"
    assert "learned" in journal.pipeline.models


@pytest.mark.parametrize(("fleet", "ready"), [(20, 20), (25, 17)])
def test_slow_keys_warm_up_even_if_not_all_fit(fleet, ready):
    journal = Journal(Pipeline(configured(idle_expiry="30d", max_keys=20), "t[0]"))
    rounds = [(3600 * hour, [f"k{n}" for n in range(fleet)]) for hour in range(20)]
    assert list(statuses_of(journal, rounds).values()).count("ok") >= ready


def test_a_flood_of_keys_neither_passes_the_cap_nor_evicts_an_active_key():
    journal = Journal(Pipeline(configured(), "t[0]"))
    messages = [message(n, f"flood{n}" if n % 10 else "active", 1000 + n / 5, (n % 7, n % 11)) for n in range(3000)]
    results = {}
    for start in range(0, 3000, 100):
        results |= digest(journal.feed(messages[start : start + 100]))
        assert len(journal.pipeline.models) == len(journal.pipeline.admission.last_seen) <= 5
    assert {results[n][0] for n in range(500, 3000, 10)} == {"ok"}
