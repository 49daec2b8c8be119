"""A config proposed from a sample of records, with the reason for each choice."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mahalo.config import Config
from mahalo.config.input import InputSettings, matches
from mahalo.errors import UserError
from mahalo.records import times
from mahalo.records.batch import NO_KEY, Batch

Source = Callable[[InputSettings], Iterable[Batch]]
"""Reads the same records from their start, under the given settings."""

SAMPLE_CELLS = 3_000_000
_DAY = 86_400
_KEY, _TIME = "\0key", "\0time"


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


class Sample(NamedTuple):
    table: pl.DataFrame
    """The features, the key and the time of the records that were not rejected."""
    words: dict[str, str]
    is_all: bool

    @classmethod
    def of(cls, source: Source, settings: InputSettings) -> "Sample":
        frames, words, names = list[pl.DataFrame](), dict[str, str](), set[str]()
        rows, is_all, cause = 0, True, "there are no records"
        for batch in source(settings):
            rows, names, words = rows + len(batch), names | set(batch.features), batch.words | words
            if frames and rows * max(len(names), 16) > SAMPLE_CELLS:
                is_all = False
                break
            columns = dict(zip(batch.features, batch.values.T, strict=True))
            keys = pl.Series(batch.keys.names, dtype=pl.String).gather(batch.keys.codes)
            frame = pl.DataFrame({_KEY: keys, _TIME: batch.times, **columns}, nan_to_null=True)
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


def propose(source: Source, config: Config, origin: str, from_kafka: bool) -> str:
    """TOML. What `config.input` sets already is kept."""
    settings, chosen = config.input, {}

    def choose(name: str, choice: Choice | None) -> None:
        nonlocal settings
        if choice and not getattr(settings, name):
            chosen[name], settings = choice, settings.model_copy(update={name: choice.value})

    first = Sample.of(source, settings)
    choose("time", _time(first))
    choose("key", None if settings.key else _key(source, settings, first, from_kafka))
    choose("vector", None if settings.features else _vector(first.features))
    sample = Sample.of(source, settings)
    left_out = {name: reason for name in sample.features if (reason := _why_not(name, sample))}
    features = [name for name in sample.features if name not in left_out]
    if not features:
        raise UserError(f"found nothing to watch: {', '.join(left_out)} look like ids or labels")
    if not settings.vector:
        # Further down a file, columns may fill that are empty so far. Listing the features would shut them out.
        choose("features", _patterns(features) if sample.is_all or from_kafka else None)
        choose("counters", _counters(sample.table, features))
    settings = settings.model_copy(update={"ignore": [*settings.ignore, *left_out]})
    left_out |= {name: "holds no numbers" for name in sample.words if name not in sample.features}

    keys = sample.table[_KEY].n_unique()
    lines = [f"# Proposed from {_toml(origin)}. Records sampled: {len(sample.table):,}, keys: {keys:,}."]
    lines += [f"name = {_toml(config.name)}"]
    if from_kafka:
        lines += ["", "[kafka]", *_lines(config.kafka.model_dump(exclude_defaults=True, exclude={"client"}), {})]
    lines += ["", "[input]", *_lines(settings.model_dump(exclude_defaults=True), chosen)]
    lines += [] if settings.features or settings.vector else ["# Every other numeric field is a feature."]
    lines += [f"# Left out: {_toml(name)} {reason}." for name, reason in list(left_out.items())[:30]]
    lines += ["", "[model]", *_season(sample.table, features, settings.counters)]
    lines += ["", "# [[notify]]", '# format = "slack"', '# url_env = "SLACK_WEBHOOK_URL"']
    return "\n".join(lines) + "\n"


def _time(sample: Sample) -> Choice | None:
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


def _key(source: Source, settings: InputSettings, sample: Sample, from_kafka: bool) -> Choice | None:
    kafka_keys = sample.table[_KEY]
    if (kafka_keys != NO_KEY).any() and 2 * kafka_keys.n_unique() <= len(kafka_keys):
        return None
    fields = [name for name, word in sample.words.items() if not _is_date(word) and not _names_a_label(name)]
    whole = (name for name in sample.features if (_names_a_key(name) or _names_an_id(name)) and _whole(sample, name))
    merits = {}
    for name in sorted(dict.fromkeys([*fields, *whole]), key=lambda name: not _names_a_key(name))[:8]:
        try:
            table = Sample.of(source, settings.model_copy(update={"key": name})).table
        except UserError:
            continue
        count, named = table[_KEY].n_unique(), bool(_names_a_key(name))
        # Records that share a time come from different streams, and a key tells them apart.
        apart = table[_TIME].n_unique() < 0.9 * len(table) < table.select(_KEY, _TIME).n_unique()
        if len(table) < 0.9 * len(sample.table) or not (2 * count <= len(table) or (named and apart)):
            continue
        if named or apart or (count > 1 and (_names_an_id(name) or _in_turn(table[_KEY]))):
            merits[name] = (apart, named, count)
    if not merits:
        return None
    note = " The producer must send each one to a single partition." if from_kafka else ""
    return Choice(max(merits, key=merits.__getitem__), f"Each of its values gets a baseline.{note}")


def _in_turn(keys: pl.Series) -> bool:
    """Whether each value comes round regularly, as a fleet's members do."""
    return bool((keys == keys.shift(keys.n_unique())).sum() > 0.8 * (len(keys) - keys.n_unique()))


