"""Commits and recovery, on a cluster in memory."""

import json
import random
import threading
import time
from hashlib import blake2b
from types import SimpleNamespace

import msgspec
import pytest

from mahalo.config import Config
from mahalo.errors import ServiceError, UserError
from mahalo.kafka import control, store
from mahalo.kafka.messages import decode
from mahalo.memory import charge
from mahalo.pipeline import Pipeline
from mahalo.records.messages import Decoder
from mahalo.service import committer, descriptors, journal, member
from mahalo.state.snapshot import loads
from tests.servers.service import host_records
from tests.service.memory import ControlReader, MemoryCluster, Service, snapshots

SETTINGS = {"kafka": {"topic": "t"}, "input": {"key": "host", "time": "ts"}, "model": {"warmup": 20}}
CONFIG = Config.model_validate(SETTINGS)
HOSTS = 3


@pytest.fixture(autouse=True)
def hasty(monkeypatch):
    """Commits follow each other at once, and only a test begins a round."""
    monkeypatch.setattr(member, "RETRY_AFTER", 0)
    monkeypatch.setattr(member, "MAINTAIN_EVERY", 0)
    monkeypatch.setattr(committer, "COMMIT_EVERY", 0)
    monkeypatch.setattr(committer, "FIRST_ROUND", 1e9)
    monkeypatch.setattr(committer, "REPLAY_SECONDS", 1e9)


@pytest.fixture
def cluster():
    return MemoryCluster()


@pytest.fixture
def start(cluster, request):
    def start(config=CONFIG, **options):
        service = Service(cluster, config, **options)
        request.addfinalizer(service.close)
        return service

    return start


