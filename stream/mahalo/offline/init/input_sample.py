"""The first records of the input, as one table."""

from typing import NamedTuple

import numpy as np
import polars as pl

from mahalo.config.input import InputSettings
from mahalo.errors import UserError
from mahalo.records.batch import Batch
from mahalo.survey.cells import BatchReader

SAMPLE_CELLS = 3_000_000  # About 24 MB, and the sample is read once for each candidate key.
_LEAST_WIDTH = 16  # A narrow record still takes time to read, so it counts as this many cells.
# The names of the table's own columns, which no field has.
KEY = "\0key"
TIME = "\0time"


class InputSample(NamedTuple):
    table: pl.DataFrame
    """The key, the time and the features of the records that were not rejected."""
    words: dict[str, str]
    is_all: bool

    @classmethod
    def of(cls, read: BatchReader, settings: InputSettings) -> "InputSample":
        frames: list[pl.DataFrame] = []
        words: dict[str, str] = {}
        features: set[str] = set()
        rows = 0
        is_all = True
        cause = "there are no records"
        for batch in read(settings):
            rows += len(batch)
            features.update(batch.features)
            words = batch.words | words
            if frames and rows * max(len(features), _LEAST_WIDTH) > SAMPLE_CELLS:
                is_all = False
                break
            frames.append(_frame(batch))
            cause = next((reject.detail for reject in batch.rejects.values()), "no field holds numbers")
        if not features:
            raise UserError(f"found nothing to watch: {cause}")
        return cls(pl.concat(frames, how="diagonal"), words, is_all)

    @property
    def features(self) -> list[str]:
        return [name for name in self.table.columns if name not in (KEY, TIME)]


def _frame(batch: Batch) -> pl.DataFrame:
    columns = dict(zip(batch.features, batch.values.T, strict=True))
    keys = pl.Series(batch.keys.names, dtype=pl.String).gather(batch.keys.codes)
    rejected = np.isin(np.arange(len(batch)), list(batch.rejects))
    return pl.DataFrame({KEY: keys, TIME: batch.times, **columns}, nan_to_null=True).filter(~rejected)
