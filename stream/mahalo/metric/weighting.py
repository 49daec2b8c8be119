"""Learns from labelled incidents which terms of a signature matter, and tries that on incidents it has not seen."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from math import sqrt
from typing import NamedTuple

import numpy as np

from mahalo.errors import UserError
from mahalo.incidents.similar import Example, LabelIndex, Weights, label_codes
from mahalo.metric.learning import FOLDS, LONG, SPREAD, descend, folds

MAX_TERMS = 256
LEAST_WEIGHT = 0.05


class CrossValidation(NamedTuple):
    """Each held-out incident is asked about twice: it should get its label, and none when its label is unknown."""

    plain: list[bool]
    learned: list[bool]

    @property
    def better(self) -> bool:
        """Whether more answers were mended than spoiled, by over two standard errors of a sign test."""
        gains = [int(new) - int(old) for old, new in zip(self.plain, self.learned, strict=True) if old != new]
        return sum(gains) > 2 * sqrt(len(gains))


def learn(examples: Sequence[Example]) -> Weights:
    """Diagonal weights by neighbourhood components analysis. Terms share one scale already, so none is whitened."""
    directions = [Weights().direction(case.signature.terms) for case, _ in examples]
    names = [name for name, _ in Counter(name for terms in directions for name in terms).most_common(MAX_TERMS)]
    points = np.array([[terms.get(name, 0) for name in names] for terms in directions]) * sqrt(SPREAD / 2)
    start = np.eye(len(names))
    groups = np.arange(len(examples))
    rng = np.random.default_rng(0)
    weights = np.abs(descend(start, points, label_codes(examples), groups, "diagonal", LONG, rng).diagonal())
    # Weights only ever discount, so that a feature that no labelled incident has moved keeps its full say.
    weights = np.maximum(weights / weights.max(), LEAST_WEIGHT).round(3)
    return Weights(terms=dict(zip(names, weights.tolist(), strict=True)))


def trial(examples: Sequence[Example], least: float) -> CrossValidation:
    """Cross-validate `learn` against no weights. `least` is the similarity from which a label is named."""
    labels = label_codes(examples)
    if np.count_nonzero(np.bincount(labels) >= 3) < 2:
        raise UserError(f"learning needs two labels with three incidents each; {len(examples)} incidents are labelled")
    fold = folds(labels, np.arange(len(labels)), np.random.default_rng(0))
    result = CrossValidation([], [])
    for held in range(FOLDS):
        known = list(compress(examples, fold != held))
        for answers, index in zip(result, (LabelIndex(known), LabelIndex(known, learn(known))), strict=True):
            for case, label in compress(examples, fold == held):
                named = [example.label.meaning for _, example in index.closest(case, least)]
                answers += [named[:1] == [label.meaning], set(named) <= {label.meaning}]
    return result
