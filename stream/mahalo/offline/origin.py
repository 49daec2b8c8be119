"""Where a command's records come from: a file, Prometheus, or a topic that is only read."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

from mahalo.config import Config
from mahalo.config.input import InputSettings
from mahalo.config.section import seconds
from mahalo.errors import UserError
from mahalo.offline.prometheus import Prometheus
from mahalo.records import scrapes
from mahalo.records.batch import Batch


class Origin(NamedTuple):
    name: str
    file: Path | None = None
    prometheus: Prometheus | None = None
    since: float | None = None
    """How many seconds to go back."""

    @classmethod
    def of(cls, config: Config, argument: str | None, selectors: Sequence[str], since: str | None) -> "Origin":
        try:
            back = cast(float | None, seconds(since))
        except ValueError as error:
            raise UserError(f"--since: {error}") from None
        if argument and argument.startswith(("http://", "https://")):
            if not selectors or not back:
                raise UserError("Prometheus needs the series and a time, as in: --select '{job=\"node\"}' --since 7d")
            server = Prometheus(argument, selectors)
            return cls(server.name, prometheus=server, since=back)
        if selectors:
            raise UserError("--select is for Prometheus; give its URL, such as http://localhost:9090")
        if argument:
            if since:
                raise UserError("--since is for topics and Prometheus; a file is read whole")
            return cls(Path(argument).name, file=Path(argument))
        if not config.kafka.topic:
            raise UserError("name a file to read or a Prometheus URL, or a topic with --brokers and --topic")
        return cls(config.kafka.topic, since=back)

    @property
    def is_topic(self) -> bool:
        return self.file is None and self.prometheus is None

    @property
    def title(self) -> str:
        return f"topic {self.name}" if self.is_topic else self.name

    def samples(self, settings: InputSettings) -> Iterator[Batch]:
        assert self.prometheus
        assert self.since
        return (scrapes.batch(page, settings) for page in self.prometheus.pages(self.since))
