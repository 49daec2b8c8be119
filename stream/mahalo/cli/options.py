"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

Command = Callable[..., None]

RECORD_FLAGS = ("key", "time", "ignore")
KAFKA_FLAGS = ("brokers", "topic", "group")

# flag: (the setting it overrides, its placeholder, its help)
_FLAGS = {
    "key": ("input.key", "FIELD", "The field that names a record's stream."),
    "time": ("input.time", "FIELD", "The field with the event time."),
    "ignore": ("input.ignore", "A,B", "Fields that are not features."),
    "brokers": ("kafka.brokers", "HOST:PORT,...", "Kafka bootstrap servers."),
    "topic": ("kafka.topic", "NAME", "The topic to read."),
    "group": ("kafka.group", "NAME", "The consumer group."),
    "port": ("http.port", "PORT", "The port of the status page and /metrics."),
}


def configured(*flags: str) -> Callable[[Command], Command]:
    """Give a command `-c FILE` and the named flags. In their place it receives `config`, a `Config`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_config(config_file: Path | None, **options: Any) -> None:
            from mahalo.config import Config

            overrides = {_FLAGS[flag][0]: options.pop(flag) for flag in flags}
            command(config=Config.load(config_file, overrides), **options)

        for flag in reversed(flags):
            _, metavar, text = _FLAGS[flag]
            click.option(f"--{flag}", metavar=metavar, help=text)(with_config)
        file = click.Path(dir_okay=False, path_type=Path)
        return click.option("-c", "--config", "config_file", type=file, help="A TOML config file.")(with_config)

    return decorate
