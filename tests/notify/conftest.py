import pytest

from mahalo.config import Config
from mahalo.notify import channel, receivers
from mahalo.notify.notifier import Notifier


@pytest.fixture
def notifier(monkeypatch):
    """Makes notifiers from receivers' settings, with waits shortened, and stops them afterwards."""
    monkeypatch.setattr(channel, "FIRST_BACKOFF", 0.01)
    monkeypatch.setattr(channel, "LONGEST_BACKOFF", 0.05)
    monkeypatch.setattr(channel, "WAKE_EVERY", 0.02)
    for sender in (receivers.Slack, receivers.PagerDuty):
        monkeypatch.setattr(sender, "pause", 0.0)
    made = []

    def make(*notify, publish=None):
        made.append(Notifier(Config(name="hosts", notify=notify), publish))
        return made[-1]

    yield make
    for each in made:
        each.close(0)
