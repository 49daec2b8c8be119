"""The season that a sample suggests. It must show in the features, and do no worse than none on the sample."""

from typing import NamedTuple

import numpy as np
import polars as pl

from mahalo.arrays import Floats
from mahalo.config import Config
from mahalo.config.input import matches
from mahalo.model.result import OK
from mahalo.model.rules import DAY, WEEK
from mahalo.offline.init.input_sample import KEY, TIME
from mahalo.offline.replay import Chunk, Replay
from mahalo.offline.settings import varied
from mahalo.records.batch import Batch, Names

_HOUR = 3600
_DAILY_SPAN = 2.5 * DAY  # Days are compared with each other, so it takes more than two.
_WEEKLY_SPAN = 13.5 * DAY  # Each day of the week must have come twice.
_LEAST_SHARE = 0.2  # Of a feature's variance, that a season must explain.
_WEEKLY_GAIN = 0.1  # Of the variance that the time of day leaves, that the day of the week must explain.
# These bound the time that the search takes, as does the size of the sample.
_MOST_FEATURES = 200
_MOST_KEYS = 100
_TRIAL_ROWS = 10_000  # At a time, so that the results take little memory.


class SeasonGuess(NamedTuple):
    season: str | None
    reason: str
    feature: str | None = None
    """The one that the reason is about."""


class _Trial(NamedTuple):
    scored_from: float
    """Infinite if nothing was scored."""
    calls: Floats
    """When each warning or critical incident started."""

    def is_no_worse(self, plain: "_Trial") -> bool:
        """Whether this trial of a season did as well as the `plain` one without."""
        if np.isinf(self.scored_from):
            return bool(np.isinf(plain.scored_from))
        # A season scores nothing in its first cycle, which must not count in its favour. But the plain keys were young
        # then, as the season's are later, so one of their early incidents does.
        early = int((plain.calls < self.scored_from).sum())
        return len(self.calls) <= len(plain.calls) - early + min(early, 1)


def guess(table: pl.DataFrame, features: list[str], config: Config) -> SeasonGuess:
    """`table` is that of an `InputSample`."""
    features = features[:_MOST_FEATURES]
    table = table.select(KEY, TIME, *features).drop_nulls(TIME)
    if table.is_empty():
        return SeasonGuess(None, "the records have no time.")
    busiest = table.group_by(KEY).len().sort("len", KEY, descending=True).head(_MOST_KEYS)
    table = table.filter(pl.col(KEY).is_in(busiest[KEY].to_list()))
    span = float(np.ptp(table[TIME].to_numpy()))
    if span < _DAILY_SPAN:
        return SeasonGuess(None, 'the sample is too short to tell. Set "1d" if the load follows the time of day.')
    candidates = _candidates(table, features, config.input.counters, span)
    if not candidates:
        return SeasonGuess(None, "no feature follows the time of day.")

    plain = _try(table, config, None)
    for candidate in candidates:
        if _try(table, config, candidate.season).is_no_worse(plain):
            return candidate
    return SeasonGuess(None, "follows the clock, but a season does worse on the sample.", candidates[0].feature)


def _candidates(table: pl.DataFrame, features: list[str], counters: list[str], span: float) -> list[SeasonGuess]:
    """The seasons that some feature follows, the likeliest first."""
    daily = {}
    weekly = {}
    for name in features:
        series = _standardised(table, name, matches(name, counters))
        by_day = _explained_share(series, DAY)
        if by_day > _LEAST_SHARE:
            daily[name] = by_day
        by_week = _explained_share(series, WEEK) if span >= _WEEKLY_SPAN else 0.0
        if by_week > max(_LEAST_SHARE, by_day + _WEEKLY_GAIN * (1 - by_day)):
            weekly[name] = by_week
    found = []
    if weekly:
        found.append(SeasonGuess("1w", "follows the day of the week.", max(weekly, key=weekly.__getitem__)))
    if daily:
        doubt = " It takes two weeks to see a weekly pattern." if span < _WEEKLY_SPAN else ""
        found.append(SeasonGuess("1d", f"follows the time of day.{doubt}", max(daily, key=daily.__getitem__)))
    if daily and not weekly and span >= _WEEKLY_SPAN:
        # A slightly quieter weekend explains little variance, and can still upset a daily season.
        found.append(SeasonGuess("1w", "follows the time of day, but not on all days alike.", found[0].feature))
    return found


def _standardised(table: pl.DataFrame, name: str, is_counter: bool) -> pl.DataFrame:
    """A feature's ranks within each key, less their trend, with variance 1."""
    x = pl.col("x")
    time = pl.col("time")
    trend = x.mean() + (time - time.mean()) * pl.cov(x, time) / time.var()
    return (
        pl.DataFrame({"key": table[KEY], "time": table[TIME], "x": table[name]})
        .with_columns(x.diff().over("key") if is_counter else x)
        .drop_nulls()
        .with_columns((x.rank() / x.count()).over("key"))
        .with_columns((x - trend).over("key"))
        .with_columns(x / x.std().over("key"))
        .filter(x.is_finite())
    )


def _explained_share(series: pl.DataFrame, period: float) -> float:
    """The share of variance that is explained by each key's mean at the same hour of the other cycles."""
    x = pl.col("x")
    time = pl.col("time")
    series = series.with_columns(hour=time % period // _HOUR, cycle=time // period)
    total = x.sum().over("key", "hour") - x.sum().over("key", "hour", "cycle")
    count = pl.len().over("key", "hour") - pl.len().over("key", "hour", "cycle")
    compared = series.with_columns(usual=total / count).filter(count > 0)
    share = compared.select(1 - (x - pl.col("usual")).pow(2).sum() / x.pow(2).sum()).item()
    return float(share) if np.isfinite(share) else 0.0


def _try(table: pl.DataFrame, config: Config, season: str | None) -> _Trial:
    replay = Replay(varied(config, "model", season=season, reference=None, frozen=False))
    scored_from = np.inf
    for index, part in enumerate(table.iter_slices(_TRIAL_ROWS)):
        values = part.drop(KEY, TIME)
        batch = Batch(
            tuple(values.columns),
            values.to_numpy(order="c", writable=True),
            Names.of(part[KEY].to_list()),
            part[TIME].to_numpy(writable=True),
            index * _TRIAL_ROWS + np.arange(len(part)),
        )
        outcome, _ = replay.process(Chunk("sample", batch, timed=True))
        scored_from = batch.times[outcome.result.status_code == OK].min(initial=scored_from)
    return _Trial(float(scored_from), np.array(replay.calls))
