"""Plays the simulation in real time, in this process or through Kafka."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import click
import numpy as np

from mahalo.config import Config
from mahalo.demo.simulation import HISTORY, HOSTS, Simulation
from mahalo.demo.terminal import Terminal
from mahalo.incidents.similar import Case, Example, Label, LabelIndex, Library
from mahalo.observe.monitor import Monitor, PartitionReport
from mahalo.observe.server import serve
from mahalo.pipeline import Pipeline
from mahalo.records.batch import Batch

TOPIC = "mahalo-demo"
_STEPS_A_BATCH = 20
_ADOPT_AFTER = 200
"""Records. Far fewer than the default, so that a viewer sees a lasting change being adopted."""


def demo_config(given: Config, brokers: str | None) -> Config:
    """The demo's own settings. Made-up records must reach none of the user's topics or receivers."""
    connection = given.kafka.model_dump(exclude={"group", "results_topic", "dead_letter_topic"})
    return Config.model_validate(
        {
            "name": "demo",
            "kafka": connection | {"brokers": brokers or [], "topic": TOPIC},
            "input": {"key": "host", "time": "ts"},
            "model": {"adopt_after": _ADOPT_AFTER},
            "http": given.http,
        }
    )


def show(config: Config, duration: float) -> None:
    monitor = Monitor(config)
    terminal = Terminal(config, live_from=time.time() - 1)
    with serve(monitor) as url:
        click.echo(f"Simulating {len(HOSTS)} hosts. Ctrl-C stops.", err=True)
        click.echo(f"Status page: {click.style(url, bold=True)}", err=True)
        if config.kafka.brokers:
            _through_kafka(monitor, terminal, duration)
        else:
            _in_process(monitor, terminal, duration)


def produce(config: Config, duration: float, stop: Event | None = None) -> None:
    """Send the fleet's records to the demo's topic."""
    from mahalo.demo.topic import send

    send(config, _play(Simulation(time.time() - HISTORY), duration, stop or Event()))


def _in_process(monitor: Monitor, terminal: Terminal, duration: float) -> None:
    simulation = Simulation(time.time() - HISTORY)
    library = Library()
    examples: dict[str, Example] = {}
    pipeline = Pipeline(monitor.config, "simulation", [monitor, terminal], library=library)
    for batch in _play(simulation, duration, Event()):
        began = time.monotonic()
        for incident in pipeline.process(batch).incidents:
            if incident.resolution and (fault := simulation.fault_of(incident.key, incident.started or 0)):
                # Stands in for an operator who runs `mahalo label`.
                examples[fault.name] = Example(Case.of(incident), Label(text=fault.name))
                library.index = LabelIndex(examples.values())
        monitor.observe_latency(np.full(len(batch), time.monotonic() - began))
        monitor.report({pipeline.source: PartitionReport(pipeline.models.census(), pipeline.tracker.open())})


def _through_kafka(monitor: Monitor, terminal: Terminal, duration: float) -> None:
    from mahalo.demo.topic import create
    from mahalo.service.run import run

    create(monitor.config)
    stop = Event()
    with ThreadPoolExecutor(1) as pool:
        producer = pool.submit(produce, monitor.config, duration, stop)
        producer.add_done_callback(lambda _: stop.set())
        try:
            run(monitor.config, monitor, [terminal], stop)
        finally:
            stop.set()
    producer.result()


def _play(simulation: Simulation, duration: float, stop: Event) -> Iterator[Batch]:
    """What lies in the past at once, and then each step when its time comes."""
    end = time.time() + duration
    while not stop.is_set():
        now = time.time()
        if now >= simulation.time:
            yield simulation.advance(min(int(now - simulation.time) + 1, _STEPS_A_BATCH))
        elif now >= end:
            return
        else:
            stop.wait(min(simulation.time, end) - now)
