"""What a sample of records suggests: its time, its key, and which fields are not measurements."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mahalo.config.input import InputSettings
from mahalo.errors import UserError
from mahalo.records import times
from mahalo.records.batch import NO_KEY, Batch

Source = Callable[[InputSettings], Iterable[Batch]]
"""Reads the same records from their start, under the given settings."""

SAMPLE_CELLS = 3_000_000
DAY = 86_400
KEY, TIME = "\0key", "\0time"


def _words(words: str) -> Callable[[str], Any]:
    """A test for names that end in one of the words, as `host`, `src.host` and `SourceHost` do."""
    ending = re.compile(rf"(^|[\W_])({words})$", re.IGNORECASE)
    return lambda name: ending.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


_names_a_time = _words("timestamp|datetime|time|date|ts|epoch|at|(time|ts|timestamp)_(s|ms|us|ns)")
_names_a_key = _words(
    "(host|device|machine|sensor|node|instance|server|pod|unit|asset|station|service|tenant|key).?(name|id)?"
)
_names_an_id = _words("id|uuid|index|idx|row|seq|sequence|serial|pid|port|unnamed: 0")
_names_a_label = _words("labels?|class|y|anomaly|anomalous|outlier|attack|fault|failure|fraud")


class InputSample(NamedTuple):
    table: pl.DataFrame
    """The features, the key and the time of the records that were not rejected."""
    words: dict[str, str]
    is_all: bool

    @classmethod
    def of(cls, source: Source, settings: InputSettings) -> "InputSample":
        frames, words, names = list[pl.DataFrame](), dict[str, str](), set[str]()
        rows, is_all, cause = 0, True, "there are no records"
        for batch in source(settings):
            rows, names, words = rows + len(batch), names | set(batch.features), batch.words | words
            if frames and rows * max(len(names), 16) > SAMPLE_CELLS:
                is_all = False
                break
            columns = dict(zip(batch.features, batch.values.T, strict=True))
            keys = pl.Series(batch.keys.names, dtype=pl.String).gather(batch.keys.codes)
            frame = pl.DataFrame({KEY: keys, TIME: batch.times, **columns}, nan_to_null=True)
            frames.append(frame.filter(~np.isin(np.arange(len(batch)), list(batch.rejects))))
            cause = next((reject.detail for reject in batch.rejects.values()), "no field holds numbers")
        if not names:
            raise UserError(f"found nothing to watch: {cause}")
        return cls(pl.concat(frames, how="diagonal"), words, is_all)

    @property
    def features(self) -> list[str]:
        return self.table.columns[2:]


class Choice(NamedTuple):
    value: Any
    reason: str


def time_field(sample: InputSample) -> Choice | None:
    dated = [name for name, word in sample.words.items() if name not in sample.features and _is_date(word)]
    for name in filter(_names_a_time, sample.features):
        values = sample.table[name].drop_nulls()
        stamps = times.seconds(values.to_numpy())
        elapsed = name.lower() in ("time", "timestamp", "ts") and values.is_sorted()
        if elapsed or ((stamps > 9e8) & (stamps < 4e9)).mean() > 0.99:  # From 1998 to 2096.
            dated.append(name)
    exact = ("timestamp", "@timestamp", "ts", "time", "datetime")
    best = min(dated, key=lambda name: (name.lower() not in exact, not _names_a_time(name)), default=None)
    return Choice(best, "It holds times.") if best else None


def _is_date(word: str) -> bool:
    return times.is_ambiguous(word, None) or not np.isnan(times.seconds([word])[0])


def key_field(source: Source, settings: InputSettings, sample: InputSample, from_kafka: bool) -> Choice | None:
    kafka_keys = sample.table[KEY]
    if (kafka_keys != NO_KEY).any() and 2 * kafka_keys.n_unique() <= len(kafka_keys):
        return None
    fields = [name for name, word in sample.words.items() if not _is_date(word) and not _names_a_label(name)]
    whole = (name for name in sample.features if (_names_a_key(name) or _names_an_id(name)) and _whole(sample, name))
    merits = {}
    for name in sorted(dict.fromkeys([*fields, *whole]), key=lambda name: not _names_a_key(name))[:8]:
        try:
            table = InputSample.of(source, settings.model_copy(update={"key": name})).table
        except UserError:
            continue
        count, named = table[KEY].n_unique(), bool(_names_a_key(name))
        # Records that share a time come from different streams, and a key tells them apart.
        apart = table[TIME].n_unique() < 0.9 * len(table) < table.select(KEY, TIME).n_unique()
        if len(table) < 0.9 * len(sample.table) or not (2 * count <= len(table) or (named and apart)):
            continue
        if named or apart or (count > 1 and (_names_an_id(name) or _in_turn(table[KEY]))):
            merits[name] = (apart, named, count)
    if not merits:
        return None
    note = " The producer must send each one to a single partition." if from_kafka else ""
    return Choice(max(merits, key=merits.__getitem__), f"Each of its values gets a baseline.{note}")


def _in_turn(keys: pl.Series) -> bool:
    """Whether each value comes round regularly, as a fleet's members do."""
    return bool((keys == keys.shift(keys.n_unique())).sum() > 0.8 * (len(keys) - keys.n_unique()))


