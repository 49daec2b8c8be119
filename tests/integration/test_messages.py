"""What real topics hold."""

import json

from kafka import KafkaProducer

from tests.servers.service import host_records


def test_odd_messages_have_their_stated_meaning_and_never_stop_the_consumer(deploy):
    detector = deploy(
        {"input.key": None, "input.time": None},
        topic_configs={"max.message.bytes": "5000000", "message.timestamp.after.max.ms": str(2**62)},
    )
    dead_letters = detector.settings["kafka.dead_letter_topic"] = f"{detector.topic}-dead"
    good = b'{"x": 1, "y": 2}'
    for codec in "gzip", "lz4", "snappy", "zstd":
        detector.produce([{"key": codec.encode(), "value": good}] * 50, compression_type=codec)
    with KafkaProducer(bootstrap_servers=detector.kafka.address, transactional_id=detector.topic) as producer:
        producer.init_transactions()
        for key, end in (b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction):
            producer.begin_transaction()
            producer.send(detector.topic, good, key).get()
            end()
    huge = json.dumps({"x": "y" * 3_000_000}).encode()[:-1]
    odd = [
        {"key": b"gzip", "value": None},
        {"key": b"gzip", "value": b"\xff not json", "headers": [("trace", b"7")]},
        {"key": b"gzip", "value": huge},
        *[{"key": b"gzip", "value": b"{"}] * 100,
        {"value": good},
        {"key": b"\xff\x00", "value": good},
        {"key": b"\xfe\x00", "value": good},
        *({"key": b"times", "value": good, "timestamp_ms": stamp} for stamp in (5000, 5000, 1000, 2**43)),
        {"key": b"gzip", "value": good},
    ]
    detector.produce(odd, max_request_size=5_000_000)
    member = detector.start()
    detector.settle(204 + len(odd))

    rows = detector.results()
    assert len(rows) == 201 + len(odd)
    assert [row["key"] for row in rows[:201:50]] == ["gzip", "lz4", "snappy", "zstd", "committed"]
    assert [row["status"] == "rejected" for row in rows[201:]] == [True] * 103 + [False] * 8
    assert member.metric("mahalo_records_total", "rejected") == 103
    assert len({row.get("key") for row in rows[-8:]}) == 5
    assert member.log.count("rejected") <= 4

    letters = detector.kafka.read(dead_letters)
    assert [letter.value for letter in letters] == [None, b"\xff not json", huge[:1_000_000], *[b"{"] * 100]
    tombstone, junk, cut = (dict(letter.headers) for letter in letters[:3])
    assert (tombstone["mahalo.reason"], cut["mahalo.truncated"]) == (b"tombstone", b"true")
    assert (junk["mahalo.topic"], junk["mahalo.offset"], junk["trace"]) == (detector.topic.encode(), b"205", b"7")
    member.stop()
    detector.start().logged("9 keys")


def test_check_estimates_memory_and_warm_up_and_creates_nothing(deploy):
    detector = deploy({"model.warmup": 120}, partitions=2)
    detector.produce([*host_records(30), b"junk"])
    checked = detector.command("check")
    assert checked.exit_code == 0, checked.output
    for part in "1 rejected as malformed (not JSON", "6: h0", "4: x0", "KB a key", "120 records a key, or 0:02:00":
        assert part in checked.output
    with detector.kafka.admin() as admin:
        assert [topic for topic in admin.list_topics() if detector.topic in topic] == [detector.topic]

    detector.settings["input.key"] = "hostname"
    assert detector.command("check").exit_code == 1
