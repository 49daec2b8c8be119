"""Notices when the members of a group run with different settings, as two detectors do that share a name."""

import logging
import time
import uuid
import zlib
from pathlib import Path

import msgspec

from mahalo.config import Config
from mahalo.kafka import control
from mahalo.state.snapshot import settings_of

log = logging.getLogger(__name__)

ROLLOUT = 900.0
"""Seconds for which members may disagree, as they do while they are replaced one by one."""
GONE_AFTER = 3 * control.GREET_EVERY


class Agreement:
    """One thread calls `hear`, and any may call `conflict`."""

    def __init__(self, config: Config) -> None:
        self.greeting = control.Greeting(uuid.uuid4().hex, _digests(config))
        self._differing: list[str] = []
        self._first_heard = 0.0
        self._last_heard = -GONE_AFTER

    def hear(self, greeting: control.Greeting) -> None:
        ours = self.greeting.settings
        differing = sorted({name for name, _ in ours.items() ^ greeting.settings.items()})
        if not differing:
            return
        now = time.monotonic()
        if now > self._last_heard + GONE_AFTER:
            self._first_heard = now
        self._differing = differing
        self._last_heard = now
        if conflict := self.conflict():
            log.error("%s; two detectors on one topic each need a name or kafka.group of their own", conflict)
        elif self._first_heard == now:
            log.warning("another member of the group differs in %s, as during a rollout", ", ".join(differing))

    def conflict(self) -> str | None:
        """What another member has differed in for longer than a rollout, if one has."""
        if self._last_heard - self._first_heard < ROLLOUT or time.monotonic() > self._last_heard + GONE_AFTER:
            return None
        return f"another member of the group differs in {', '.join(self._differing)}"


def _digests(config: Config) -> dict[str, int]:
    """A checksum of each setting that shapes results and is not at its default."""
    settings = settings_of(config)
    if config.model.reference:
        settings["model"]["reference"] = Path(config.model.reference).name  # Each host may keep it elsewhere.
    defaults = settings_of(Config())
    return {
        f"{section}.{name}": zlib.crc32(msgspec.json.encode(value, order="sorted"))
        for section, values in settings.items()
        for name, value in values.items()
        if value != defaults[section][name]
    }
