"""Settings that say where the parts of a record are."""

from mahalo.config.section import Section


class InputSettings(Section):
    """Which fields of a record mean what. Nested fields are named with dots."""

    key: str | None = None
    """The field that names a record's stream. Default: the Kafka key; a file is one stream."""
    time: str | None = None
    """The field with the event time. Default: the Kafka timestamp."""
    features: list[str] | None = None
    """Names or `*` patterns of the features. Default: every numeric field."""
    vector: str | None = None
    """A field that holds all features as one array."""
    ignore: list[str] = []
    """Names or patterns of fields that are not features."""
    counters: list[str] = []
    """Names or patterns of features that only grow. They are turned into rates, and resets are handled."""
    mode: str | None = None
    """A field that names the operating mode. Default: modes are found automatically."""
