"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import click

Command = Callable[..., None]

RECORD_FLAGS = ("key", "time", "ignore")
KAFKA_FLAGS = ("brokers", "topic", "group")

FILE = click.Path(dir_okay=False, path_type=Path)
input_argument = click.argument("file", required=False, type=click.Path(allow_dash=True, path_type=Path))
since_option = click.option("--since", metavar="DURATION", help="Read only the end of the topic, such as 7d.")
label_option = click.option("--label", metavar="COLUMN", help="A column of FILE that marks the real anomalies.")


class _Flag(NamedTuple):
    setting: str
    """The one that it overrides."""
    metavar: str
    help: str


_FLAGS = {
    "key": _Flag("input.key", "FIELD", "The field that names a record's stream."),
    "time": _Flag("input.time", "FIELD", "The field with the event time."),
    "ignore": _Flag("input.ignore", "A,B", "Fields that are not features."),
    "brokers": _Flag("kafka.brokers", "HOST:PORT,...", "Kafka bootstrap servers."),
    "topic": _Flag("kafka.topic", "NAME", "The topic to read."),
    "group": _Flag("kafka.group", "NAME", "The consumer group."),
    "port": _Flag("http.port", "PORT", "The port of the status page and /metrics."),
}


def configured(*flags: str) -> Callable[[Command], Command]:
    """Give a command `-c FILE` and the named flags. In their place it receives `config`, a `Config`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_config(config_file: Path | None, **options: Any) -> None:
            from mahalo.config import Config

            overrides = {_FLAGS[flag].setting: options.pop(flag) for flag in flags}
            command(config=Config.load(config_file, overrides), **options)

        for flag in reversed(flags):
            click.option(f"--{flag}", metavar=_FLAGS[flag].metavar, help=_FLAGS[flag].help)(with_config)
        return click.option("-c", "--config", "config_file", type=FILE, help="A TOML config file.")(with_config)

    return decorate
