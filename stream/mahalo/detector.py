"""The Python interface."""

from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from mahalo.config import Config
from mahalo.config.input import InputSettings
from mahalo.config.loading import describe
from mahalo.config.model import AlarmSettings, ModelSettings
from mahalo.errors import UserError
from mahalo.model.baseline import Baseline
from mahalo.model.result import Explain, Result
from mahalo.pipeline import Pipeline
from mahalo.records.batch import NO_KEY
from mahalo.records.frames import from_table

if TYPE_CHECKING:
    from mahalo.metric import Metric

_SECTION_OF = {
    **dict.fromkeys(["max_keys", "max_memory", "idle_expiry"], "state"),
    **dict.fromkeys(InputSettings.model_fields, "input"),
    **dict.fromkeys(AlarmSettings.model_fields, "alarm"),
    **dict.fromkeys(ModelSettings.model_fields, "model"),
}


class Detector:
    """Scores records against a baseline for each key, then learns from them.

    Settings are a `Config`, or keyword arguments: `max_keys`, `max_memory`, `idle_expiry`, and the names in its
    `model`, `alarm` and `input` sections.

    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(1000, 4))
    >>> X[900, 2] += 12
    >>> result = Detector(half_life=5000).process(X)
    >>> bool(result.alarm[900]), result.explain(900)[0].feature
    (True, '2')
    """

    def __init__(self, config: Config | None = None, **settings: Any) -> None:
        self.config = configured(config or Config(), settings)
        self.pipeline = Pipeline(self.config, "detector", track_incidents=False)
        self.models = self.pipeline.models
        self._features: tuple[str, ...] = ()

    def process(self, X: Any, keys: Any = None, times: Any = None, explain: Explain = "alarms") -> Result:
        """Score each row of an (n, d) array or a data frame, then learn from it. NaN is a missing value.

        `keys` and `times` have an entry for each row; without keys, the rows are one stream.
        """
        if isinstance(explain, str) and explain not in ("alarms", "all"):
            raise UserError(f'explain must be "alarms" or "all", not {explain!r}')
        batch = from_table(X, self.config.input, keys, times)
        self._features = batch.features or self._features
        return self.pipeline.process(batch, explain=explain).result

    def baseline(self, key: object = NO_KEY) -> Baseline:
        """What has been learned about a key."""
        if str(key) not in self.models:
            raise UserError(f"no record of key {key!r} has been seen")
        return self.models.baseline(str(key))

    def metric(self, key: object = NO_KEY) -> "Metric":
        """The distance to a key's heaviest mode, for vectors whose columns are in the order last processed."""
        from mahalo.metric import Metric

        baseline = self.baseline(key)
        order = self._features if set(self._features) == set(baseline.features) else ()
        return Metric.from_baseline(baseline, order, self.config.model.normalize)


def configured(config: Config, settings: dict[str, Any]) -> Config:
    """The config with keyword settings laid over it."""
    if not settings:
        return config
    sections = config.model_dump(exclude_unset=True, by_alias=True)
    for name, value in settings.items():
        section = _SECTION_OF.get(name, "model")
        sections.setdefault(section, {})[name] = value
    try:
        return Config.model_validate(sections)
    except ValidationError as error:
        raise UserError(describe(Config, error)) from None
