"""What a sample of records suggests: its time, its key, and which fields are not measurements."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mahalo.config.input import InputSettings
from mahalo.errors import UserError
from mahalo.offline.init.input_sample import KEY, TIME, BatchReader, InputSample
from mahalo.records import times
from mahalo.records.batch import NO_KEY

_CANDIDATE_KEYS = 8  # Each one costs another reading of the sample.
_NEARLY_ALL = 0.9  # Of the records; leaves room for a few damaged ones.
_PLAUSIBLE_TIMES = (9e8, 4e9)  # Unix seconds from 1998 to 2096.
_SHARE_PLAUSIBLE = 0.99  # Leaves room for a stray timestamp.
_SHARE_IN_TURN = 0.8  # Leaves room for lost records, each of which puts a whole round out of step.
_SECONDS_NEARBY = 3e7  # About a year: a field that stays this close to the records' time is a time too.
_VECTOR_SHARE = 0.75  # An array that holds this share of the features is what the records are about.
_MAX_CLASSES = 30  # Whole numbers with more distinct values are a measurement, whatever their name.
_MIN_RISES = 10  # Fewer steps upwards in a row happen by chance.
_RISES_PER_RESET = 20  # A counter is seldom reset.
_STEPS_PER_RISE = 20  # A field that moves more seldom than this is a setting or a version.
_MAX_PATTERNS = 40  # A longer list is too long to read.
DAY = 86_400


def _ends_in(words: str) -> Callable[[str], Any]:
    """A test for names that end in one of the words, as `host`, `src.host` and `SourceHost` do."""
    ending = re.compile(rf"(^|[\W_])({words})$", re.IGNORECASE)
    return lambda name: ending.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


_names_a_time = _ends_in("timestamp|datetime|time|date|ts|epoch|at|(time|ts|timestamp)_(s|ms|us|ns)")
_names_a_key = _ends_in(
    "(host|device|machine|sensor|node|instance|server|pod|unit|asset|station|service|tenant|key).?(name|id)?"
)
_names_an_id = _ends_in("id|uuid|index|idx|row|seq|sequence|serial|pid|port|unnamed: 0")
_names_a_label = _ends_in("labels?|class|y|anomaly|anomalous|outlier|attack|fault|failure|fraud")


class Choice(NamedTuple):
    value: Any
    reason: str


def time_field(sample: InputSample) -> Choice | None:
    dated = [name for name, word in sample.words.items() if name not in sample.features and _is_date(word)]
    for name in filter(_names_a_time, sample.features):
        values = sample.table[name].drop_nulls()
        stamps = times.seconds(values.to_numpy())
        elapsed = name.lower() in ("time", "timestamp", "ts") and values.is_sorted()
        earliest, latest = _PLAUSIBLE_TIMES
        if elapsed or ((stamps > earliest) & (stamps < latest)).mean() > _SHARE_PLAUSIBLE:
            dated.append(name)
    exact = ("timestamp", "@timestamp", "ts", "time", "datetime")
    best = min(dated, key=lambda name: (name.lower() not in exact, not _names_a_time(name)), default=None)
    return Choice(best, "It holds times.") if best else None


def _is_date(word: str) -> bool:
    return times.is_ambiguous(word, None) or not np.isnan(times.seconds([word])[0])


def key_field(read: BatchReader, settings: InputSettings, sample: InputSample, from_kafka: bool) -> Choice | None:
    kafka_keys = sample.table[KEY]
    if (kafka_keys != NO_KEY).any() and _recur(kafka_keys):
        return None
    merits = {}
    for name in _key_candidates(sample):
        try:
            table = InputSample.of(read, settings.model_copy(update={"key": name})).table
        except UserError:
            continue
        if len(table) < _NEARLY_ALL * len(sample.table):
            continue
        count = table[KEY].n_unique()
        named = bool(_names_a_key(name))
        # Records that share a time come from different streams, and a key tells them apart.
        separates = table[TIME].n_unique() < _NEARLY_ALL * len(table) < table.select(KEY, TIME).n_unique()
        if not _recur(table[KEY]) and not (named and separates):
            continue
        if named or separates or (count > 1 and (_names_an_id(name) or _in_turn(table[KEY]))):
            merits[name] = (separates, named, count)
    if not merits:
        return None
    reason = "Each of its values gets a baseline."
    if from_kafka:
        reason += " The producer must send each one to a single partition."
    return Choice(max(merits, key=merits.__getitem__), reason)


def _key_candidates(sample: InputSample) -> list[str]:
    """Fields of text, and whole numbers that are named like a key or an id. The likeliest come first."""
    names = [name for name, word in sample.words.items() if not _is_date(word) and not _names_a_label(name)]
    for name in sample.features:
        if name not in names and (_names_a_key(name) or _names_an_id(name)) and _whole(sample, name):
            names.append(name)
    names.sort(key=lambda name: not _names_a_key(name))
    return names[:_CANDIDATE_KEYS]


def _recur(keys: pl.Series) -> bool:
    """Whether the average key has at least two records."""
    return 2 * keys.n_unique() <= len(keys)


def _in_turn(keys: pl.Series) -> bool:
    """Whether each value comes round regularly, as a fleet's members do."""
    period = keys.n_unique()
    on_time = (keys == keys.shift(period)).sum()
    return bool(on_time > _SHARE_IN_TURN * (len(keys) - period))


