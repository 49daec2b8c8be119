from mahalo.config import Config
from mahalo.incidents.incident import Incident
from mahalo.incidents.routine import Familiar
from mahalo.incidents.signature import Match
from mahalo.model.result import Cause
from mahalo.notify import payload

CAUSE = {"feature": "disk", "observed": 48.0, "low": 4.0, "high": 9.0, "relationship": True, "finding": "relationship"}
MATCH = {"label": "full disk", "normal": False, "incident": "1a", "key": "web-2", "started": None, "similarity": 0.9}
FACTS = {
    "id": "9f2c",
    "revision": 3,
    "event": "resolved",
    "detector": "hosts",
    "key": "web-1",
    "labels": {"team": "storage"},
    "severity": "warning",
    "source": "t[7]",
    "offset": 10,
    "last_offset": 90,
    "started": 1e9,
    "latest": 1e9 + 240,
    "records": 24,
    "alarms": 22,
    "peak": 41.0,
    "resolution": "recovered",
    "kind": "anomaly",
}


def test_the_event_has_the_fields_that_were_released():
    event = payload.event(Incident(**FACTS, causes=[Cause(**CAUSE)], similar=[Match(**MATCH)], muted=True), Config())
    assert event["data"].pop("text").startswith("RESOLVED hosts / web-1")
    assert event == {
        "version": 1,
        "id": "9f2c-resolved",
        "type": "incident.resolved",
        "timestamp": "2001-09-09T01:50:40+00:00",
        "data": FACTS | {"causes": [CAUSE], "similar": [MATCH], "duration": 240.0, "familiar": None},
    }


def test_a_familiar_incident_says_why():
    familiar = Incident(**FACTS, causes=[], familiar=Familiar(earlier=12, period=86400))
    data = payload.event(familiar, Config())["data"]
    assert data["familiar"] == {"earlier": 12, "period": 86400}
    assert "Familiar: like 12 earlier ones, daily at about 01:46." in data["text"]
