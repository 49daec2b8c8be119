"""The config: a TOML file, then `MAHALO_SECTION__NAME` variables, then flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from pydantic import ByteSize

from mahalo.config import loading
from mahalo.config.alerting import IncidentSettings, Receiver
from mahalo.config.http import HttpSettings
from mahalo.config.input import InputSettings
from mahalo.config.kafka import KafkaSettings, StateSettings
from mahalo.config.labels import LabelSettings
from mahalo.config.model import AlarmSettings, ModelSettings
from mahalo.config.section import Section


class Config(Section):
    """Everything one detector needs to know."""

    name: str = "mahalo"
    """The detector's name in metrics and alerts."""
    kafka: KafkaSettings = KafkaSettings()
    input: InputSettings = InputSettings()
    model: ModelSettings = ModelSettings()
    alarm: AlarmSettings = AlarmSettings()
    incident: IncidentSettings = IncidentSettings()
    notify: list[Receiver] = []
    labels: LabelSettings = LabelSettings()
    http: HttpSettings = HttpSettings()
    state: StateSettings = StateSettings()

    @classmethod
    def load(cls, path: Path | str | None = None, overrides: Mapping[str, object] | None = None) -> Self:
        """Read the file, then the environment, then `overrides` such as `{"model.window": 500}`; None is skipped."""
        return loading.load(cls, Path(path) if path else None, overrides or {})

    def for_partition(self, partitions: int) -> Self:
        """The settings of one of this many partitions. Its share of memory does not depend on who owns the others."""
        share = ByteSize(max(self.state.max_memory // partitions, 1))
        return self.model_copy(update={"state": self.state.model_copy(update={"max_memory": share})})
