"""Tells the user what was left out of a file, so that nothing is dropped silently."""

import logging

from mahalo.errors import UserError
from mahalo.records import limits, ordering
from mahalo.records.batch import Batch

log = logging.getLogger(__name__)

_MANY_TIES = 0.3  # Two series in turn make a half.
_LISTED_FIELDS = 3
_SEVERAL_SERIES = (
    "many rows of a key have the same time. If they are of different series, told apart by %s, "
    "then these results are wrong; `mahalo init` proposes a config that fits"
)


class Omissions:
    def __init__(self) -> None:
        self._features: set[str] = set()
        self._words: dict[str, str] = {}
        self._warned: set[str] = set()
        self._cause: str | None = None
        self._empty = True

    def note(self, batch: Batch) -> None:
        if self._empty and batch.words and batch.series is None and ordering.share_of_ties(batch) > _MANY_TIES:
            log.warning(_SEVERAL_SERIES, " or ".join(list(batch.words)[:_LISTED_FIELDS]))
        self._empty = False
        if batch.rejects and not self._cause:
            self._cause = next(iter(batch.rejects.values())).detail
        if len(self._features) + len(self._words) < limits.FIELDS:
            self._features.update(batch.features)
            self._words |= batch.words
        for name in sorted((self._words.keys() & self._features) - self._warned):
            log.warning("%s has cells that are not numbers, such as %r; they count as missing", name, self._words[name])
            self._warned.add(name)

    def conclude(self, file: str) -> None:
        """Raises `UserError` if the file had nothing to score."""
        if self._empty:
            raise UserError(f"cannot use {file}: it has no rows")
        if not self._features:
            raise UserError(f"cannot use {file}: {self._cause or 'it has no numeric feature'}")
        unused = [name for name in self._words if name not in self._features]
        if unused:
            log.info("not used, as they hold no numbers: %s", ", ".join(unused[: limits.LISTED_NAMES]))
