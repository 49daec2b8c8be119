"""Tells the user what was left out of a file, so that nothing is dropped silently."""

import logging

from mahalo.config.input import InputSettings
from mahalo.errors import UserError
from mahalo.records import limits
from mahalo.records.batch import Batch, Reject

log = logging.getLogger(__name__)


class Remarks:
    def __init__(self, settings: InputSettings) -> None:
        self._time = settings.time
        self._features: set[str] = set()
        self._words: dict[str, str] = {}
        self._warned: set[str] = set()
        self._reject: Reject | None = None
        self._empty = True

    def note(self, batch: Batch) -> None:
        # The days from 1982 to 2091 as spreadsheets count them. As seconds they would be most of one day in 1970.
        if self._empty and ((batch.times > 30_000) & (batch.times < 70_000)).all():
            log.warning(
                "%s is read as seconds; if it holds a spreadsheet's day numbers, format it as a date", self._time
            )
        self._empty, self._reject = False, self._reject or next(iter(batch.rejects.values()), None)
        if len(self._features) + len(self._words) < limits.FIELDS:
            self._features.update(batch.features)
            self._words |= batch.words
        for name in sorted((self._words.keys() & self._features) - self._warned):
            log.warning("%s has cells that are not numbers, such as %r; they count as missing", name, self._words[name])
            self._warned.add(name)

    def conclude(self, name: str) -> None:
        """Raises `UserError` if the file had nothing to score."""
        if not self._features:
            cause = (
                "it has no rows"
                if self._empty
                else self._reject.detail
                if self._reject
                else "it has no numeric feature"
            )
            raise UserError(f"cannot use {name}: {cause}")
        if unused := [name for name in self._words if name not in self._features]:
            log.info("not used, as they hold no numbers: %s", ", ".join(unused[:20]))
