"""A sample incident, sent once and with no retries."""

import time
from collections.abc import Iterator

from mahalo.config import Config
from mahalo.incidents.incident import Incident, incident_id
from mahalo.model.result import Cause
from mahalo.notify.http import DeliveryError
from mahalo.notify.receivers import senders
from mahalo.notify.sender import Publish


def try_receivers(config: Config, publish: Publish) -> Iterator[tuple[str, str | None]]:
    """Each receiver's name, and what went wrong if anything did."""
    now = time.time()
    causes = [Cause("disk.await_ms", 48, 4, 9, False), Cause("cpu.iowait", 0.19, 0.01, 0.04, False)]
    sample = Incident.bare(incident_id("test", now), config.name, "mahalo test-alert", "test-alert").changed(
        started=now - 240, latest=now, records=24, alarms=22, peak=12.0, causes=causes
    )
    for sender in senders(config, publish):
        try:
            sender.send([sample])
            if not sender.repeats:
                time.sleep(sender.pause)
                sender.send([sample.revised(resolution="recovered")])
        except DeliveryError as error:
            yield sender.name, str(error)
        else:
            yield sender.name, None