def _whole(sample: Sample, name: str) -> bool:
    return bool((sample.table[name] % 1 == 0).all())


def _vector(features: list[str]) -> Choice | None:
    arrays = Counter(name.rpartition(".")[0] for name in features if name.rpartition(".")[2].isdecimal())
    name, length = arrays.most_common(1)[0] if arrays else ("", 0)
    return Choice(name, f"An array of {length:,} numbers.") if name and length >= 0.75 * len(features) else None


def _why_not(name: str, sample: Sample) -> str | None:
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
        and (np.abs(times.seconds(values.to_numpy()) - sample.table[_TIME].to_numpy()[0]) < 3e7).all()
    ):
        return "is another time"
    return None


def _patterns(features: list[str]) -> Choice | None:
    """The features by name, or as `cpu.*`; None if that is too long to read."""
    patterns = list(dict.fromkeys(f"{name.partition('.')[0]}.*" if "." in name else name for name in features))
    return Choice(patterns, "Without this line, every numeric field.") if len(patterns) <= 40 else None


def _counters(table: pl.DataFrame, features: list[str]) -> Choice | None:
    counters = []
    for name in features:
        column = pl.DataFrame({"key": table[_KEY], "x": table[name]}).drop_nulls()
        step, before = column.select(
            step=pl.col("x").diff().over("key"), before=pl.col("x").shift().over("key")
        ).drop_nulls()
        rises, falls = int((step > 0).sum()), step < 0
        # A counter falls only when it is reset: seldom, and most of the way to zero.
        resets = (falls.sum() <= rises / 20) and (step.filter(falls) < -0.5 * before.filter(falls)).all()
        if resets and (before >= 0).all() and rises >= (1 if name.endswith("_total") else max(10, len(step) / 20)):
            counters.append(name)
    return Choice(counters, "They only grow, so their rates are watched.") if counters else None


def _season(table: pl.DataFrame, features: list[str], counters: list[str]) -> Iterator[str]:
    stamps = table[_TIME].to_numpy()
    span = np.nanmax(stamps) - np.nanmin(stamps) if np.isfinite(stamps).any() else np.nan
    if np.isnan(span):
        yield "# No season: the records have no time."
    elif span < 2.5 * _DAY:
        yield '# season = "1d"  # The sample is too short to tell. Set it if the load follows the time of day.'
    else:
        daily = [name for name in features[:200] if _daily_share(table, name, matches(name, counters)) > 0.2]
        if daily:
            yield f'season = "1d"  # {_toml(daily[0])} follows the time of day. "1w" adds a weekly pattern.'
            yield '# timezone = "Europe/Berlin"  # The clock that it follows, if not UTC.'
        else:
            yield "# No season: no feature follows the time of day."


def _daily_share(table: pl.DataFrame, name: str, is_counter: bool) -> float:
    """The share of variance on odd days that each key's hourly means on even days explain."""
    x, day = pl.col("x"), pl.col("time") // _DAY
    hours = (
        pl.DataFrame({"key": table[_KEY], "time": table[_TIME], "x": table[name]})
        .with_columns(x.diff().over("key") if is_counter else x)
        .with_columns((x.rank() / x.count()).over("key"))
        .with_columns(x - x.mean().over("key", day))  # A trend is no season.
        .with_columns(x / x.std().over("key"), hour=pl.col("time") // 3600 % 24, odd=day % 2 == 1)
        .with_columns(usual=x.filter(~pl.col("odd")).mean().over("key", "hour"))
        .filter("odd")
    )
    return float(hours.select((x.pow(2) - (x - pl.col("usual")).pow(2)).fill_nan(None).mean()).item() or 0)


def _lines(settings: dict[str, Any], chosen: dict[str, Choice]) -> Iterator[str]:
    for name, value in settings.items():
        if hasattr(value, "get_secret_value"):
            yield f"# {name} is a secret, so it is not written here."
        else:
            yield f"{name} = {_toml(value)}" + (f"  # {chosen[name].reason}" if name in chosen else "")


def _toml(value: Any) -> str:
    """JSON is TOML for text, numbers and lists of them, once DEL is escaped."""
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")