def _whole(sample: InputSample, name: str) -> bool:
    return bool((sample.table[name] % 1 == 0).all())


def vector_field(features: list[str]) -> Choice | None:
    lengths: Counter[str] = Counter()
    for feature in features:
        array, _, index = feature.rpartition(".")
        if index.isdecimal():
            lengths[array] += 1
    if not lengths:
        return None
    name, length = lengths.most_common(1)[0]
    if not name or length < _VECTOR_SHARE * len(features):
        return None
    return Choice(name, f"An array of {length:,} numbers.")


def why_not(name: str, sample: InputSample) -> str | None:
    values = sample.table[name].drop_nulls()
    if name in sample.words and 2 * len(values) < len(sample.table):
        return "is mostly text"
    if _names_a_label(name) and _whole(sample, name) and values.n_unique() <= _MAX_CLASSES:
        return "looks like a label, which would give the answer away"
    if _names_an_id(name) and _whole(sample, name):
        return "looks like an id, whose size means nothing"
    if len(values) > _MIN_RISES and (values.diff().drop_nulls() == 1).all():
        return "numbers the rows"
    if _names_a_time(name):
        gaps = np.abs(times.seconds(values.to_numpy()) - sample.table[TIME].to_numpy()[0])
        if (gaps < _SECONDS_NEARBY).all():
            return "is another time"
    return None


def patterns(features: list[str]) -> Choice | None:
    """The features by name, or as `cpu.*`; None if that is too long to read."""
    short = list(dict.fromkeys(f"{name.partition('.')[0]}.*" if "." in name else name for name in features))
    return Choice(short, "Without this line, every numeric field.") if len(short) <= _MAX_PATTERNS else None


def counters(table: pl.DataFrame, features: list[str]) -> Choice | None:
    found = [name for name in features if _is_counter(table, name)]
    return Choice(found, "They only grow, so their rates are watched.") if found else None


def _is_counter(table: pl.DataFrame, name: str) -> bool:
    values = pl.DataFrame({"key": table[KEY], "x": table[name]}).drop_nulls()
    x = pl.col("x")
    step, before = values.select(step=x.diff().over("key"), before=x.shift().over("key")).drop_nulls()
    rises = int((step > 0).sum())
    falls = step < 0
    # A counter falls only when it is reset: seldom, and most of the way to zero.
    if falls.sum() > rises / _RISES_PER_RESET or not (step.filter(falls) < -0.5 * before.filter(falls)).all():
        return False
    if not (before >= 0).all():
        return False
    if name.endswith("_total"):  # Prometheus names its counters so.
        return rises >= 1
    return rises >= max(_MIN_RISES, len(step) / _STEPS_PER_RISE)


def daily_share(table: pl.DataFrame, name: str, is_counter: bool) -> float:
    """The share of variance on odd days that each key's hourly means on even days explain."""
    x = pl.col("x")
    time = pl.col("time")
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
