"""Mahalo as a River anomaly detector."""

import struct
from copy import deepcopy
from typing import Any, Self

from river import base

from mahalo.detector import Detector
from mahalo.model.single import Single
from mahalo.records.batch import NO_KEY
from mahalo.records.frames import from_dict


class MahalanobisDetector(base.AnomalyDetector):
    """Scores a record by its Mahalanobis distance from those learned before.

    The score is -log10 of the chance that a clean record is as strange, so 3 means one in a thousand. It is 0 during
    warm-up. Features need no scaling and may come and go.

    Parameters
    ----------
    preset, half_life, window, refresh_every, warmup, regularizer, ridge, normalize
        The `[model]` settings of the same names.
    distance
        Score with the plain distance instead.

    Examples
    --------
    >>> import random
    >>> model, rng = MahalanobisDetector(), random.Random(0)
    >>> for _ in range(1000):
    ...     load = rng.gauss(50, 10)
    ...     model.learn_one({"load": load, "power": 2 * load + rng.gauss(0, 1)})
    >>> model.score_one({"load": 60, "power": 120}) < 1, model.score_one({"load": 60, "power": 90}) > 3
    (True, True)
    """

    def __init__(
        self,
        preset: str = "auto",
        half_life: float | None = None,
        window: int | None = None,
        refresh_every: int | None = None,
        warmup: int | None = None,
        regularizer: str = "auto",
        ridge: float = 1e-6,
        normalize: bool = False,
        distance: bool = False,
    ) -> None:
        self.preset = preset
        self.half_life = half_life
        self.window = window
        self.refresh_every = refresh_every
        self.warmup = warmup
        self.regularizer = regularizer
        self.ridge = ridge
        self.normalize = normalize
        self._detector = Detector(**vars(self))  # So far, the attributes are exactly its settings.
        self.distance = distance
        self._forget_shape()

    def learn_one(self, x: dict[Any, Any]) -> None:
        single = self._load(x)
        if not (single and single.learn()):
            self._detector.pipeline.process(from_dict(x, self._detector.config.input))
            self._forget_shape()

    def score_one(self, x: dict[Any, Any]) -> float:
        single = self._load(x)
        if single is None:
            return 0.0
        score, distance = single.peek()
        return distance if self.distance else score

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_names": None, "_single": None, "_pack": None}

    def __copy__(self) -> Self:
        """Two estimators on one detector would each keep addresses that the other's learning outdates."""
        return deepcopy(self)

    def _forget_shape(self) -> None:
        self._names: tuple[Any, ...] | None = None
        self._single: Single | None = None
        self._pack: Any = None

    def _load(self, x: dict[Any, Any]) -> Single | None:
        """Put the record where the kernel reads it. None if there is no model yet."""
        if self._single and tuple(x) == self._names:
            try:
                self._pack(self._single.row, 0, *x.values())
                return self._single
            except (struct.error, OverflowError):
                pass  # Some value is no plain number; the general reader knows what to make of it.
        if NO_KEY not in self._detector.models:
            return None
        batch = from_dict(x, self._detector.config.input)
        if batch.rejects:
            return None
        self._single = Single(self._detector.models, batch.features)
        self._single.row[:] = batch.values[0]
        self._names = tuple(x) if batch.features == tuple(map(str, x)) else None
        self._pack = struct.Struct(f"{len(x)}d").pack_into
        return self._single
