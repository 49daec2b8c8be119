"""Takes a changed config while the process runs. One that cannot be used changes nothing."""

import logging
import threading
from collections.abc import Callable

from mahalo.config import Config
from mahalo.errors import ServiceError, UserError
from mahalo.kafka import names
from mahalo.model.fleet import lasting_settings
from mahalo.service import check

log = logging.getLogger(__name__)


class Reloader:
    """`on_change` is called once `config` is a new one, which has passed the checks."""

    def __init__(self, config: Config, load: Callable[[], Config], on_change: Callable[[], None]) -> None:
        self.config = config
        self._load = load
        self._on_change = on_change
        self._lock = threading.Lock()

    def request(self) -> None:
        """Returns at once, so that a signal handler may call it."""
        threading.Thread(target=self.reload, name="reload", daemon=True).start()

    def reload(self) -> None:
        with self._lock:
            log.info("reading the config again")
            try:
                self.config = self._checked(self._load())
            except (UserError, ServiceError) as error:
                log.error("carrying on with the old config: %s", error)
            else:
                log.info("committing, then joining the group again with the new config")
                self._on_change()

    def _checked(self, config: Config) -> Config:
        before = _fixed(self.config)
        if changed := [name for name, value in _fixed(config).items() if value != before[name]]:
            raise UserError(f"{', '.join(changed)} cannot change while the process runs")
        for finding in check.access(config):
            if finding.verdict == "FAIL":
                raise UserError(finding.text)
        return config


def _fixed(config: Config) -> dict[str, object]:
    """What names the detector, its state and its address, and what its baselines are built on."""
    return lasting_settings(config) | {
        "name": config.name,
        "kafka.topic": config.kafka.topic,
        "kafka.group": names.group(config),
        "state.topic": names.state_topic(config),
        "http.host": config.http.host,
        "http.port": config.http.port,
    }
