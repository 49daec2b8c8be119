"""`mahalo run`: connects the parts of the service, and keeps it going until it is told to stop."""

import logging
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing

from mahalo.config import Config
from mahalo.kafka import client, store
from mahalo.kafka.control import ControlTopicReader
from mahalo.kafka.labels import LabelTopic
from mahalo.kafka.outputs import Outputs
from mahalo.notify.notifier import Notifier
from mahalo.observe.monitor import Monitor
from mahalo.pipeline import Sink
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
    topic, group = client.input_topic(config), client.group(config)
    monitor.unready = lambda: "connecting to Kafka"
    with ExitStack() as stack:
        watchdog = stack.enter_context(closing(Watchdog(config.kafka.give_up_after)))
        monitor.unhealthy = watchdog.stuck
        watchdog.expect("polling")
        watchdog.expect("reaching the brokers")
        with client.admin(config.kafka) as cluster:
            partitions = client.partitions(cluster, topic)
        notifier = Notifier(config, stack.enter_context(client.publisher(config)))
        stack.callback(notifier.close, 0)
        store.prepare(config, len(partitions))
        if (policy := store.cleanup_policy(config, topic)) is None:
            log.warning("topic %s is taken not to be compacted: DescribeConfigs on it is not allowed", topic)
        lookout = ControlTopicReader(config, partitions, lambda: watchdog.progress("reaching the brokers"))
        stack.callback(lookout.close)
        labels = stack.enter_context(closing(LabelTopic(config)))
        labels.follow()
        shared = Shared(
            config=config,
            sinks=[monitor, labels.remember, *sinks],
            library=labels.library,
            notifier=notifier,
            outputs=stack.enter_context(closing(Outputs(config.kafka, len(partitions)))),
            lookout=lookout,
            replayable="compact" not in (policy or ""),
            relearn=relearn,
        )
        member = stack.enter_context(closing(Member(shared, monitor, watchdog)))
        monitor.unready, monitor.deliveries = member.unready, notifier.deliveries
        log.info("reading %s in group %s", topic, group)
        with client.explained(f"read topic {topic} in group {group}"):
            while not (stop and stop.is_set()):
                watchdog.progress("polling")
                member.step()
        member.shut_down()
