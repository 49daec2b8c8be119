"""What a sample of records suggests: its time, its key, and which fields are not measurements."""

import re
from collections import Counter, defaultdict
from itertools import takewhile

import numpy as np
import polars as pl

from mahalo.config.input import InputSettings, listed
from mahalo.errors import UserError
from mahalo.offline.init.input_sample import KEY, TIME, InputSample
from mahalo.records import times
from mahalo.records.batch import NO_KEY
from mahalo.records.cells import numbers
from mahalo.records.tables import INDEX
from mahalo.survey import names
from mahalo.survey.cells import MESSAGE_KEY, BatchReader, Cells, is_date
from mahalo.survey.choice import Choice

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
_NO_READING_CODES = [-99, -99.9, -99.99, -200, -999, -999.25, -999.9, -9999, -9999.9, -99999, -32768, -32767]
_NO_READING_CODES += [999, 999.9, 9999, 9999.9, 99999, 32767, 65535]
_LEAST_READINGS = 10  # Distinct ones. A field with fewer is a code itself.
_CODE_DISTANCE = 3  # Ranges above the highest values. Real spikes are common there, so it is further than below.
_LEAST_STRETCHES = 4
_MOST_SWITCHES = 0.2  # Of records. A word that changes more often is a category, not a state.
_PROMETHEUS_COUNTERS = ("_total", "_count", "_sum", "_bucket")
_TIME_PARTS = ("year", "month", "day", "hour", "minute", "second")
_CLOCK = re.compile(r"(1899-12-3[01] )?(\d\d?:\d\d(:\d\d([.,]\d+)?)?|\d\d?\.\d\d\.\d\d)( ?[AP]M)?", re.IGNORECASE)
_HAS_CLOCK = re.compile(r"(?! 00:00:00$)[ T]\d\d?:\d\d")


def time_field(sample: InputSample) -> Choice | None:
    texts = {name: word for name, word in sample.words.items() if name not in sample.features}
    dated = [name for name, word in texts.items() if is_date(word)]
    clocks = [name for name, word in texts.items() if _CLOCK.fullmatch(word.strip())]
    days = [name for name in dated if name not in clocks and not _HAS_CLOCK.search(texts[name])]
    dated = [name for name in dated if name not in clocks]
    if days and clocks and days == dated:
        both = [min(days, key=_unlikeness_to_time), min(clocks, key=_unlikeness_to_time)]
        return Choice(both, "A date and a clock.")
    dated += [name for name in sample.features if _holds_unix_times(sample, name) or time_numbers(sample, name)]
    if dated:
        best = min(dated, key=_unlikeness_to_time)
        return Choice(best, "The column without a name holds times." if best == INDEX else "It holds times.")
    by_part = {name.lower(): name for name in sample.features}
    parts = [by_part[part] for part in takewhile(by_part.__contains__, _TIME_PARTS)]
    if len(parts) >= _TIME_PARTS.index("hour"):
        return Choice(parts, "Together they are the time.")
    return next(
        (Choice(name, "It is named like a time.") for name in sample.words if _must_be_the_time(sample, name)), None
    )


def _must_be_the_time(sample: InputSample, name: str) -> bool:
    """If it cannot be read, that is an error. A `time` that is mostly numbers may be a duration, though."""
    return names.surely_time(name) and (
        name not in sample.features or 2 * sample.table[name].count() < len(sample.table)
    )


def time_numbers(sample: InputSample, field: str | list[str] | None) -> Choice | None:
    """Under the name of a date, a number such as 46053.5 or 20260131 cannot be seconds."""
    if not isinstance(field, str) or field not in sample.features or not names.date(field):
        return None
    found = times.date_number_format(times.seconds(sample.table[field].to_numpy()))
    return Choice(found, "How its numbers stand for dates.") if found else None


def _unlikeness_to_time(name: str) -> tuple[bool, bool, int]:
    exact = ("timestamp", "@timestamp", "ts", "time", "_time", "datetime")
    return name.lower() not in exact, not names.time(name), name.count(".")


def _holds_unix_times(sample: InputSample, name: str) -> bool:
    is_first_of_pair = name.endswith(".0") and names.holds_values(name) and f"{name[:-1]}1" in sample.features
    if not (names.time(name) or names.maybe_time(name) or is_first_of_pair):
        return False
    values = sample.table[name].drop_nulls()
    if is_first_of_pair and len(values) < _NEARLY_ALL * len(sample.table):
        return False
    stamps = times.seconds(values.to_numpy())
    elapsed = name.lower() in ("time", "timestamp", "ts") and values.is_sorted()
    earliest, latest = _PLAUSIBLE_TIMES
    return bool(elapsed or ((stamps > earliest) & (stamps < latest)).mean() > _SHARE_PLAUSIBLE)


def missing_codes(sample: InputSample, features: list[str]) -> Choice | None:
    """Customary codes that stand far apart from all other values of a measurement."""
    found = {}
    for name in features:
        distinct = sample.table[name].drop_nulls().unique().to_numpy()
        is_code = np.isin(distinct, _NO_READING_CODES)
        rest = distinct[~is_code]
        if is_code.any() and len(rest) > _LEAST_READINGS:
            low, high = np.quantile(rest, [0.01, 0.99])
            for code in distinct[is_code].tolist():
                if code < 0:
                    stands_apart = rest.min() >= 0 or code < low - (high - low)
                else:  # One stretch of 999 may be the very fault that is looked for.
                    stretches = (sample.table[name].drop_nulls() == code).rle().struct.field("value").sum()
                    stands_apart = code > high + _CODE_DISTANCE * (high - low) and stretches >= _LEAST_STRETCHES
                if stands_apart:
                    found[int(code) if code.is_integer() else code] = name
    if not found:
        return None
    return Choice(sorted(found), "Far from every real value, so taken to mean no reading.")


