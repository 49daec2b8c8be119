"""`mahalo run`: connects the parts of the service, and keeps it going until it is told to stop."""

import logging
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing

from mahalo.config import Config
from mahalo.kafka import client, names, store
from mahalo.kafka.cluster import Cluster
from mahalo.kafka.control import ControlTopicReader
from mahalo.kafka.labels import LabelTopic
from mahalo.kafka.outputs import Outputs
from mahalo.kafka.publisher import publisher
from mahalo.notify.notifier import Notifier
from mahalo.observe.monitor import Monitor
from mahalo.pipeline import Sink
from mahalo.service.input_watch import InputWatch
from mahalo.service.member import Member
from mahalo.service.partition import Shared
from mahalo.service.watchdog import Watchdog

log = logging.getLogger(__name__)


def run(
    config: Config,
    monitor: Monitor,
    sinks: Sequence[Sink] = (),
    stop: threading.Event | None = None,
    relearn: bool = False,
) -> None:
    """Score the topic until `stop` is set. With `relearn`, stored state that cannot be used is discarded."""
    topic = names.input_topic(config)
    group = names.group(config)
    cluster = Cluster(config.kafka)
    monitor.unready = lambda: "connecting to Kafka"
    with ExitStack() as stack:
        watchdog = stack.enter_context(closing(Watchdog(config.kafka.give_up_after)))
        monitor.unhealthy = watchdog.stuck
        watchdog.expect("polling")
        watchdog.expect("reaching the brokers")
        partitions = cluster.partition_count(topic)
        notifier = Notifier(config, stack.enter_context(publisher(config)))
        stack.callback(notifier.close, timeout=0)
        store.prepare(cluster, config, partitions)
        policy = cluster.cleanup_policy(topic)
        if policy is None:
            log.warning("topic %s is taken not to be compacted: DescribeConfigs on it is not allowed", topic)
        control = ControlTopicReader(config, partitions, lambda: watchdog.progress("reaching the brokers"))
        stack.callback(control.close)
        labels = stack.enter_context(closing(LabelTopic(config)))
        labels.follow()
        shared = Shared(
            config=config,
            cluster=cluster,
            sinks=[monitor, lambda outcome: labels.remember(outcome.incidents), *sinks],
            library=labels.library,
            notifier=notifier,
            outputs=stack.enter_context(closing(Outputs(config.kafka, partitions))),
            control=control,
            replayable="compact" not in (policy or ""),
            relearn=relearn,
        )
        member = stack.enter_context(closing(Member(shared, monitor, watchdog)))
        monitor.unready = member.unready
        monitor.deliveries = notifier.deliveries
        stack.enter_context(closing(InputWatch(config, monitor)))
        log.info("reading %s in group %s", topic, group)
        with client.explained(f"read topic {topic} in group {group}"):
            while not (stop and stop.is_set()):
                watchdog.progress("polling")
                member.step()
        member.shut_down()