def produce(cluster, steps, faults=()):
    for message in host_records(steps, HOSTS, start=len(cluster.logs["t"]) // HOSTS, faults=faults):
        cluster.append("t", **message)


def distances(*outcomes):
    """(offset, distance) for each record, with None while its key warms up."""
    return [
        (offset, round(distance, 9) if status == "ok" else None)
        for _, batch, result, *_ in outcomes
        for offset, status, distance in zip(batch.offsets.tolist(), result.status, result.distance, strict=True)
    ]


def uninterrupted(cluster):
    [(batch, timestamps)] = decode(Decoder(CONFIG.input), cluster.logs["t"])
    return distances(Pipeline(CONFIG, "t[0]").process(batch, timestamps))


def stored_keys(cluster):
    return sorted(name for name in snapshots(cluster, CONFIG) if name.startswith(store.KEY))


@pytest.mark.parametrize("ending", ["killed", "stopped"])
def test_a_successor_carries_on_from_the_committed_offset(ending, cluster, start, monkeypatch):
    monkeypatch.setattr(journal, "COMMIT_KEYS", 1)
    monkeypatch.setattr(store, "CHUNK_BYTES", 500)
    produce(cluster, 40)
    first = start().catch_up()
    if ending == "stopped":
        first.member.shut_down()
    assert len({name.partition("#")[0] for name in stored_keys(cluster)}) == (HOSTS if ending == "stopped" else 0)
    produce(cluster, 40)
    second = start().catch_up()
    assert distances(*first.outcomes, *second.outcomes) == uninterrupted(cluster)


def test_a_failed_commit_repeats_the_same_results(cluster, start, caplog):
    produce(cluster, 40)
    service = start().catch_up()
    cluster.failures.append(ServiceError("the broker went away"))
    produce(cluster, 10)
    service.catch_up()
    assert "goes back to its last commit: the broker went away" in caplog.text
    assert distances(*service.outcomes) == uninterrupted(cluster) + uninterrupted(cluster)[40 * HOSTS :]


def test_what_a_rebalance_keeps_from_being_stored_goes_with_the_next_commit(cluster, start):
    cluster.failures += [False, False]  # The first commit holds the base, without which nothing can be recovered.
    produce(cluster, 40)
    first = start().catch_up()
    produce(cluster, 10)
    assert not cluster.failures
    assert distances(*first.outcomes, *start().catch_up().outcomes) == uninterrupted(cluster)


def test_an_offset_waits_for_the_outputs_of_its_records(cluster, start):
    waiting, acknowledged = threading.Event(), threading.Event()
    pending = SimpleNamespace(succeeded=acknowledged.is_set, get=lambda: (waiting.set(), acknowledged.wait(60)))
    service = start(outputs=SimpleNamespace(send=lambda *arguments: arguments[-1].append(pending))).catch_up()
    produce(cluster, 40)
    service.run_until(lambda: waiting.is_set() and len(distances(*service.outcomes)) == 40 * HOSTS)
    assert cluster.committed == 0
    acknowledged.set()
    service.catch_up()


def test_a_former_owner_writes_nothing(cluster, start, caplog):
    produce(cluster, 40)
    frozen = start().catch_up()
    start().catch_up()
    produce(cluster, 10)
    frozen.run_until(lambda: "fenced" in caplog.text)
    assert cluster.committed == 40 * HOSTS


def test_a_command_that_has_a_receipt_survives_a_kill(cluster, start):
    def receipts():
        notes = [msgspec.json.decode(each.value, type=control.Note) for each in cluster.logs[control.topic(CONFIG)]]
        return [note for note in notes if isinstance(note, control.Receipt)]

    produce(cluster, 40)
    first = start().catch_up()
    cluster.append(control.topic(CONFIG), None, control.encode(control.Command("c", "reset", "h1")))
    first.run_until(receipts)
    produce(cluster, 1)
    assert [distance is None for _, distance in distances(*start().catch_up().outcomes)] == [False, True, False]
    assert receipts() == [control.Receipt("c", 0, 1)]


def test_what_was_undelivered_is_sent_by_the_successor(cluster, start):
    def refuse(*_):
        raise ServiceError("no leader")

    config, events = Config.model_validate(SETTINGS | {"notify": [{"format": "kafka", "topic": "events"}]}), []
    first = start(config, publish=refuse).catch_up()
    produce(cluster, 100, faults=[(1, 95, 100)])
    first.catch_up()
    start(config, publish=lambda topic, key, value: events.append(json.loads(value))).run_until(lambda: events)
    assert (events[0]["type"], events[0]["data"]["key"]) == ("incident.opened", "h1")


def test_a_compacted_input_is_never_replayed(cluster, start):
    produce(cluster, 40)
    first = start(replayable=False).catch_up()
    cluster.starts["t"] = 40 * HOSTS
    produce(cluster, 10)
    assert distances(*first.outcomes, *start(replayable=False).catch_up().outcomes) == uninterrupted(cluster)


def test_baselines_carry_on_past_records_that_were_lost_to_retention(cluster, start, caplog):
    produce(cluster, 40)
    start().catch_up().member.shut_down()
    produce(cluster, 20)
    cluster.starts["t"] = 50 * HOSTS
    scored = distances(*start().catch_up().outcomes)
    assert "lost offsets 120 to 149 to retention" in caplog.text
    assert [offset for offset, distance in scored if distance] == list(range(150, 180))


def test_a_damaged_key_is_refused_untouched_or_with_relearn_learned_again(cluster, start):
    produce(cluster, 40)
    start().catch_up().member.shut_down()
    cluster.append(store.topic(CONFIG), b"key/h1#0", b"junk")
    before = snapshots(cluster, CONFIG)
    produce(cluster, 1)
    with pytest.raises(UserError, match=r"key 'h1' in t\[0\].*--relearn"):
        start().catch_up()
    assert snapshots(cluster, CONFIG) == before
    assert distances(*start(relearn=True).catch_up().outcomes) == uninterrupted(cluster)[-HOSTS:]
    produce(cluster, 1)
    assert distances(*start().catch_up().outcomes) == uninterrupted(cluster)[-HOSTS:]


def test_relearning_uses_the_history_and_neither_pages_for_it_nor_ends_an_ongoing_fault(cluster, start, monkeypatch):
    def paging(model, **options):
        config = Config.model_validate(SETTINGS | {"model": model, "notify": [{"format": "kafka", "topic": "events"}]})
        return start(config, publish=lambda topic, key, value: events.append(json.loads(value)["data"]), **options)

    def story():
        return [(event["key"], event["event"]) for event in events if event["event"] != "updated"]

    events, other = [], {"warmup": 20, "window": 250}
    first = paging({"warmup": 20}).catch_up()
    produce(cluster, 300, faults=[(0, 100, 110), (1, 290, 300)])
    first.run_until(lambda: len(story()) == 3).catch_up().member.shut_down()
    told = events[-1]["id"]
    events.clear()

    monkeypatch.setattr(journal, "COMMIT_KEYS", 1)
    monkeypatch.setattr("mahalo.incidents.incident.blake2b", lambda data, **it: blake2b(b"other" + data, **it))
    produce(cluster, 1, faults=[(1, 290, 400)])
    second = paging(other, relearn=True).catch_up()
    assert [offset for offset, distance in distances(*second.outcomes) if distance] == [900, 901, 902]
    assert story() == []
    produce(cluster, 100)
    paging(other).run_until(story)
    assert (story(), events[-1]["id"], events[-1]["resolution"]) == ([("h1", "resolved")], told, "recovered")


def test_keys_that_cannot_be_stored_show_in_health_and_in_the_snapshot_time(cluster, start, monkeypatch, caplog):
    monkeypatch.setattr(member, "REPORT_EVERY", 0)
    cluster.max_message_bytes = 5000
    service = start().catch_up()
    produce(cluster, 40)
    service.catch_up()
    scored_at = time.time()
    monkeypatch.setattr(committer, "FIRST_ROUND", 0)
    service.run_until(lambda: "too large" in caplog.text)
    monkeypatch.setattr(committer, "FIRST_ROUND", 1e9)
    produce(cluster, 1)
    service.run_until(lambda: caplog.text.count("too large") > 3)
    assert "committing t[0]" in service.watchdog.stuck(share=0)
    assert cluster.committed == 40 * HOSTS

    successor = start().catch_up()
    successor.run_until(lambda: successor.monitor.totals.partitions)
    assert successor.monitor.totals.snapshot_time < scored_at
    cluster.max_message_bytes = 1_000_000
    overdue = start(Config.model_validate(SETTINGS | {"state": {"snapshot_every": 0.001}}))
    overdue.run_until(lambda: (overdue.monitor.totals.snapshot_time or 0) > scored_at)
    assert len(stored_keys(cluster)) == HOSTS


def test_a_change_of_stored_settings_is_logged(cluster, start, caplog):
    start().catch_up()
    start(Config.model_validate(SETTINGS | {"alarm": {"false_alarm_rate": 0.01}})).catch_up()
    assert "t[0]: settings change at offset 0: alarm.false_alarm_rate was 0.001, is 0.01\n" in caplog.text


def test_a_member_gives_up_memory_when_the_topic_gains_partitions(cluster, start, monkeypatch):
    service = start(Config.model_validate(SETTINGS | {"state": {"max_memory": 4 * charge(CONFIG, 4)}})).catch_up()
    monkeypatch.setattr(ControlReader, "partition_count", 2)
    service.member.step()
    produce(cluster, 1)
    assert list(service.catch_up().outcomes[-1].result.status) == ["warming", "warming", "rejected"]


def test_a_member_refuses_partitions_that_it_lacks_descriptors_for(start, monkeypatch):
    monkeypatch.setattr(descriptors, "raise_limit", lambda: 100)
    with pytest.raises(UserError, match=r"needs up to 153 open files.*ulimit"):
        start().catch_up()


def test_a_silence_outlives_its_owner_and_ends_with_a_record(cluster, start, monkeypatch):
    monkeypatch.setattr("mahalo.incidents.silence.SWEEP_EVERY", 0.01)
    config = Config.model_validate(SETTINGS | {"incident": {"silent_after": "0.1s"}})

    def silences(service, event):
        return {each.id for outcome in service.outcomes for each in outcome.incidents if each.event == event}

    first = start(config).catch_up()
    produce(cluster, 1)
    first.run_until(lambda: len(silences(first, "opened")) == HOSTS)
    first.member.shut_down()
    produce(cluster, 1)
    second = start(config)
    second.run_until(lambda: len(silences(second, "resolved")) == HOSTS)
    assert silences(second, "resolved") == silences(first, "opened")


@pytest.mark.parametrize("seed", range(20))
def test_chunks_are_joined_whatever_compaction_has_left(seed, cluster, monkeypatch):
    monkeypatch.setattr(store, "CHUNK_BYTES", 20)
    choose, writer, latest = random.Random(seed), store.StateStore(cluster, CONFIG, 0), {}
    writer.take(lambda: None)
    for _ in range(12):
        writes = {choose.choice("ab"): choose.choice([None, choose.randbytes(choose.randrange(80))])}
        writer.commit(writes)
        latest |= writes
    log = cluster.logs[store.topic(CONFIG)]
    newest = {message.key: message for message in log}
    log[:] = [message for message in log if message is newest[message.key] or choose.random() < 0.5]
    found = {name: loads(data, bytes) for name, data in store.read(cluster, CONFIG, 0).items()}
    assert found == {name: value for name, value in latest.items() if value is not None}
