"""Learns from labelled incidents which terms of a signature matter, and tries that on incidents it has not seen."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from math import sqrt
from typing import NamedTuple

import numpy as np

from mahalo.errors import UserError
from mahalo.incidents.similar import Example, LabelIndex, Weights, label_codes
from mahalo.metric.learning import FOLDS, HIGH_RATE, START_SPREAD, descend, folds

MAX_TERMS = 256  # The commonest are weighted, which bounds the time that learning takes.
LEAST_WEIGHT = 0.05  # No term is ignored altogether on the strength of a few labels.
LEAST_INCIDENTS = 3  # Of a label: one to hold out, and a pair to learn from.


class Answer(NamedTuple):
    """Each held-out incident is asked about twice: it should get its label, and none when its label is unknown."""

    named_rightly: bool
    not_mistaken: bool


class CrossValidation(NamedTuple):
    plain: list[Answer]
    learned: list[Answer]

    @property
    def better(self) -> bool:
        """Whether more answers were mended than spoiled, by over two standard errors of a sign test."""
        changes = np.array(self.learned, int) - np.array(self.plain, int)
        return bool(changes.sum() > 2 * sqrt(np.count_nonzero(changes)))


def learn(examples: Sequence[Example]) -> Weights:
    """Diagonal weights by neighbourhood components analysis. Terms share one scale already, so none is whitened."""
    directions = [Weights().direction(case.signature.terms) for case, _ in examples]
    uses: Counter[str] = Counter()
    for terms in directions:
        uses.update(terms.keys())
    names = [name for name, _ in uses.most_common(MAX_TERMS)]
    points = np.array([[terms.get(name, 0) for name in names] for terms in directions]) * sqrt(START_SPREAD / 2)
    start = np.eye(len(names))
    groups = np.arange(len(examples))
    rng = np.random.default_rng(0)
    factor = descend(start, points, label_codes(examples), groups, "diagonal", HIGH_RATE, rng)
    weights = np.abs(factor.diagonal())
    # Weights only ever discount, so that a feature that no labelled incident has moved keeps its full say.
    weights = np.maximum(weights / weights.max(), LEAST_WEIGHT).round(3)
    return Weights(terms=dict(zip(names, weights.tolist(), strict=True)))


def cross_validate(examples: Sequence[Example], min_similarity: float) -> CrossValidation:
    """`learn` against no weights. `min_similarity` is the similarity from which a label is named."""
    labels = label_codes(examples)
    if np.count_nonzero(np.bincount(labels) >= LEAST_INCIDENTS) < 2:
        raise UserError(f"learning needs two labels with three incidents each; {len(examples)} incidents are labelled")
    fold = folds(labels, np.arange(len(labels)), np.random.default_rng(0))
    result = CrossValidation([], [])
    for held in range(FOLDS):
        known = list(compress(examples, fold != held))
        plain = LabelIndex(known)
        learned = LabelIndex(known, learn(known))
        for example in compress(examples, fold == held):
            result.plain.append(_answer(plain, example, min_similarity))
            result.learned.append(_answer(learned, example, min_similarity))
    return result


def _answer(index: LabelIndex, example: Example, min_similarity: float) -> Answer:
    right = example.label.meaning
    named = [match.label.meaning for _, match in index.closest(example.case, min_similarity)]
    return Answer(named_rightly=named[:1] == [right], not_mistaken=set(named) <= {right})
