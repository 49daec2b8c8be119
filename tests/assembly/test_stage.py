"""Assembly within the pipeline: recovery, ids, labels, silence and commands."""

import json
import random

import pytest

from mahalo import results
from mahalo.config import Config
from mahalo.pipeline import Pipeline
from mahalo.service import journal as journal_module
from mahalo.service.journal import Journal
from tests import agents
from tests.assembly.feeding import configured, sample
from tests.records.rows import Message, as_messages
from tests.service.test_journal import Crashing

INFLUX = Config(input={"format": "influx", "key": "host", "interval": 10, "counters": ["net"], "labels": ["team"]})


def fleet(steps, faults=()):
    """The shop hands its hosts over in the middle."""
    values = [each["value"] for each in agents.messages(agents.influx, agents.scrapes(steps, faults=faults))]
    half = len(values) // 2
    return as_messages(values[:half] + [value.replace(b"team=shop", b"team=ops") for value in values[half:]])


def by_id(outcomes):
    found = {}
    for outcome in outcomes:
        for row in map(json.loads, results.messages(outcome.batch, outcome.result, "t")):
            assert row["id"] not in found
            found[row["id"]] = row["key"], row["time"], row["status"], round(row["distance"] or 0, 7)
        found |= {(each.id, each.revision): (each.key, each.event, each.labels) for each in outcome.incidents}
    return found


@pytest.mark.parametrize("seed", range(4))
def test_crashes_change_no_vector_incident_or_label(seed, monkeypatch):
    monkeypatch.setattr(journal_module, "COMMIT_KEYS", 1)
    choose, messages = random.Random(seed), fleet(560, [(1, 250, 265), (2, 500, 520)])
    subject, found, resets, furthest = Crashing(INFLUX, messages), {}, [], 0
    while subject.journal.offset < len(messages):
        found |= by_id(subject.journal.feed(messages[subject.journal.offset :][: choose.randint(1, 150)]))
        furthest = max(furthest, subject.journal.offset)
        step = choose.choices(["commit", "round", "crash", "reset"], [8, 3, 2, 1])[0]
        if step == "round" and not subject.journal.round:
            subject.journal.begin_round()
        if step == "crash":
            subject.restart(INFLUX)
        if step == "reset" and subject.journal.offset == furthest:  # As in the service, repeats come first.
            resets.append(subject.journal.offset)
            subject.journal.command("reset", ["web-0"])
        if step in ("commit", "reset"):
            subject.commit()

    oracle, expected = Journal(Pipeline(INFLUX, "t[0]")), {}
    for offset in [*resets, len(messages)]:
        expected |= by_id(oracle.feed(messages[oracle.offset : offset]))
        oracle.command("reset", ["web-0"])
    assert found == expected
    opened = [change for change in expected.values() if change[1] == "opened"]
    assert opened == [("web-1", "opened", {"team": "shop"}), ("web-2", "opened", {"team": "ops"})]


def test_what_one_message_closes_has_distinct_ids_however_it_is_split(monkeypatch):
    events = [sample(f"k{index % 50}", index // 50, x=1) for index in range(5000)]
    config = configured(aggregate=["count"])
    messages = as_messages([events[:100], events[100:]])
    whole = by_id(Journal(Pipeline(config, "t")).feed(messages))
    monkeypatch.setattr("mahalo.assembly.assembler.EVENTS_AT_A_TIME", 700)
    assert len(whole) == 50 * 8
    assert by_id(Journal(Pipeline(config, "t")).feed(messages)) == whole


def test_whole_records_pass_their_labels_on_and_a_numeric_one_is_no_feature():
    config = Config(input={"key": "host", "labels": ["team", "meta.tier"]})
    rng = random.Random(0)
    records = [
        {"host": "a", "team": "shop", "meta": {"tier": 1}, "x": rng.gauss(50 * (n > 300), 1)} for n in range(330)
    ]
    [outcome] = Journal(Pipeline(config, "t")).feed(as_messages(records))
    assert outcome.batch.features == ("x",)
    assert outcome.incidents[0].labels == {"team": "shop", "meta.tier": "1"}


def test_closing_a_quiet_keys_intervals_does_not_end_its_silence():
    config = configured(aggregate=["count"], labels=["team"]).model_copy(
        update={"incident": Config(incident={"silent_after": 20}).incident}
    )
    journal, changes = Journal(Pipeline(config, "t")), []
    journal.pipeline.silence.live = True
    journal.pipeline.sinks = [
        lambda outcome: changes.extend(each for each in outcome.incidents if each.kind == "silence")
    ]
    for second in range(300):
        events = [sample(host, second, team="shop") for host in ("ab" if second < 100 else "b")]
        list(journal.feed([Message(json.dumps(events).encode(), offset=second)]))
        journal.pipeline.tick(second, caught_up=True)
    assert [(each.key, each.event, each.labels) for each in changes] == [("a", "opened", {"team": "shop"})]


def test_a_key_that_has_moved_is_not_counted_as_having_no_events():
    journal = Journal(Pipeline(configured(aggregate=["count"]), "t"))
    messages = as_messages([sample(host, second) for second in range(300) for host in ("ab" if second < 100 else "b")])
    list(journal.feed(messages[:200]))
    assert journal.command("move", ["a"]) == 1
    assert {key for key, *_ in by_id(journal.feed(messages[200:])).values()} == {"b"}
