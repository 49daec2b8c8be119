"""A config proposed from a sample of records, with the reason for each choice."""

import json
from collections.abc import Iterator
from typing import Any

from mahalo.assembly.assembler import assembled_runs
from mahalo.config import Config
from mahalo.config.input import InputSettings, listed, matches
from mahalo.config.section import duration_text
from mahalo.errors import UserError
from mahalo.offline.init import envelopes, guesses, season
from mahalo.offline.init.input_sample import KEY, InputSample
from mahalo.offline.init.readers import FileSample, Reader
from mahalo.offline.origin import Origin
from mahalo.records.batch import Batch, Series
from mahalo.records.streams import NotText
from mahalo.survey import layout
from mahalo.survey.choice import Choice, Layout
from mahalo.survey.summary import TOLERATED, Summary

_LISTED_LEFT_OUT = 30  # More comments than this would bury the settings.
_LINE_LENGTH = 100
_SERIES_FORMATS = ("influx", "otlp", "prometheus")


class Proposal:
    """What `config.input` sets already is kept."""

    def __init__(self, reader: Reader, config: Config, origin: Origin) -> None:
        self._reader = reader
        self._config = config
        self._origin = origin
        self._chosen: Layout = {}
        self._left_out: dict[str, str] = {}
        format = reader.format()
        if format in ("influx", "otlp") and self._settings.format == "json":
            self._set("format", Choice(format, "Told from the messages."))
        if format in _SERIES_FORMATS or self._settings.format in _SERIES_FORMATS:
            self._choose_all(layout.of_series(reader.read, self._settings))
            if not self._settings.interval:
                InputSample.of(reader.read, self._settings.model_copy(update={"interval": 1.0}))  # It says why.
                raise UserError("found nothing to watch: no sample has a time")
        else:
            self._choose_fields()
        self._sample = self._choose_assembled() if self._settings.interval else self._choose_features()
        self.summary = Summary(self._config, reader.runs(self._settings))
        if self.summary.rejects["bad_time"] > TOLERATED * self.summary.records:
            count = f"{self.summary.rejects['bad_time']:,} of {self.summary.records:,} records"
            raise UserError(f"cannot read the time of {count}: {self.summary.reject_examples['bad_time']}")

    def toml(self) -> str:
        config = self._config
        settings = self._settings
        table = self._sample.table
        sampled = f"Records sampled: {self.summary.records:,}, keys: {table[KEY].n_unique():,}."
        lines = [f"# Proposed from {_toml(self._origin.name)}. {sampled}", f"name = {_toml(config.name)}"]
        if self._origin.is_topic:
            lines += ["", "[kafka]", *_lines(config.kafka.model_dump(exclude_defaults=True, exclude={"client"}), {})]
        values = {name: value for name, value in settings if value != InputSettings.model_fields[name].default}
        values |= {name: duration_text(values[name]) for name in ("interval", "lateness") if values.get(name)}
        lines += ["", "[input]", *_lines(values, self._chosen)]
        if not (settings.features or settings.vector or settings.interval):
            lines += ["# Every other numeric field is a feature."]
        left_out = list(self._left_out.items())[:_LISTED_LEFT_OUT]
        lines += [f"# Left out: {_toml(name)} {reason}." for name, reason in left_out]
        features = [name for name in self._sample.features if name not in self._left_out]
        lines += ["", "[model]", *_season_lines(season.guess(table, features, config))]
        lines += ["", "# [[notify]]", '# format = "slack"', '# url_env = "SLACK_WEBHOOK_URL"']
        return "\n".join(lines) + "\n"

    @property
    def _settings(self) -> InputSettings:
        return self._config.input

    @property
    def _unassembled(self) -> InputSettings:
        return self._settings.model_copy(update={"interval": None})

    def _set(self, name: str, choice: Choice) -> None:
        self._chosen[name] = choice
        is_one_name = name in ("key", "metric") and len(listed(choice.value)) == 1
        value = listed(choice.value)[0] if is_one_name else choice.value
        self._config = self._config.model_copy(update={"input": self._settings.model_copy(update={name: value})})

    def _choose(self, name: str, choice: Choice | None) -> None:
        if choice and not getattr(self._settings, name):
            self._set(name, choice)

    def _choose_all(self, choices: Layout) -> None:
        for name, choice in choices.items():
            self._choose(name, choice)

    def _leave_out(self, reasons: dict[str, str]) -> None:
        self._left_out |= reasons
        ignore = list(dict.fromkeys([*self._settings.ignore, *reasons]))
        self._set("ignore", Choice(ignore, ""))

    def _choose_fields(self) -> None:
        """What the fields of JSON, Avro or a table mean."""
        read = self._reader.read
        if self._settings.format == "json" and not self._settings.records:
            envelope = envelopes.guess(self._reader.examples())
            self._choose("records", envelope.get("records"))
            if around := envelope.get("ignore"):
                self._leave_out(dict.fromkeys(around.value, "is part of the envelope"))
        first = self._first_sample()
        if not self._settings.time:
            self._choose("time", guesses.time_field(first))
        self._choose("time_numbers", guesses.time_numbers(first, self._settings.time))
        times = listed(self._settings.time)
        measured = [name for name in first.features if name not in times and not guesses.why_not(name, first)]
        self._choose("missing", guesses.missing_codes(first, measured))
        if not self._settings.vector:
            self._choose_all(layout.of_records(read, self._unassembled))
        if not self._settings.features and not self._settings.interval:
            self._choose("vector", guesses.vector_field(measured))
        is_laid_out = "interval" in self._chosen or self._settings.metric or self._settings.aggregate
        if not self._settings.key and not is_laid_out:
            self._choose("key", guesses.key_field(read, self._unassembled, first, self._origin.is_topic))
        if not self._settings.interval and not self._settings.vector:
            self._choose("states", guesses.states(read, self._settings))
        elif not self._settings.values and not self._settings.aggregate:
            roles = [*times, *listed(self._settings.key), *self._settings.tags]
            others = [name for name in first.features if name not in measured and not matches(name, roles)]
            self._leave_out({name: guesses.why_not(name, first) or "" for name in others})

    def _first_sample(self) -> InputSample:
        try:
            return InputSample.of(self._reader.read, self._unassembled)
        except UserError as error:
            if not isinstance(error.__cause__, NotText) or "encoding" in self._settings.model_fields_set:
                raise
            encoding = self._reader.encoding() if isinstance(self._reader, FileSample) else None
            if encoding is None:
                raise
        self._set("encoding", Choice(encoding, "It is not UTF-8. If names look garbled, try another."))
        return InputSample.of(self._reader.read, self._unassembled)

    def _choose_features(self) -> InputSample:
        sample = InputSample.of(lambda settings: (batch for _, batch in self._reader.runs(settings)), self._settings)
        left_out = {name: reason for name in sample.features if (reason := guesses.why_not(name, sample))}
        features = [name for name in sample.features if name not in left_out]
        if not features:
            raise UserError(f"found nothing to watch: {', '.join(left_out)} look like ids or labels")
        if not self._settings.vector:
            # Further down a file, columns may fill that are empty so far. Listing the features would shut them out.
            if sample.is_all or self._origin.is_topic:
                self._choose("features", guesses.patterns(features))
            self._choose("counters", guesses.counters(sample.table, features))
        self._leave_out(left_out)
        unread = [name for name in sample.words if name not in sample.features]
        self._left_out |= dict.fromkeys(unread, "holds no numbers")
        return sample

    def _choose_assembled(self) -> InputSample:
        sample = InputSample.of(
            lambda settings: assembled_runs(self._config, self._reader.runs(settings)), self._settings
        )
        if not self._settings.aggregate:
            typed = {each.metric for _, batch in self._reader.runs(self._settings) for each in _typed(batch)}
            untyped = [name for name in sample.features if not matches(name, typed)]
            self._choose("counters", guesses.assembled_counters(sample.table, untyped))
        return sample


