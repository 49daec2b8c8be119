"""Ends the process when something that must finish does not. Some of the client's calls have no timeout."""

import logging
import os
import threading
import time

log = logging.getLogger(__name__)

UNHEALTHY_SHARE = 0.5
"""The health check fails at this share of the limit, so that an orchestrator can act before the process exits."""


class Watchdog:
    """Tasks are named like "joining the group". Any thread may call any method."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._stop = threading.Event()
        self._lock = threading.Lock()
        self._since: dict[str, float] = {}
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def expect(self, task: str, pending: bool = True) -> None:
        """Say whether a task is unfinished. Its time runs from when that was first said."""
        with self._lock:
            if pending:
                self._since.setdefault(task, time.monotonic())
            else:
                self._since.pop(task, None)

    def resume(self, task: str, since: float) -> None:
        """The task is unfinished, and has been since this time of the monotonic clock."""
        with self._lock:
            self._since[task] = min(since, self._since.get(task, since))

    def progress(self, task: str) -> None:
        """Start an unfinished task's time afresh."""
        with self._lock:
            if task in self._since:
                self._since[task] = time.monotonic()

    def stuck(self, share: float = UNHEALTHY_SHARE) -> str | None:
        """What has used up this share of the limit, if anything has."""
        with self._lock:
            if not self._since:
                return None
            since, task = min((since, task) for task, since in self._since.items())
        waited = time.monotonic() - since
        return f"{task} has been stuck for {waited:.0f} s" if waited > share * self._limit else None

    def close(self) -> None:
        self._stop.set()

    def _watch(self) -> None:
        while not self._stop.wait(1):
            if problem := self.stuck(share=1.0):
                log.critical("%s; exiting, so that a restart can carry on from the last commit", problem)
                os._exit(1)
