"""Finds the labelled incidents that a new one looks like."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import hypot, log
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from mahalo.arrays import Ints
from mahalo.config.labels import LabelSettings
from mahalo.incidents.incident import Incident
from mahalo.incidents.signature import CHANCE_SHARE, Match, Signature, Terms
from mahalo.records.batch import Names

MAX_MATCHES = 3
"""More would crowd an alert."""
CLOSE = 0.8
"""The similarity from which a label of normal has its effect."""
BROAD = 5
"""A pattern of this many features points to its mechanism even when reversed, as a drift can run either way."""
LEEWAY = 2
"""How many times bigger or longer than the labelled one an incident may be and still pass as normal."""


class Stored(BaseModel):
    """An entry of a label store."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    version: Literal[1] = 1


class Case(Stored):
    """What is kept of an incident for comparison."""

    id: str
    key: str
    started: float | None
    alarms: int
    peak: float
    signature: Signature

    @classmethod
    def of(cls, incident: Incident) -> Self:
        return cls(**{name: getattr(incident, name) for name in cls.model_fields if name != "version"})

    @property
    def stages(self) -> list[Terms]:
        return [*self.signature.earlier, self.signature.terms]

    def reaches(self, other: "Case") -> bool:
        """Whether the other's features stray no more than about `LEEWAY` times as far."""
        own = max(max(terms.values(), default=0) for terms in self.stages)
        theirs = max(other.signature.terms.values(), default=0)
        return theirs <= own + (1 - CHANCE_SHARE) * log(LEEWAY)  # The largest term is a log, less its chance share.


class Label(Stored):
    """What an operator called an incident. A `normal` one needed no action."""

    text: str
    normal: bool = False

    @property
    def meaning(self) -> str:
        """Equal for labels that differ only in letter case."""
        return f"{self.normal} {self.text.casefold()}"


class Weights(Stored):
    """A learned metric: what each term of a signature counts for, if not 1."""

    terms: Terms = {}

    def direction(self, terms: Terms) -> Terms:
        """The weighted terms at unit length. Similarity is the product of two of these, their cosine."""
        terms = {name: size * self.terms.get(name, 1) for name, size in terms.items()}
        length = hypot(*terms.values()) or 1
        return {name: size / length for name, size in terms.items()}

    def similarity(self, one: Terms, other: Terms) -> float:
        direction = self.direction(one)
        return sum(size * direction.get(name, 0) for name, size in self.direction(other).items())


class Example(NamedTuple):
    """A labelled incident."""

    case: Case
    label: Label


def label_codes(examples: Iterable[Example]) -> Ints:
    """A number for each example, the same for the same label."""
    return Names.of([label.meaning for _, label in examples]).codes


class LabelIndex:
    """Labelled incidents under one metric, indexed by term."""

    def __init__(self, examples: Iterable[Example] = (), weights: Weights | None = None) -> None:
        self.examples: Mapping[str, Example] = {example.case.id: example for example in examples}
        self.weights = weights or Weights()
        # An entry is one stage of one example.
        self._entries = [(known, terms) for _, known in sorted(self.examples.items()) for terms in known.case.stages]
        self._labels = label_codes(known for known, _ in self._entries)
        self._entries_of: dict[str, list[int]] = {}
        postings = defaultdict(list)
        for entry, (known, terms) in enumerate(self._entries):
            self._entries_of.setdefault(known.case.id, []).append(entry)
            for name, size in self.weights.direction(terms).items():
                postings[name].append((entry, size))
        self._postings = {name: tuple(map(np.array, zip(*pairs, strict=True))) for name, pairs in postings.items()}
        """An inverted index: for each term, the entries that have it, and its size in each."""

    def closest(self, case: Case, least: float) -> list[tuple[float, Example]]:
        """For each label its other incident that was most similar at any stage, if at least `least`; the best first."""
        similarity = np.zeros(len(self._entries))
        for name, size in self.weights.direction(case.signature.terms).items():
            if name in self._postings:
                entries, sizes = self._postings[name]
                similarity[entries] += size * sizes
        similarity[self._entries_of.get(case.id, [])] = 0

        near = np.flatnonzero(similarity >= least)
        ranked = near[np.argsort(-similarity[near], kind="stable")]
        _, first_of_label = np.unique(self._labels[ranked], return_index=True)
        best = ranked[np.sort(first_of_label)]
        return [(float(similarity[entry]), self._entries[entry][0]) for entry in best.tolist()]


class Library:
    """Annotates incidents from an `index`, which another thread may replace at any time."""

    def __init__(self, settings: LabelSettings | None = None, index: LabelIndex | None = None) -> None:
        self.settings = settings or LabelSettings()
        self.index = index or LabelIndex()

    def annotate(self, incident: Incident) -> Incident:
        """The incident with `similar` filled in, and `severity` or `muted` changed if it is known to be normal."""
        if not self.index.examples or incident.signature is None:
            return incident
        case = Case.of(incident)
        found = self.index.closest(case, self.settings.min_similarity)
        matches = [_match(*pair) for pair in found] or self._reversed(case)
        incident = incident.changed(similar=matches[:MAX_MATCHES])
        if _passes_as_normal(case, [example for similarity, example in found if similarity >= CLOSE]):
            return incident.changed(severity="info", muted=incident.muted or self.settings.normal == "silence")
        return incident

    def _reversed(self, case: Case) -> list[Match]:
        if case.signature.breadth < BROAD:
            return []
        mirror = case.model_copy(update={"signature": case.signature.reversed()})
        return [
            _match(similarity, Example(known, Label(text=f"{label.text} (reversed)")))
            for similarity, (known, label) in self.index.closest(mirror, self.settings.min_similarity)
            if not label.normal
        ]


def _passes_as_normal(case: Case, close: list[Example]) -> bool:
    # Any close fault outweighs a closer normal: a needless page costs less than a missed one.
    return all(label.normal for _, label in close) and any(_within_leeway(case, known) for known, _ in close)


def _within_leeway(case: Case, known: Case) -> bool:
    # A score grows with the square of a Gaussian deviation.
    return known.reaches(case) and case.alarms <= LEEWAY * known.alarms and case.peak <= LEEWAY**2 * known.peak


def _match(similarity: float, example: Example) -> Match:
    case, label = example
    return Match(
        label=label.text,
        normal=label.normal,
        incident=case.id,
        key=case.key,
        started=case.started,
        similarity=round(similarity, 2),
    )