def _typed(batch: Batch) -> list[Series]:
    """Those whose format has said that they count."""
    return [series for series in batch.series.names if series.kind != "gauge"] if batch.series else []


def _season_lines(guess: season.SeasonGuess) -> Iterator[str]:
    reason = f"{_toml(guess.feature)} {guess.reason}" if guess.feature else guess.reason
    if guess.season:
        yield f"season = {_toml(guess.season)}  # {reason}"
        yield '# timezone = "Europe/Berlin"  # The clock that it follows, if not UTC.'
    else:
        yield f"# No season: {reason}"


def _lines(settings: dict[str, Any], chosen: dict[str, Choice]) -> Iterator[str]:
    for name, value in settings.items():
        if hasattr(value, "get_secret_value"):
            yield f"# {name} is a secret, so it is not written here."
            continue
        comment = f"  # {chosen[name].reason}" if name in chosen and chosen[name].reason else ""
        line = f"{name} = {_toml(value)}"
        if len(line) > _LINE_LENGTH and isinstance(value, list):
            yield from [f"{name} = [{comment}", *(f"  {_toml(item)}," for item in value), "]"]
        else:
            yield line + comment


def _toml(value: Any) -> str:
    """JSON is TOML for text, numbers and lists of them, once DEL is escaped."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(name)} = {_toml(item)}" for name, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")
