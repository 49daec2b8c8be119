"""Chooses memory, then regulariser, then sensitivity. Each choice sees only the earlier part of history."""

import re
from collections.abc import Callable, Iterator
from math import log, sqrt
from typing import NamedTuple, get_args

from mahalo.config import Config
from mahalo.config.model import DEFAULT_HALF_LIFE, Regularizer
from mahalo.config.section import seconds
from mahalo.errors import UserError
from mahalo.model.rules import Rules
from mahalo.offline.settings import as_toml, varied
from mahalo.offline.tune.trials import EARLIER_SHARE, Part, Trial, Trials
from mahalo.offline.wording import columns, counted, percent, span

_MEMORIES = (100, 300, 1000, 3000, 10_000, 30_000, 100_000, 300_000)
_SENSITIVITIES = (4.0, 2.0, 1.4, 1.0, 0.7, 0.5, 0.25, 0.1)
_RATES = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6, 1e-9)
_WAITS = (10, 30, 100, 300, 1000)
# A setting must win by this much, or the present one stays.
_PRECISION_MARGIN = 0.02
_F1_MARGIN = 0.02
_ERROR_MARGIN = 0.05
_UNITS = {"minute": "1m", "hour": "1h", "day": "1d", "week": "1w", "month": "30d", "h": "1h", "d": "1d", "w": "1w"}


class Budget(NamedTuple):
    """So many incidents, from all keys together, in so many seconds or records."""

    incidents: float
    length: float
    timed: bool
    per: str

    @classmethod
    def parse(cls, text: str) -> "Budget":
        try:
            count, per = (part.strip() for part in text.lower().split("/"))
            records = re.fullmatch(r"(\d[\d_,]*)( ?records)?", per)
            if records:
                length = int(records[1].replace(",", ""))
                budget = cls(float(count), length, False, f"{length:,} records")
            else:
                budget = cls(float(count), float(str(seconds(_UNITS.get(per.removesuffix("s"), per)))), True, per)
            if budget.incidents >= 0 and budget.length > 0:
                return budget
        except ValueError:
            pass
        raise UserError(f"--incidents: write {text!r} like 1/day, 3/week, 2/12h or, by records, 1/100000")