def _whole(sample: InputSample, name: str) -> bool:
    return bool((sample.table[name] % 1 == 0).all())


def vector_field(features: list[str]) -> Choice | None:
    arrays = Counter(name.rpartition(".")[0] for name in features if name.rpartition(".")[2].isdecimal())
    name, length = arrays.most_common(1)[0] if arrays else ("", 0)
    return Choice(name, f"An array of {length:,} numbers.") if name and length >= 0.75 * len(features) else None


def why_not(name: str, sample: InputSample) -> str | None:
    values = sample.table[name].drop_nulls()
    if name in sample.words and 2 * len(values) < len(sample.table):
        return "is mostly text"
    if _names_a_label(name) and _whole(sample, name) and values.n_unique() <= 30:
        return "looks like a label, which would give the answer away"
    if _names_an_id(name) and _whole(sample, name):
        return "looks like an id, whose size means nothing"
    if len(values) > 10 and (values.diff().drop_nulls() == 1).all():
        return "numbers the rows"
    if (
        _names_a_time(name)
        and (np.abs(times.seconds(values.to_numpy()) - sample.table[TIME].to_numpy()[0]) < 3e7).all()
    ):
        return "is another time"
    return None


def patterns(features: list[str]) -> Choice | None:
    """The features by name, or as `cpu.*`; None if that is too long to read."""
    short = list(dict.fromkeys(f"{name.partition('.')[0]}.*" if "." in name else name for name in features))
    return Choice(short, "Without this line, every numeric field.") if len(short) <= 40 else None


def counters(table: pl.DataFrame, features: list[str]) -> Choice | None:
    found = []
    for name in features:
        column = pl.DataFrame({"key": table[KEY], "x": table[name]}).drop_nulls()
        step, before = column.select(
            step=pl.col("x").diff().over("key"), before=pl.col("x").shift().over("key")
        ).drop_nulls()
        rises, falls = int((step > 0).sum()), step < 0
        # A counter falls only when it is reset: seldom, and most of the way to zero.
        resets = (falls.sum() <= rises / 20) and (step.filter(falls) < -0.5 * before.filter(falls)).all()
        if resets and (before >= 0).all() and rises >= (1 if name.endswith("_total") else max(10, len(step) / 20)):
            found.append(name)
    return Choice(found, "They only grow, so their rates are watched.") if found else None


def daily_share(table: pl.DataFrame, name: str, is_counter: bool) -> float:
    """The share of variance on odd days that each key's hourly means on even days explain."""
    x, time = pl.col("x"), pl.col("time")
    hours = (
        pl.DataFrame({"key": table[KEY], "time": table[TIME], "x": table[name]})
        .with_columns(x.diff().over("key") if is_counter else x)
        .drop_nulls()
        .with_columns((x.rank() / x.count()).over("key"))
        .with_columns((x - x.mean() - (time - time.mean()) * pl.cov(x, time) / time.var()).over("key"))  # The trend.
        .with_columns(x / x.std().over("key"), hour=time // 3600 % 24, odd=time // DAY % 2 == 1)
        .with_columns(usual=x.filter(~pl.col("odd")).mean().over("key", "hour"))
        .filter("odd")
    )
    return float(hours.select((x.pow(2) - (x - pl.col("usual")).pow(2)).fill_nan(None).mean()).item() or 0)
