"""The config: a TOML file, then `MAHALO_SECTION__NAME` variables, then flags."""

from mahalo.config.input import InputSettings
from mahalo.config.model import AlarmSettings, ModelSettings
from mahalo.config.section import Section


class Config(Section):
    """Everything one detector needs to know."""

    name: str = "mahalo"
    """The detector's name in metrics and alerts."""
    input: InputSettings = InputSettings()
    model: ModelSettings = ModelSettings()
    alarm: AlarmSettings = AlarmSettings()