def states(read: BatchReader, settings: InputSettings) -> Choice | None:
    """The words of fields that switch between two, now and then."""
    cells = Cells.of_fields(read, settings)
    if cells is None:
        return None
    key = [name for name in listed(settings.key) if name in cells.texts] or [MESSAGE_KEY]
    order = np.argsort(cells.groups(key), kind="stable")
    found: dict[str, int] = {}
    for name in cells.tags:
        words = cells.words(name)
        if len(words) != 2 or name == settings.mode or names.label(name) or not np.isnan(numbers(words)).all():
            continue
        switches = np.count_nonzero(np.diff(cells.texts[name].codes[order])) / len(cells)
        if not cells.determines(key, name) and switches < _MOST_SWITCHES and not names.look_alike(words):
            words.sort(key=lambda word: not names.resting(word))
            found |= {word.lower(): number for number, word in enumerate(words)}
    return Choice(found, "A field switches between these.") if found else None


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
        named = bool(names.key(name))
        # Records that share a time come from different streams, and a key tells them apart.
        separates = table[TIME].n_unique() < _NEARLY_ALL * len(table) < table.select(KEY, TIME).n_unique()
        if not _recur(table[KEY]) and not (named and separates):
            continue
        if named or separates or (count > 1 and (names.identifier(name) or _in_turn(table[KEY]))):
            merits[name] = (separates, named, count)
    if not merits:
        return None
    reason = "Each of its values gets a baseline."
    if from_kafka:
        reason += " The producer must send each one to a single partition."
    return Choice(max(merits, key=merits.__getitem__), reason)


def _key_candidates(sample: InputSample) -> list[str]:
    """Fields of text, and whole numbers that are named like a key or an id. The likeliest come first."""
    fields = [name for name, word in sample.words.items() if not is_date(word) and not names.label(name)]
    for name in sample.features:
        if name not in fields and (names.key(name) or names.identifier(name)) and _whole(sample, name):
            fields.append(name)
    fields.sort(key=lambda name: not names.key(name))
    return fields[:_CANDIDATE_KEYS]


def _recur(keys: pl.Series) -> bool:
    """Whether the average key has at least two records."""
    return 2 * keys.n_unique() <= len(keys)


def _in_turn(keys: pl.Series) -> bool:
    """Whether each value comes round regularly, as a fleet's members do."""
    period = keys.n_unique()
    on_time = ((keys == keys.shift(period)) & (keys != keys.shift(1))).sum()  # A state stays, and does not come round.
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
    if names.label(name) and _whole(sample, name) and values.n_unique() <= _MAX_CLASSES:
        return "looks like a label, which would give the answer away"
    if names.setting(name) and values.n_unique() == 1:
        return "is a setting of the sender"
    if names.calendar(name) and _whole(sample, name):
        return "is part of the calendar"
    if names.identifier(name) and _whole(sample, name):
        return "looks like an id, whose size means nothing"
    if len(values) > _MIN_RISES and (values.diff().drop_nulls() == 1).all():
        return "numbers the rows"
    if names.time(name) or names.maybe_time(name):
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


def assembled_counters(table: pl.DataFrame, features: list[str]) -> Choice | None:
    """By metric, since one series of a counter may stand still throughout a sample. Names help with those that do."""
    series_of = defaultdict(list)
    for feature in features:
        series_of[feature.partition("{")[0]].append(feature)
    found = []
    for metric, series in series_of.items():
        rises = [_rises(table, name) for name in series]
        if None in rises or (names.level(metric) and not metric.endswith("_total")):
            continue
        is_named = names.counter(metric) or (metric.endswith(_PROMETHEUS_COUNTERS) and any(rises))
        if is_named or any(_is_counter(table, name) for name in series):
            found.append(metric)
    if any(metric.endswith("_total") for metric in found):
        totals = [metric for metric in series_of if metric.endswith("_total")]
        if all(
            _rises(table, name) is not None and "." not in metric for metric in totals for name in series_of[metric]
        ):
            found = ["*_total", *(metric for metric in found if metric not in totals)]
    return Choice(sorted(found), "They only grow, so their rates are watched.") if found else None


def _is_counter(table: pl.DataFrame, name: str) -> bool:
    rises = _rises(table, name) or 0
    if name.endswith("_total"):  # Prometheus names its counters so.
        return rises >= 1
    return rises >= max(_MIN_RISES, table[name].count() / _STEPS_PER_RISE)


def _rises(table: pl.DataFrame, name: str) -> int | None:
    """How often it rose; None if it did what no counter does."""
    values = pl.DataFrame({"key": table[KEY], "x": table[name]}).drop_nulls()
    x = pl.col("x")
    step, before = values.select(step=x.diff().over("key"), before=x.shift().over("key")).drop_nulls()
    rises = int((step > 0).sum())
    falls = step < 0
    # A counter falls only when it is reset: seldom, and most of the way to zero.
    if falls.sum() > rises / _RISES_PER_RESET or not (step.filter(falls) < -0.5 * before.filter(falls)).all():
        return None
    return rises if (before >= 0).all() else None
