"""`mahalo accept`, `freeze`, `resume` and `reset`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mahalo.cli.options import KAFKA_FLAGS, configured
from mahalo.errors import ServiceError, UserError

if TYPE_CHECKING:
    from mahalo.config import Config
    from mahalo.kafka.control import Order


def _command(action: "Order", done: str, summary: str) -> click.Command:
    @click.command(action, help=f"{summary}\n\nIt reaches `mahalo run` through Kafka, or changes a --state folder.")
    @click.argument("key", required=False)
    @click.option("--all", "everyone", is_flag=True, help="Every key that is held now, or a stream without keys.")
    @click.option("--state", "folder", type=Path, metavar="DIR", help="A folder that `mahalo score` keeps state in.")
    @click.option("--timeout", type=click.FloatRange(0), default=30, metavar="SECONDS", help="How long to wait (30).")
    @configured(*KAFKA_FLAGS)
    def command(config: "Config", key: str | None, everyone: bool, folder: Path | None, timeout: float) -> None:
        if everyone == (key is not None):
            raise UserError("name one key, or pass --all")
        if folder:
            from mahalo.offline.folder import operate

            count = operate(folder, config, action, key)
        else:
            count = _through_kafka(config, action, key, timeout)
        if key is not None and not count:
            raise UserError(f"there is no key {key!r}")
        if key is not None:
            click.echo(f"{done} {key!r}")
        else:
            click.echo(f"{done} 1 key" if count == 1 else f"{done} {count} keys")

    return command


def _through_kafka(config: "Config", action: "Order", key: str | None, timeout: float) -> int:
    from mahalo.kafka import control

    answers = control.order(config, action, key, timeout)
    count = sum(keys or 0 for keys in answers.values())
    if unanswered := [source for source, keys in answers.items() if keys is None]:
        raise ServiceError(
            f"no answer from {', '.join(unanswered)} in {timeout:g} s; is `mahalo run` running? Keys reached so far: "
            f"{count}. Those partitions will still carry out the command if a member takes them within a day."
        )
    return count


accept = _command("accept", "Accepted", "Take a key's present behaviour as normal, and resolve its incident.")
freeze = _command("freeze", "Froze", "Keep scoring a key, but stop its baseline from learning.")
resume = _command("resume", "Resumed", "Let a frozen baseline learn again.")
reset = _command("reset", "Reset", "Forget a key's baseline, so that it warms up again.")
