"""The Python interface."""

from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from mahalo.assembly import frames
from mahalo.assembly.assembler import Assembler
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
    import polars as pl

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

        `keys` and `times` have an entry for each row; without keys, the rows are one stream. With an `interval`, the
        rows are samples, and the result has an entry for each vector that `assemble` makes of them.
        """
        if isinstance(explain, str) and explain not in ("alarms", "all"):
            raise UserError(f'explain must be "alarms" or "all", not {explain!r}')
        batch = from_table(X, self.config.input, keys, times)
        if batch.series:
            batch = frames.whole(self.pipeline.assembler, batch)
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


def assemble(X: Any, config: Config | None = None, **settings: Any) -> "pl.DataFrame":
    """The vectors of a data frame of samples or events: the columns `key` and `time`, and one for each feature.

    >>> import polars as pl
    >>> X = pl.DataFrame({"t": [0, 1, 10], "metric": ["cpu", "load", "cpu"], "value": [0.5, 2.0, 0.7]})
    >>> assemble(X, time="t", metric="metric", interval="10s").select("cpu", "load").rows()
    [(0.5, 2.0), (0.7, None)]
    """
    from mahalo import results

    config = configured(config or Config(), settings)
    if config.input.interval is None:
        raise UserError('assemble needs an interval, such as "10s"')
    return results.vectors(frames.whole(Assembler(config), from_table(X, config.input)))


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
