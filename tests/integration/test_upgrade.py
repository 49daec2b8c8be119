"""Today's service takes over the topics that a killed member of release 0.1.0 left behind."""

import json
import struct
import zlib
from contextlib import suppress

import polars as pl
import pytest
from click.testing import CliRunner
from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.errors import RetriableError

from mahalo.cli import main
from mahalo.state.snapshot import VERSION
from tests.fixtures import frozen
from tests.servers import wait_until
from tests.servers.kafka import Kafka
from tests.servers.service import Process
from tests.servers.webhook import Webhook

FOLDER = frozen.FORMAT_1 / "kafka"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
TOPIC, GROUP = "rack-hosts", "mahalo-rack-hosts"
STATE, CONTROL = f"{GROUP}-state", f"{GROUP}-control"


def message(record):
    return {"key": record["key"], "value": record["value"], "timestamp_ms": record["timestamp"]}


class Group:
    """The frozen group, brought back on a broker."""

    def __init__(self, kafka, folder, hook, slack):
        self.kafka, self.hook, self.slack, self._folder, self.members = kafka, hook, slack, folder, []
        self._environment = {"MAHALO_KAFKA__BROKERS": kafka.address, "HOOK_URL": hook.url, "SLACK_URL": slack.url}

    def thaw(self):
        topics = frozen.topics().partition_by("topic", as_dict=True)
        with self.kafka.admin() as admin:
            for (name,) in topics:
                policy = "delete" if name in (TOPIC, CONTROL) else "compact"
                configs = {"cleanup.policy": policy, "retention.ms": "-1"}
                admin.create_topics({name: {"num_partitions": 1, "configs": configs}})
                admin.wait_for_topics([name], timeout_ms=60_000)
            ids = {found["name"]: found["topic_id"] for found in admin.describe_topics([TOPIC, CONTROL])}
        for (name,), records in topics.items():
            messages = list(map(message, records.rows(named=True)))
            if name == CONTROL:
                messages = self._at_their_offsets(records)
            for each in messages:
                if each["key"] == b"marks#0":
                    each["value"] = self._with_ids(each["value"], ids)
            self.kafka.produce(name, messages)
        with KafkaConsumer(bootstrap_servers=self.kafka.address, group_id=GROUP, enable_auto_commit=False) as consumer:
            consumer.commit({TopicPartition(TOPIC, 0): OffsetAndMetadata(EXPECTED["committed"], "", -1)})

    @staticmethod
    def _at_their_offsets(records):
        """Where a transaction marker took up an offset, the note before it is repeated. All are sent today."""
        notes, messages = dict(records.select("offset", "value").rows()), []
        for offset in range(max(notes) + 1):
            messages.append({"key": None, "value": notes[offset]} if offset in notes else messages[-1])
        return messages

    @staticmethod
    def _with_ids(marks, ids):
        """A broker gives each topic a random id. Under the frozen ones, the topics would count as recreated."""
        body = marks[10:]
        for name, id in ids.items():
            body = body.replace(EXPECTED["topic_ids"][name].encode(), id.encode())
        return marks[:6] + struct.pack("<I", zlib.crc32(body)) + body

    def start(self):
        log = self._folder / f"{len(self.members)}.log"
        self.members.append(Process(["-c", str(FOLDER / "config.toml")], self._environment, log))
        return self.members[-1]

    def command(self, *arguments):
        done = CliRunner().invoke(main, [*arguments, "-c", str(FOLDER / "config.toml")], env=self._environment)
        assert done.exit_code == 0, done.output
        return done.output

    def feed(self, records, until):
        def committed():
            with self.kafka.admin() as admin, suppress(RetriableError):
                return admin.list_group_offsets(GROUP)[GROUP][TopicPartition(TOPIC, 0)].offset == until

        self.kafka.produce(TOPIC, map(message, records.rows(named=True)))
        wait_until(committed, f"offset {until} to be committed")

    def stored(self):
        return {record.key.decode(): record.value for record in self.kafka.read(STATE)}

    def heard(self):
        return [request.json["data"] for request in self.hook.requests]

    def chat(self):
        return [request.json["text"] for request in self.slack.requests]


