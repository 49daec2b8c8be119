"""What the model says about a batch of records."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from mahalo.arrays import Flags, Floats, Ints
from mahalo.records.batch import Reject

STATUSES = ("ok", "warming", "rejected")
OK, WARMING, REJECTED = range(3)
RANGE_SIGMAS = 3.0

Explain = Literal["alarms", "all"] | Flags
"""Which records to explain. Alarms always are; a mask adds the rows that it marks."""


Finding = Literal[
    "usual",
    "high",
    "low",
    "relationship",
    "jumped",
    "shifted up",
    "shifted down",
    "noisier",
    "steadier",
    "frozen",
    "missing",
]
FINDINGS: tuple[Finding, ...] = get_args(Finding)
USUAL, HIGH, LOW, RELATIONSHIP, JUMPED, SHIFTED_UP, SHIFTED_DOWN, NOISIER, STEADIER, FROZEN, MISSING = range(11)


class Cause(NamedTuple):
    """One feature's part in a strange record, in the user's units (a counter's are per second)."""

    feature: str
    observed: float
    """For a `missing` feature, its latest value."""
    low: float
    high: float
    relationship: bool
    """The value is within its usual range, and `low` to `high` is what the other features led one to expect."""
    finding: Finding = "usual"
    """What is wrong with the feature, in a word."""


class Evidence(NamedTuple):
    """Per-feature findings, each (n, d) in the batch's columns. Only rows that `Result.explained` marks are filled.

    A feature that was not judged in such a row is NaN in all of them.
    """

    observed: Floats
    expected: Floats
    """The baseline's mean for this record's mode and time."""
    spread: Floats
    """The baseline's standard deviation."""
    implied: Floats
    """The mean given the record's other features."""
    implied_spread: Floats
    blame: Floats
    """What features are ranked by; higher is more responsible."""
    finding: Floats
    """Index into `FINDINGS`."""
    low: Floats
    high: Floats
    """The expected range, which never reaches beyond the values that the feature has had."""


@dataclass(frozen=True)
class Result:
    """One entry per record, in order."""

    status_code: NDArray[np.uint8]
    """Index into `STATUSES`."""
    distance: Floats
    """Mahalanobis distance, not squared, to the nearest mode of the key's baseline. NaN unless the status is ok."""
    score: Floats
    """-log10 of the chance that a clean record of this key is as strange; with a fixed threshold, the distance."""
    alarm: Flags
    """Whether `score` is above `threshold`."""
    adopted: Flags
    """Whether a lasting change became the key's new normal with this record."""
    threshold: float
    rejects: dict[int, Reject]
    features: tuple[str, ...]
    explained: Flags
    evidence: Evidence
    number: Floats
    """Each scored record's place among those of its key, counted from 1."""
    temporal: Flags | None = None
    """Whether the key was autocorrelated, so that its score draws on the records before and its alarms come in runs."""
    onset: Floats | None = None
    """Above 0 where a record is reason enough for an incident. It is then the number of records since the feature most
    to blame last had a part in one, which tells a new fault from one that goes on. None if any alarm is reason enough.
    """
    incident: NDArray[np.object_] | None = None
    """The id of the key's newest open incident after each record, or None. None as a whole if no record has one."""
    severity: NDArray[np.object_] | None = None
    """That incident's severity."""

    def __len__(self) -> int:
        return len(self.status_code)

    @property
    def status(self) -> NDArray[np.str_]:
        """`ok`, `warming` or `rejected`."""
        return np.array(STATUSES)[self.status_code]

    def ranking(self, rows: Ints, top: int) -> Ints:
        """For explained rows, columns of `features` with the most responsible first; -1 pads a row with fewer."""
        by_name = np.argsort(self.features)  # Ties must not depend on the order of the batch's columns.
        blame = self.evidence.blame[rows][:, by_name]
        order = np.argsort(-blame, axis=1, kind="stable")[:, :top]
        return np.where(np.isnan(np.take_along_axis(blame, order, axis=1)), -1, by_name[order])

    def explain(self, row: int, top: int = 5) -> list[Cause]:
        """The features most responsible for an explained row; empty for any other."""
        if not self.explained[row]:
            return []
        return [self.cause(row, column) for column in self.ranking(np.array([row]), top)[0] if column >= 0]

    def cause(self, row: int, column: int) -> Cause:
        """One feature's observed value and expected range in an explained row."""
        evidence = self.evidence
        finding = FINDINGS[int(evidence.finding[row, column])]
        return Cause(
            feature=self.features[column],
            observed=evidence.observed.item(row, column),
            low=evidence.low.item(row, column),
            high=evidence.high.item(row, column),
            relationship=finding == "relationship",
            finding=finding,
        )
