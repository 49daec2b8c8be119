"""A Mahalanobis metric as a value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.config.model import ModelSettings, Regularizer
from mahalo.errors import UserError
from mahalo.metric import learning
from mahalo.metric.euclidean import row_blocks, squared
from mahalo.metric.losses import Method
from mahalo.model import whitening
from mahalo.model.baseline import Baseline

VERSION = 1
_CANCELLATION = 1e-5  # A squared distance below this share of |a|^2 has lost five of its digits.
_LEAST_LENGTH = 1e-300  # A row of zeros stays zeros when it is normalised.
_LISTED_FEATURES = 5


@dataclass(frozen=True, eq=False, repr=False)
class Metric:
    """The distance |L (x - y)|, not squared. Rows are (n, d) arrays or data frames; one vector counts as one row.

    >>> metric = Metric.fit([[0, 0], [2, 0], [0, 20], [2, 20], [1, 10]])
    >>> metric.distance([[4, 10], [1, 50]]).round(3)
    array([3., 4.])
    """

    mean: Floats
    factor: Floats
    """L, (rank, d)."""
    features: tuple[str, ...] = ()
    """The order of an array's columns, if they have names. A data frame's columns are picked by these."""
    normalize: bool = False
    """Whether rows are scaled to unit length first."""
    report: learning.Accuracy | None = None
    """What `learn` gained."""

    @classmethod
    def fit(cls, X: Any, regularizer: Regularizer = "auto", **settings: Any) -> Self:
        """The inverse covariance of a reference set. `settings` are `ridge`, `variance_kept` and `normalize`."""
        rows, model = _training(X, regularizer, settings)
        mean, factor = whitening.fit(rows, model)
        return cls(mean, factor, _columns(X), model.normalize)

    @classmethod
    def learn(
        cls,
        X: Any,
        labels: Any,
        method: Method = "nca",
        rank: int | None = None,
        *,
        groups: Any = None,
        seed: int = 0,
        regularizer: Regularizer = "auto",
        **settings: Any,
    ) -> Self:
        """The metric under which rows lie near others of their label.

        Rows of one of `groups`, such as an incident or a batch, are alike for reasons other than their label. They
        never count as each other's neighbours, and are held out together for `report`. By default each label's rows
        form five consecutive groups.
        """
        rows, model = _training(X, regularizer, settings)
        factor, report = learning.learn(rows, labels, groups, method, rank, model, seed)
        return cls(rows.mean(axis=0), factor, _columns(X), model.normalize, report)

    @classmethod
    def from_baseline(cls, baseline: Baseline, features: Sequence[str] = (), normalize: bool = False) -> Self:
        """The distance to a key's heaviest mode. `features` is the column order wanted, if not the baseline's."""
        if not baseline.modes or baseline.records < baseline.warmup:
            raise UserError(f"the key is still warming: it has learned {baseline.records} of {baseline.warmup} records")
        mode = baseline.modes[0]
        names = tuple(features) or baseline.features
        order = [baseline.features.index(name) for name in names]
        return cls(mode.mean[order], mode.whitening[:, order], names, normalize)

    @property
    def matrix(self) -> Floats:
        """M = L'L, (d, d)."""
        return self.factor.T @ self.factor

    def transform(self, X: Any) -> Floats:
        """(n, rank) coordinates in which this metric is Euclidean."""
        return (self.rows(X) - self.mean) @ self.factor.T

    def distance(self, X: Any) -> Floats:
        """(n,) distances to the mean."""
        return _length(self.transform(X))

    def pairwise(self, X: Any, Y: Any = None) -> Floats:
        """(n, m) distances from the rows of X to those of Y, or of X."""
        distances = np.empty((len(self.rows(X)), len(self.rows(X if Y is None else Y))))
        for span, block in self.pairwise_blocks(X, Y):
            distances[span] = block
        return distances

    def pairwise_blocks(self, X: Any, Y: Any = None) -> Iterator[tuple[slice, Floats]]:
        """`pairwise` as slices of X and their distances, about 8 MB at a time, for results too big to hold."""
        left = self.rows(X)
        right = self.rows(X if Y is None else Y)
        centre = right.mean(axis=0) if len(right) else self.mean
        a = (left - centre) @ self.factor.T
        b = (right - centre) @ self.factor.T
        for span in row_blocks(len(a), len(b)):
            block = squared(a[span], b)
            # Near-duplicates lose their digits in |a|^2 + |b|^2 - 2ab, so take their differences directly.
            i, j = np.nonzero(block <= _CANCELLATION * _length(a[span])[:, None] ** 2)
            np.sqrt(block, out=block)
            for part in row_blocks(len(i), len(self.mean)):
                differences = left[span][i[part]] - right[j[part]]
                block[i[part], j[part]] = _length(differences @ self.factor.T)
            yield span, block

    def rerank(self, queries: Any, X: Any, candidates: Any) -> tuple[Floats, Ints]:
        """Sort each query's `candidates`, (q, k) row numbers of X, by this metric. Returns distances and row numbers.

        -1 stands for no candidate, as in FAISS, and comes last at an infinite distance.
        """
        points = self.rows(queries)
        found = np.atleast_2d(np.asarray(candidates, np.int64))
        if len(found) != len(points):
            raise UserError(f"{len(points)} queries need as many rows of candidates, not {len(found)}")
        table = _array(X, self.features)
        distances = np.full(found.shape, np.inf)
        i, j = np.nonzero(found >= 0)
        for part in row_blocks(len(i), len(self.mean)):
            differences = self.rows(table[found[i[part], j[part]]]) - points[i[part]]
            distances[i[part], j[part]] = _length(differences @ self.factor.T)
        order = np.argsort(distances, axis=1, kind="stable")
        return np.take_along_axis(distances, order, 1), np.take_along_axis(found, order, 1)

    def rows(self, X: Any) -> Floats:
        """X as the checked (n, d) array that this metric measures."""
        rows = _finite(_array(X, self.features), self.normalize)
        if rows.shape[1] != len(self.mean):
            raise UserError(f"the metric has {len(self.mean)} features, but the rows have {rows.shape[1]}")
        return rows

    def save(self, path: str | Path) -> None:
        """Write a NumPy `.npz` file, without pickle."""
        fields: dict[str, Any] = vars(self) | {"features": np.array(self.features, str), "report": self.report or ()}
        with Path(path).open("wb") as file:
            np.savez(file, allow_pickle=False, version=VERSION, **fields)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read what `save` wrote."""
        try:
            with Path(path).open("rb") as file:
                saved = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            if saved["version"] > VERSION:
                raise ValueError("it is from a newer Mahalo")
            report = learning.Accuracy(*saved["report"].tolist()) if saved["report"].size else None
            features = tuple(saved["features"].tolist())
            return cls(saved["mean"], saved["factor"], features, bool(saved["normalize"]), report)
        except (ValueError, KeyError, BadZipFile) as error:
            raise UserError(f"{path} cannot be read as a metric: {error}") from None

    def __repr__(self) -> str:
        return f"Metric(features={len(self.mean)}, rank={len(self.factor)}, report={self.report})"


def _length(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))  # type: ignore[no-any-return]


def _columns(X: Any) -> tuple[str, ...]:
    return tuple(map(str, getattr(X, "columns", ())))


def _array(X: Any, features: tuple[str, ...]) -> Any:
    if features and (columns := _columns(X)):
        if missing := [name for name in features if name not in columns]:
            raise UserError(f"the rows lack the metric's features {', '.join(missing[:_LISTED_FEATURES])}")
        X = X[[X.columns[columns.index(name)] for name in features]]
    return np.atleast_2d(np.asarray(X))


def _finite(table: Any, normalize: bool) -> Floats:
    rows: Floats = np.ascontiguousarray(table, np.float64)
    if rows.ndim != 2 or not rows.shape[1]:
        raise UserError(f"rows must have the shape (n, d), not {rows.shape}")
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise UserError(f"row {row}, column {column} is missing or infinite")
    if normalize:
        return rows / np.maximum(_length(rows), _LEAST_LENGTH)[:, None]
    return rows


def _training(X: Any, regularizer: Regularizer, settings: dict[str, Any]) -> tuple[Floats, ModelSettings]:
    if unknown := settings.keys() - {"ridge", "variance_kept", "normalize"}:
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    for name in getattr(X, "columns", ()):
        if np.asarray(X[name]).dtype.kind not in "biuf":
            raise UserError(f"column {name!r} does not hold numbers; leave it out")
    model = ModelSettings(regularizer=regularizer, **settings)
    rows = _finite(_array(X, ()), model.normalize)
    if len(rows) < 2:
        raise UserError("a metric needs at least two rows")
    return rows, model
