"""Keeps asking what `mahalo check` asks of the input, since producers change while the service runs."""

import logging
import threading
import time
from collections import Counter, deque
from typing import NamedTuple

from mahalo.config import Config
from mahalo.errors import ServiceError, UserError
from mahalo.kafka import reader
from mahalo.observe.monitor import Monitor
from mahalo.survey import summary
from mahalo.survey.topic import TopicSample

log = logging.getLogger(__name__)

COUNT_EVERY = 2.0
COUNTED_SECONDS = 300.0
"""Rejects are judged over this long, so that a moment's trouble is no problem."""
LEAST_RECORDS = 100
FIRST_SURVEY = 5.0
LONGEST_PAUSE = 900.0
"""Surveys grow apart up to this many seconds. A new topic has little to go by at first."""
SURVEY_MESSAGES = 5000
SURVEY_BYTES = 4 << 20
"""A survey shares the interpreter with scoring, so it is small."""


class _Counts(NamedTuple):
    records: int
    samples: Counter[str]
    rejects: Counter[str]


class InputWatch:
    """On a thread of its own, it keeps `Monitor.problems` up to date and logs each change."""

    def __init__(self, config: Config, monitor: Monitor) -> None:
        self._config = config
        self._monitor = monitor
        self._counts = deque([self._count()], maxlen=int(COUNTED_SECONDS / COUNT_EVERY))
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="input watch", daemon=True).start()

    def close(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        surveyed: dict[str, str] = {}
        pause = FIRST_SURVEY
        survey_at = time.monotonic() + pause
        while not self._stopped.wait(COUNT_EVERY):
            if time.monotonic() > survey_at:
                try:
                    surveyed = self._survey()
                except (ServiceError, UserError) as error:  # The service itself reports a broker that is away.
                    log.debug("cannot look at the latest messages: %s", error)
                pause = min(2 * pause, LONGEST_PAUSE)
                survey_at = time.monotonic() + pause
            self._publish(surveyed | self._counted())

    def _survey(self) -> dict[str, str]:
        """What only the whole topic shows: a member sees its own partitions, and only what the config reads."""
        sample = TopicSample(reader.latest(self._config, SURVEY_MESSAGES), SURVEY_BYTES)
        problems = summary.Summary(self._config, sample.runs(self._config.input)).problems(sample.read)
        return {kind: text for kind, text in problems.items() if kind in ("narrow", "spread")}

    def _count(self) -> _Counts:
        monitor = self._monitor
        with monitor.lock:
            samples = monitor.samples
            records = samples["used"] + samples["left_out"] + samples["rejected"] or int(monitor.records.sum())
            return _Counts(records, samples.copy(), monitor.rejects.copy())

    def _counted(self) -> dict[str, str]:
        self._counts.append(self._count())
        then = self._counts[0]
        now = self._counts[-1]
        records = now.records - then.records
        if records < LEAST_RECORDS:  # Too few to change the verdict.
            return {kind: text for kind, text in self._monitor.problems.items() if kind in ("mixed", "rejects")}
        samples = now.samples - then.samples
        found = {
            "mixed": summary.mixed(samples["mixed"], records),
            "rejects": summary.rejected(now.rejects - then.rejects, samples, records, {}),
        }
        return {kind: text for kind, text in found.items() if text}

    def _publish(self, problems: dict[str, str]) -> None:
        for kind in problems.keys() - self._monitor.problems.keys():
            log.warning("the input has a problem (%s): %s", kind, problems[kind])
        for kind in self._monitor.problems.keys() - problems.keys():
            log.info("the input's problem (%s) is over", kind)
        self._monitor.problems = problems
