"""Groups that time `mahalo run` on a real broker, against plain kafka-python consumers of the same topic."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

import msgspec
import numpy as np
import psutil
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from benchmarks import peers, topics
from benchmarks.timing import Contender, Effort, Row, amount, race, versus
from benchmarks.topics import KEYS, WIDTH, as_float32, as_json, cluster, messages, new_topic, running, service_rate

FLOAT32 = {"input.format": "float32", "input.width": WIDTH}
_decode = msgspec.json.Decoder().decode


def kafka(effort: Effort) -> Iterator[Row]:
    topic, _ = _plain_topic(effort)
    ours, loops = _plain_rate(effort), defaultdict(lambda: peers.numpy_loop(WIDTH))

    def numpy_step(message):
        loops[message.key](np.fromiter(_decode(message.value).values(), float, WIDTH))

    steps = numpy_step, lambda message: _decode(message.value), lambda message: None
    river, numpy, decoding, polling = race(
        effort, _river_consumer(effort), *(_consumer(topic, step) for step in steps), seconds=0.6
    )
    work = "a JSON record of 32 fields a message"
    yield versus(work, ours, "River consumer", river, 6)
    yield versus(work, ours, "NumPy consumer", numpy, 2)
    yield versus(work, ours, "poll and decode alone", decoding, 0.7)
    yield versus(work, ours, "poll alone", polling)
    yield amount("share of the time that the Kafka client takes", 100 * ours / polling, "%")


def packed(effort: Effort) -> Iterator[Row]:
    (river,) = race(effort, _river_consumer(effort), seconds=0.6)
    cases = ("128 JSON", as_json, 128, 700_000, {}), ("1,024 float32", as_float32, 1024, 3_000_000, FLOAT32)
    for name, encode, each, total, settings in cases:
        total = effort.size(total, 32_768) // each * each
        ours = service_rate(effort, new_topic(messages(encode, total, each)), total, settings)
        yield versus(f"{name} records a message", ours, "River consumer", river, 30)


def latency(effort: Effort) -> Iterator[Row]:
    topic, total = _plain_topic(effort)
    peak = service_rate(effort, topic, total, {"kafka.results_topic": new_topic()})
    yield versus("with the results topic", peak, "without", _plain_rate(effort))

    warm, pace = 400 * KEYS, 500 if effort.smoke else peak / 2
    backlog = list(messages(as_json, warm + int(pace * effort.size(5, 1))))
    topic, results = new_topic(backlog[:warm]), new_topic(**{"message.timestamp.type": "LogAppendTime"})
    with running(topic, {"kafka.results_topic": results}) as service:
        _await(service, warm)
        sent = _produce_steadily(topic, backlog[warm:], pace)
        _await(service, len(backlog))
        time.sleep(1)
        idle, spent = effort.size(3, 1), psutil.Process(service.process.pid).cpu_times
        before = sum(spent()[:2])
        time.sleep(idle)
        busy = (sum(spent()[:2]) - before) / idle
    stored = {int(re.search(rb"@(\d+)\.", row.value)[1]): row.timestamp for row in cluster().read(results)}
    waits = np.array([stored[warm + index] - 1000 * moment for index, moment in enumerate(sent)])
    work = f"produce to result at {len(sent) / (sent[-1] - sent[0]):,.0f}/s (half of peak is {peak / 2:,.0f}/s)"
    yield amount(f"{work}, median", np.median(waits), "ms")
    yield amount(f"{work}, p99", np.quantile(waits, 0.99), "ms", 50)
    yield amount("an idle consumer's use of a core", 100 * busy, "%")


def awkward(effort: Effort) -> Iterator[Row]:
    total = effort.size(200_000, 16_000)
    cut = (m | {"value": m["value"][:300]} if n % 100 < 5 else m for n, m in enumerate(messages(as_json, total)))
    yield versus("5% bad messages", service_rate(effort, new_topic(cut), total), "none", _plain_rate(effort))
    with topics.schema_registry() as url:
        topic = new_topic(messages(topics.avro_encoder(), total))
        rate = service_rate(effort, topic, total, {"input.format": "avro", "input.schema_registry": url})
    yield versus("Avro", rate, "JSON", _plain_rate(effort))


def snapshots(effort: Effort) -> Iterator[Row]:
    keys = effort.size(2000, 8)
    topic = new_topic(messages(as_float32, total := keys * 2048, each=64, keys=keys))
    often, rarely = (service_rate(effort, topic, total, FLOAT32 | {"state.snapshot_every": s}) for s in (0.5, 3600))
    yield versus(f"{keys:,} keys of 32 float32 features, snapshots without pause", often, "no snapshots", rarely)


@cache
def _plain_topic(effort: Effort) -> tuple[str, int]:
    total = effort.size(300_000, 16_000)
    return new_topic(messages(as_json, total)), total


@cache
def _plain_rate(effort: Effort) -> float:
    return service_rate(effort, *_plain_topic(effort), runs=3)


def _river_consumer(effort: Effort) -> Contender:
    models = defaultdict(peers.half_space_trees)
    warm = effort.size(300 * KEYS, 100)
    return _consumer(_plain_topic(effort)[0], lambda message: models[message.key](_decode(message.value)), warm)


def _consumer(topic: str, step: Callable, warm: int = 1000) -> Contender:
    """Reads the topic round and round. It has no group, commits nothing and keeps no state, which all favours it."""
    partition, done = TopicPartition(topic, 0), 0
    settings = {"max_poll_records": 2000, "max_partition_fetch_bytes": 4 << 20, "fetch_max_wait_ms": 10}
    with KafkaConsumer(bootstrap_servers=cluster().address, auto_offset_reset="earliest", **settings) as consumer:
        consumer.assign([partition])
        end = consumer.end_offsets([partition])[partition]
        while True:
            polled = consumer.poll(1000).get(partition, [])
            for message in polled:
                step(message)
            if polled and polled[-1].offset == end - 1:
                consumer.seek(partition, 0)
            if (done := done + len(polled)) >= warm:
                yield len(polled)


def _produce_steadily(topic: str, backlog: list[dict], pace: float) -> list[float]:
    """Returns when each message was handed to the producer."""
    with KafkaProducer(bootstrap_servers=cluster().address, linger_ms=2, batch_size=1 << 18) as producer:
        producer.partitions_for(topic)
        began, sent = time.time(), []
        for message in backlog:
            if (ahead := began + len(sent) / pace - time.time()) > 0.001:
                time.sleep(ahead)
            sent.append(time.time())
            producer.send(topic, **message)
    return sent


def _await(service, records: int) -> None:
    while service.metric("mahalo_records_total") < records:
        time.sleep(0.1)
