"""`mahalo run`: connects the parts of the service, and keeps it going until it is told to stop."""

import logging
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing

import numpy as np

from mahalo.config import Config
from mahalo.kafka import client, names, topics
from mahalo.kafka.cluster import Cluster
from mahalo.kafka.connection import Unavailable
from mahalo.kafka.control import ControlTopicReader
from mahalo.kafka.labels import LabelTopic
from mahalo.kafka.outputs import Outputs
from mahalo.kafka.publisher import publisher
from mahalo.notify.notifier import Notifier
from mahalo.observe.monitor import Monitor
from mahalo.pipeline import Pipeline, Sink
from mahalo.records.batch import Batch, Names
from mahalo.service.agreement import Agreement
from mahalo.service.input_watch import InputWatch
from mahalo.service.member import Member
from mahalo.service.partition import Shared
from mahalo.service.watchdog import Watchdog

log = logging.getLogger(__name__)

RESTART_AFTER = 1.0
_LOADING_RECORDS = 500
"""Enough to end any warm-up."""


def run(
    config: Config,
    monitor: Monitor,
    sinks: Sequence[Sink] = (),
    stop: threading.Event | None = None,
    relearn: bool = False,
) -> None:
    """Score the topic until `stop` is set. With `relearn`, stored state that cannot be used is learned again."""
    stop = stop or threading.Event()
    names.input_topic(config)  # A missing topic is the first thing to report.
    monitor.unready = lambda: "loading the model"
    _load_model()
    monitor.unready = lambda: "connecting to Kafka"
    with closing(Watchdog(config.kafka.give_up_after)) as watchdog:
        monitor.unhealthy = watchdog.stuck
        watchdog.expect("polling")
        watchdog.expect("reaching the brokers")
        client.admin(config.kafka).close()  # A wrong address or password is reported now, and not tried again.
        while not stop.is_set():
            try:
                _serve(config, monitor, watchdog, sinks, stop, relearn)
            except Unavailable as error:  # The watchdog ends this if it lasts.
                log.warning("%s; starting again", error)
                stop.wait(RESTART_AFTER)


def _load_model() -> None:
    """A first start compiles the model, which on a slow machine takes longer than the watchdog lets a poll take."""
    rows = np.arange(_LOADING_RECORDS)
    values = np.sin(rows * rows)[:, None]
    values[-1] = _LOADING_RECORDS  # An incident, so that its code is loaded too.
    Pipeline(Config(), "").process(Batch(("",), values, Names.same("", len(rows)), rows.astype(float), rows))


def _serve(
    config: Config, monitor: Monitor, watchdog: Watchdog, sinks: Sequence[Sink], stop: threading.Event, relearn: bool
) -> None:
    topic = names.input_topic(config)
    group = names.group(config)
    cluster = Cluster(config.kafka)
    with ExitStack() as stack:
        partitions = cluster.partition_count(topic)
        notifier = Notifier(config, stack.enter_context(publisher(config)))
        stack.callback(notifier.close, timeout=0)
        for wanted in topics.own(config, partitions) + topics.outputs(config, partitions):
            topics.prepare(cluster, config, wanted)
        for warning in topics.weakly_replicated(cluster, config):
            log.warning("%s", warning)
        policy = cluster.topic_configs(topic).get("cleanup.policy")
        if policy is None:
            log.warning("topic %s is taken not to be compacted: DescribeConfigs on it is not allowed", topic)
        agreement = Agreement(config)
        control = ControlTopicReader(
            config,
            partitions,
            on_answer=lambda: watchdog.progress("reaching the brokers"),
            greeting=agreement.greeting,
            on_greeting=agreement.hear,
        )
        stack.callback(control.close)
        labels = stack.enter_context(closing(LabelTopic(config)))
        labels.follow()
        shared = Shared(
            config=config,
            cluster=cluster,
            brokers=cluster.broker_count(),
            sinks=[monitor, lambda outcome: labels.remember(outcome.incidents), *sinks],
            library=labels.library,
            notifier=notifier,
            outputs=stack.enter_context(closing(Outputs(config.kafka))),
            control=control,
            replayable="compact" not in (policy or ""),
            relearn=relearn,
        )
        member = stack.enter_context(closing(Member(shared, monitor, watchdog)))
        monitor.unready = member.unready
        monitor.conflict = agreement.conflict
        monitor.deliveries = notifier.deliveries
        stack.enter_context(closing(InputWatch(config, monitor)))
        log.info("reading %s in group %s", topic, group)
        with client.explained(f"read topic {topic} in group {group}"):
            while not stop.is_set():
                watchdog.progress("polling")
                member.step()
        member.shut_down()
