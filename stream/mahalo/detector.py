"""The Python interface."""

from typing import Any

import numpy as np

from mahalo.config import Config
from mahalo.model.fleet import Fleet
from mahalo.model.result import Explain, Result
from mahalo.records.batch import NO_KEY, Batch, Names


class Detector:
    """Scores records, then learns from them."""

    def __init__(self, config: Config | None = None, **settings: Any) -> None:
        alarm = {name: settings.pop(name) for name in ("threshold", "false_alarm_rate") if name in settings}
        self.config = config or Config.model_validate({"model": settings, "alarm": alarm})
        self.models = Fleet(self.config)

    def process(self, X: Any, keys: Any = None, times: Any = None, explain: Explain = "alarms") -> Result:
        values = np.ascontiguousarray(X, np.float64)
        n, width = values.shape
        names = Names.same(NO_KEY, n) if keys is None else Names.of([str(key) for key in keys])
        seconds = np.full(n, np.nan) if times is None else np.asarray(times, np.float64)
        return self.models.process(Batch(tuple(map(str, range(width))), values, names, seconds, np.arange(n)), explain)