@pytest.fixture(scope="module")
def group(broker, tmp_path_factory):
    """After a first member, which is killed, and a second. Ids depend on topics' names, so the broker is our own."""
    following = pl.read_parquet(FOLDER / "next.parquet")
    early = following[:40]
    with Webhook() as hook, Webhook() as slack:
        group = Group(Kafka(broker.address), tmp_path_factory.mktemp("upgrade"), hook, slack)
        group.thaw()
        try:
            first = group.start().ready()
            first.logged("freeze 'h7'")
            hook.wait(len(EXPECTED["undelivered"]))
            group.feed(early, until=EXPECTED["committed"] + len(early))
            first.kill()
            group.formats_between = {name: value[4] for name, value in group.stored().items()}

            second = group.start().ready()
            group.feed(following[len(early) :], until=EXPECTED["committed"] + len(following))
            wait_until(lambda: any("all have ended" in text for text in group.chat()), "the group to resolve")
            wait_until(lambda: {i["id"] for i in group.heard() if i["resolution"]} >= {*EXPECTED["open"]}, "the ends")
            second.stop()
            yield group
        finally:
            for member in group.members:
                member.kill()


def test_a_topic_with_both_formats_is_recovered_and_ends_in_the_new_one(group):
    assert (group.formats_between["head#0"], group.formats_between["key/h3#0"]) == (VERSION, 1)
    assert {value[4] for value in group.stored().values()} == {VERSION}
    assert not any(level in member.log for member in group.members for level in ("WARNING receiver", "ERROR"))


def test_every_record_is_scored_and_only_faults_alarm(group):
    today = pl.DataFrame([json.loads(each.value) for each in group.kafka.read(f"{TOPIC}-results")])
    was = pl.read_parquet(FOLDER / "results.parquet")
    assert set(today["id"]) == set(was["id"])
    today = today.join(was.select("id", "truth"), on="id")
    assert set(today["status"]) == {"ok"}
    assert set(today.filter(truth="fault")["alarm"]) == {True}
    assert today.filter(truth="normal")["alarm"].mean() <= 0.01


def test_what_was_undelivered_is_delivered_first(group):
    heard = [[incident["id"], incident["revision"]] for incident in group.heard()]
    assert heard[: len(EXPECTED["undelivered"])] == EXPECTED["undelivered"]


def test_open_incidents_and_the_silence_recover_under_their_own_ids(group):
    ends = {incident["id"]: incident["resolution"] for incident in group.heard() if incident["resolution"]}
    assert {id: ends[id] for id in EXPECTED["open"]} == dict.fromkeys(EXPECTED["open"], "recovered")
    assert {incident["key"] for incident in group.heard() if incident["id"] not in EXPECTED["open"]} == {"h7"}


def test_the_group_resolves_as_one_and_its_members_are_not_announced_again(group):
    assert sum(text.startswith("RESOLVED mahalo / 5 keys") for text in group.chat()) == 1
    assert not any(f"mahalo / h{host} " in text for text in group.chat() for host in range(1, 6))


def test_the_stored_command_and_the_waiting_one_are_both_in_effect(group):
    rows = [line.split() for line in group.command("inspect").splitlines() if f" in {TOPIC}[0] " in line]
    assert sorted(row[0] for row in rows if "frozen" in row) == EXPECTED["frozen"]


def test_the_label_is_kept_and_names_a_new_incident(group):
    [(id, text)] = EXPECTED["labels"].items()
    assert f"{id}  {text!r}" in group.command("label", "--list")
    new = next(incident for incident in group.heard() if incident["key"] == "h7")
    assert new["similar"][0]["label"] == text


def test_a_newer_format_is_refused_and_nothing_is_changed(group):
    head = group.stored()["head#0"]
    group.kafka.produce(STATE, [{"key": b"head#0", "value": head[:4] + bytes([VERSION + 1]) + head[5:]}])
    try:
        before, member = group.stored(), group.start()
        assert member.process.wait(60) == 2
        assert f"format {VERSION + 1}, from a newer Mahalo" in member.log
        assert group.stored() == before
    finally:
        group.kafka.produce(STATE, [{"key": b"head#0", "value": head}])