class Tuning:
    def __init__(self, trials: Trials, config: Config, budget: Budget | None) -> None:
        self._trials = trials
        self._start = trials.run(config)
        if not (self._start.earlier.scored and self._start.later.scored):
            raise UserError(
                "too little history to tune on: both its first two thirds and its last must have scored records"
            )
        if budget and budget.timed and not trials.timed:
            raise UserError("a budget by time needs --time FIELD; without times, state it by records, like 1/100000")
        self._by_labels = self._start.earlier.card.events > 0
        self._limited = budget is not None or not self._by_labels
        self._budget = budget or Budget.parse("1/day" if trials.timed else "1/10000")
        self.best = self._start

    def lines(self) -> Iterator[str]:
        """Runs the sweeps. Together the lines are a TOML file: the findings as comments, then the config."""
        for step in self._introduce, self._memory, self._regularizer, self._sensitivity, self._verdict:
            yield from (f"# {line}".rstrip() for line in [*step(), ""])
        yield as_toml(self.best.config).rstrip()

    def _introduce(self) -> Iterator[str]:
        trials = self._trials
        period = f" over {span(trials.length, True)}" if trials.timed else ""
        yield f"{trials.records:,} records of {counted(self._start.keys, 'key')}{period}."
        yield "Settings (*) are chosen on the earlier two thirds, and judged on the later third."
        if trials.labelled and not self._by_labels:
            yield "The earlier part has no labelled event, so the labels only judge."

    def _memory(self) -> Iterator[str]:
        config = self.best.config
        model = self.best.config.model
        if model.frozen or (model.window and model.reference):
            yield "The reference fixes the memory."
            return
        name = "window" if model.window else "half_life"
        present = model.window or model.half_life or DEFAULT_HALF_LIFE
        if model.forgetting:
            present = log(0.5) / log(model.forgetting) if model.forgetting < 1 else float("inf")
        available = self._trials.records * EARLIER_SHARE / self._start.keys
        kind = type(present)
        options = {
            n: varied(config, "model", forgetting=None, **{name: kind(n)}) for n in _MEMORIES if n < 2 * available
        }
        runs = {length: self._trials.run(option) for length, option in sorted((options | {present: config}).items())}
        yield from self._choose_model(name, {f"{length:,.0f}": run for length, run in runs.items()})
        enough = max(map(self._merit, runs.values())) - 1
        shortest = min(length for length, run in runs.items() if not self._merit(run) < enough)
        if shortest < available:
            yield f"More history stops helping at about {shortest:,.0f} records a key."
        else:
            yield f"More history still helps: the earlier part has only {available:,.0f} records a key."

    def _regularizer(self) -> Iterator[str]:
        # The likelihood cannot judge a regulariser that ignores some directions, since it gives them no spread.
        config = self.best.config
        names = [name for name in get_args(Regularizer) if self._by_labels or name not in ("pca", "pinv")]
        options = {name: varied(config, "model", regularizer=name) for name in names} | {
            config.model.regularizer: config
        }
        return self._choose_model("regularizer", {name: self._trials.run(option) for name, option in options.items()})

    def _choose_model(self, setting: str, runs: dict[str, Trial]) -> Iterator[str]:
        winner = max(runs.values(), key=lambda run: max(-1e9, self._merit(run)))
        # A few events are a small sample, on which some setting wins by chance.
        margins = max(1, 10 / sqrt(self._start.earlier.card.events)) if self._by_labels else 1
        if self._merit(winner) > self._merit(self.best) + margins:
            self.best = winner

        def figure(part: Part, base: Part) -> list[str]:
            return [f"{part.card.average_precision if self._by_labels else part.error(base):.3f}"]

        measure = "average precision" if self._by_labels else "prediction error"
        return self._table(setting, [measure], runs, figure)

    def _merit(self, run: Trial) -> float:
        """In margins; higher is better."""
        if self._by_labels:
            return run.earlier.card.average_precision / _PRECISION_MARGIN
        return -run.earlier.error(self._start.earlier) / _ERROR_MARGIN

    def _sensitivity(self) -> Iterator[str]:
        config = self.best.config
        if not isinstance(config.alarm.threshold, str):
            config = varied(config, "alarm", threshold="auto")
        # Where any alarm may open an incident, sensitivity has no effect, and the rate of alarms takes its place.
        finds_onsets = Rules.of(config).finds_onsets
        setting = "sensitivity" if finds_onsets else "false_alarm_rate"
        present = getattr(config.alarm, setting)
        values = sorted({*(_SENSITIVITIES if finds_onsets else _RATES), present}, reverse=True)
        options = {value: varied(config, "alarm", **{setting: value}) for value in values}
        runs = {f"{value:g}": self._trials.run(option) for value, option in options.items()}
        for wait in _WAITS:
            if any(map(self._within_budget, runs.values())):
                break
            runs[f"{present:g}, for {wait} records"] = self._trials.run(varied(options[present], "incident", for_=wait))
        choices = [run for run in runs.values() if self._within_budget(run)]
        if not choices:
            self.best = min(runs.values(), key=lambda run: run.earlier.incidents)
        elif self._by_labels:
            unchanged = runs[f"{present:g}"]
            self.best = max(choices, key=lambda run: run.earlier.card.f1 + _F1_MARGIN * (run is unchanged))
        else:
            self.best = choices[0]

        def figures(part: Part, _: Part) -> list[str]:
            found = [percent(part.card.precision), percent(part.card.recall)] if self._trials.labelled else []
            return [f"{part.incidents:,}", f"{self._rate(part):,.2f}", *found]

        measures = ["incidents", f"per {self._budget.per}", *(["precision", "recall"] if self._trials.labelled else [])]
        return self._table(setting, measures, runs, figures)

    def _rate(self, part: Part) -> float:
        """Incidents per the budget's period. Time spent warming up does not count."""
        records = self._budget.length * (
            self._trials.records / max(self._trials.length, 1e-3) if self._budget.timed else 1
        )
        return part.incidents * records / max(part.scored, 1)

    def _within_budget(self, run: Trial) -> bool:
        # One standard error to spare, or about half of all choices would overspend later by chance.
        padded = run.earlier._replace(incidents=run.earlier.incidents + round(sqrt(run.earlier.incidents)))
        return not self._limited or self._rate(padded) <= self._budget.incidents

    def _verdict(self) -> Iterator[str]:
        for name, part in ("These settings", self.best.later), ("Those you started with", self._start.later):
            card = part.card
            found = ""
            if self._trials.labelled:
                found = f", precision {percent(card.precision)}, recall {percent(card.recall)}"
            rate = f"{self._rate(part):,.2f} per {self._budget.per}"
            yield f"{name} on the later part: {counted(part.incidents, 'incident')}, {rate}{found}."
        if self._limited:
            budget = f"the budget of {self._budget.incidents:g} per {self._budget.per}"
            if self._rate(self.best.later) > self._budget.incidents:
                yield f"That is OVER {budget}. `mahalo backtest` shows whether those incidents are real."
            else:
                yield f"That is within {budget}."
            if self._rate(self.best.later._replace(incidents=1)) > self._budget.incidents:
                yield "The later part is too short to confirm so small a budget: one incident would exceed it."

    def _table(
        self, setting: str, measures: list[str], runs: dict[str, Trial], figures: Callable[[Part, Part], list[str]]
    ) -> Iterator[str]:
        blanks = [""] * (len(measures) - 1)
        rows = [["", "", "earlier", *blanks, "later", *blanks], ["", setting, *measures, *measures]]
        for name, run in runs.items():
            both = [*figures(run.earlier, self._start.earlier), *figures(run.later, self._start.later)]
            rows.append(["*" if run is self.best else "", name, *both])
        return columns(rows)
