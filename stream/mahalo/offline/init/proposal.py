"""A config proposed from a sample of records, with the reason for each choice."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from mahalo.config import Config
from mahalo.config.input import matches
from mahalo.errors import UserError
from mahalo.offline.init import guesses
from mahalo.offline.init.guesses import DAY, Choice
from mahalo.offline.init.input_sample import KEY, TIME, BatchReader, InputSample

_SEASON_SPAN = 2.5 * DAY  # Days are compared with each other, so it takes more than two.
_SEASON_FEATURES = 200  # Bounds the time that the search for a season takes.
_SEASON_SHARE = 0.2  # Of a feature's variance that the time of day must explain.
_LISTED_LEFT_OUT = 30  # More comments than this would bury the settings.


def propose(read: BatchReader, config: Config, origin: str, from_kafka: bool) -> str:
    """TOML. What `config.input` sets already is kept."""
    settings = config.input
    chosen = {}

    def choose(name: str, choice: Choice | None) -> None:
        nonlocal settings
        if choice and not getattr(settings, name):
            chosen[name] = choice
            settings = settings.model_copy(update={name: choice.value})

    first = InputSample.of(read, settings)
    choose("time", guesses.time_field(first))
    if not settings.key:
        choose("key", guesses.key_field(read, settings, first, from_kafka))
    if not settings.features:
        choose("vector", guesses.vector_field(first.features))
    sample = InputSample.of(read, settings)
    left_out = {name: reason for name in sample.features if (reason := guesses.why_not(name, sample))}
    features = [name for name in sample.features if name not in left_out]
    if not features:
        raise UserError(f"found nothing to watch: {', '.join(left_out)} look like ids or labels")
    if not settings.vector:
        # Further down a file, columns may fill that are empty so far. Listing the features would shut them out.
        if sample.is_all or from_kafka:
            choose("features", guesses.patterns(features))
        choose("counters", guesses.counters(sample.table, features))
    settings = settings.model_copy(update={"ignore": [*settings.ignore, *left_out]})
    left_out |= {name: "holds no numbers" for name in sample.words if name not in sample.features}

    sampled = f"Records sampled: {len(sample.table):,}, keys: {sample.table[KEY].n_unique():,}."
    lines = [f"# Proposed from {_toml(origin)}. {sampled}", f"name = {_toml(config.name)}"]
    if from_kafka:
        lines += ["", "[kafka]", *_lines(config.kafka.model_dump(exclude_defaults=True, exclude={"client"}), {})]
    lines += ["", "[input]", *_lines(settings.model_dump(exclude_defaults=True), chosen)]
    if not settings.features and not settings.vector:
        lines += ["# Every other numeric field is a feature."]
    lines += [f"# Left out: {_toml(name)} {reason}." for name, reason in list(left_out.items())[:_LISTED_LEFT_OUT]]
    lines += ["", "[model]", *_season(sample.table, features, settings.counters)]
    lines += ["", "# [[notify]]", '# format = "slack"', '# url_env = "SLACK_WEBHOOK_URL"']
    return "\n".join(lines) + "\n"


def _season(table: pl.DataFrame, features: list[str], counters: list[str]) -> Iterator[str]:
    stamps = table[TIME].to_numpy()
    span = np.nanmax(stamps) - np.nanmin(stamps) if np.isfinite(stamps).any() else np.nan
    if np.isnan(span):
        yield "# No season: the records have no time."
    elif span < _SEASON_SPAN:
        yield '# season = "1d"  # The sample is too short to tell. Set it if the load follows the time of day.'
    else:
        daily = [
            name
            for name in features[:_SEASON_FEATURES]
            if guesses.daily_share(table, name, matches(name, counters)) > _SEASON_SHARE
        ]
        if daily:
            yield f'season = "1d"  # {_toml(daily[0])} follows the time of day. "1w" adds a weekly pattern.'
            yield '# timezone = "Europe/Berlin"  # The clock that it follows, if not UTC.'
        else:
            yield "# No season: no feature follows the time of day."


def _lines(settings: dict[str, Any], chosen: dict[str, Choice]) -> Iterator[str]:
    for name, value in settings.items():
        if hasattr(value, "get_secret_value"):
            yield f"# {name} is a secret, so it is not written here."
        else:
            yield f"{name} = {_toml(value)}" + (f"  # {chosen[name].reason}" if name in chosen else "")


def _toml(value: Any) -> str:
    """JSON is TOML for text, numbers and lists of them, once DEL is escaped."""
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")
