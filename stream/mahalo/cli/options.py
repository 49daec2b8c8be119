"""Options that several commands share."""

from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any, NamedTuple

import click

Command = Callable[..., None]

LOAD_CONFIG = "mahalo.load_config"
"""Where in click's `meta` a command finds a function that reads its config again."""

RECORD_FLAGS = ("key", "time", "ignore", "interval")
KAFKA_FLAGS = ("brokers", "topic", "group")

FILE = click.Path(dir_okay=False, path_type=Path)
label_option = click.option("--label", metavar="COLUMN", help="A column of FILE that marks the real anomalies.")


class _Flag(NamedTuple):
    setting: str
    """The one that it overrides."""
    metavar: str
    help: str


_FLAGS = {
    "key": _Flag("input.key", "FIELD,...", "The field, or fields, that name a record's stream."),
    "time": _Flag("input.time", "FIELD", "The field with the event time."),
    "ignore": _Flag("input.ignore", "A,B", "Fields that are not features."),
    "interval": _Flag("input.interval", "DURATION", "Assemble one vector for each key and interval, such as 10s."),
    "brokers": _Flag("kafka.brokers", "HOST:PORT,...", "Kafka bootstrap servers."),
    "topic": _Flag("kafka.topic", "NAME", "The topic to read."),
    "group": _Flag("kafka.group", "NAME", "The consumer group."),
    "port": _Flag("http.port", "PORT", "The port of the status page and /metrics."),
}


def reads_history(command: Command) -> Command:
    """Give a command FILE, `--select` and `--since`. In their place it receives `origin`, an `Origin`."""

    @wraps(command)
    def with_origin(file: str | None, select: tuple[str, ...], since: str | None, **options: Any) -> None:
        from mahalo.offline.origin import Origin

        command(origin=Origin.of(options["config"], file, select, since), **options)

    select_help = "The series to read, where FILE is a Prometheus URL: '{job=\"node\"}'. It may be repeated."
    since_help = "Read only so much of the end of the topic or of Prometheus's history, such as 7d."
    click.option("--since", metavar="DURATION", help=since_help)(with_origin)
    click.option("--select", metavar="SELECTOR", multiple=True, help=select_help)(with_origin)
    return click.argument("file", required=False, type=click.Path(allow_dash=True, readable=False))(with_origin)


def configured(*flags: str) -> Callable[[Command], Command]:
    """Give a command `-c FILE` and the named flags. In their place it receives `config`, a `Config`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_config(config_file: Path | None, **options: Any) -> None:
            from mahalo.config import Config

            overrides = {_FLAGS[flag].setting: options.pop(flag) for flag in flags}
            load = partial(Config.load, config_file, overrides)
            click.get_current_context().meta[LOAD_CONFIG] = load
            command(config=load(), **options)

        for flag in reversed(flags):
            click.option(f"--{flag}", metavar=_FLAGS[flag].metavar, help=_FLAGS[flag].help)(with_config)
        return click.option("-c", "--config", "config_file", type=FILE, help="A TOML config file.")(with_config)

    return decorate
