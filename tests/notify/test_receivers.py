import json
from base64 import b64encode
from datetime import datetime

import pytest
import standardwebhooks

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.incidents.routine import Familiar
from mahalo.notify.receivers import senders
from tests.incidents.scripted import NOON, incident
from tests.servers.webhook import Webhook

OLD, NEW, WRONG = (f"whsec_{b64encode(bytes([byte]) * 32).decode()}" for byte in range(3))


def sent(*incidents, config=None, **settings):
    with Webhook() as hook:
        [sender] = senders(Config(notify=[{"url": hook.url, **settings}], **config or {}))
        for each in incidents:
            sender.send([each])
    return hook.requests


def test_json_is_versioned_and_signed_with_each_secret(monkeypatch):
    monkeypatch.setenv("SIGNING", f"{OLD} {NEW}\n")
    [request] = sent(incident("wëb"), secret_env="SIGNING")
    for secret in (OLD, NEW):
        event = standardwebhooks.Webhook(secret).verify(request.body, request.headers)
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(WRONG).verify(request.body, request.headers)
    assert (event["version"], event["type"], event["timestamp"]) == (1, "incident.opened", "2023-11-15T12:04:00+00:00")
    cause = {"feature": "disk.await_ms", "observed": 48, "low": 4, "high": 9, "relationship": False, "finding": "high"}
    assert (event["data"]["key"], event["data"]["duration"], event["data"]["causes"][0]) == ("wëb", 240, cause)
    assert event["data"]["text"].startswith("FIRING hosts / wëb")


def test_each_revision_has_its_own_idempotency_key():
    requests = sent(incident(), incident(), incident().revised(resolution="recovered"))
    assert [each.headers["webhook-id"] for each in requests] == ["id-web-0412-1"] * 2 + ["id-web-0412-resolved"]
    assert "webhook-signature" not in requests[0].headers


def test_slack_cannot_be_made_to_mention_link_or_format():
    [request] = sent(incident('<!channel> & <http://evil.example|"*x*">'), format="slack")
    assert '&lt;!channel&gt; &amp; &lt;http://evil.example|"*x*"&gt;' in request.json["text"]
    assert "<" not in request.json["text"]
    assert request.json["mrkdwn"] is request.json["unfurl_links"] is False


def test_pagerduty_triggers_and_resolves_one_alert():
    opened = incident("k" * 5000, id="i", severity="critical")
    config = {"incident": {"runbook": "https://wiki.example"}}
    requests = sent(opened, opened.revised(resolution="reset"), config=config, format="pagerduty", secret="R0UTE")
    trigger, resolve = (each.json for each in requests)
    assert resolve == {"routing_key": "R0UTE", "dedup_key": "i", "event_action": "resolve"}
    assert (trigger["routing_key"], trigger["dedup_key"], trigger["event_action"]) == ("R0UTE", "i", "trigger")
    assert trigger["links"] == [{"href": "https://wiki.example", "text": "runbook"}]
    payload = trigger["payload"]
    assert len(payload["summary"]) <= 1024
    assert payload["summary"].endswith("disk.await_ms 48 expected 4 to 9")
    assert (payload["severity"], datetime.fromisoformat(payload["timestamp"]).timestamp()) == ("critical", NOON)


def test_alertmanager_gets_its_token():
    [request] = sent(incident(), format="alertmanager", secret="t0ken")
    assert (request.path, request.headers["authorization"]) == ("/hook/api/v2/alerts", "Bearer t0ken")


def test_a_topic_gets_the_json_event_keyed_by_incident():
    published = []
    [sender] = senders(Config(notify=[{"format": "kafka", "topic": "pages"}]), lambda *parts: published.append(parts))
    sender.send([incident()])
    [(topic, key, value)] = published
    assert (topic, key, json.loads(value)) == ("pages", b"id-web-0412", sent(incident())[0].json)


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({"format": "json"}, "familiar normal warning critical"),
        ({"format": "slack"}, "normal warning critical"),
        ({"format": "alertmanager"}, "normal warning critical"),
        ({"format": "pagerduty", "secret": "R"}, "critical"),
        ({"format": "pagerduty", "secret": "R", "min_severity": "warning"}, "warning critical"),
        ({"format": "slack", "min_severity": "info"}, "familiar normal warning critical"),
    ],
)
def test_what_each_receiver_wants(settings, wanted):
    [sender] = senders(Config(notify=[{"url": "http://127.0.0.1/", **settings}]))
    incidents = [
        incident("familiar", severity="info", familiar=Familiar(earlier=3, period=86400)),
        incident("normal", severity="info"),
        incident("warning"),
        incident("critical", severity="critical"),
    ]
    assert [each.key for each in incidents if sender.wants(each)] == wanted.split()


def test_receivers_get_distinct_names():
    one = {"url": "http://127.0.0.1/"}
    assert [each.name for each in senders(Config(notify=[one, {**one, "name": "x"}, one]))] == ["json", "x", "json-2"]
    with pytest.raises(UserError, match="two receivers are named json"):
        senders(Config(notify=[one, {**one, "name": "json"}]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url_env": "NO_SUCH_VARIABLE"}, "NO_SUCH_VARIABLE is not set"),
        ({"url_env": "https://127.0.0.1/hush"}, "is not set"),
        ({"url": "127.0.0.1/hush"}, "not an http"),
        ({"url": "http://127.0.0.1:hush/"}, "not an http"),
        ({"url": "http://127.0.0.1/", "secret": "hush"}, "16 or more bytes in base64"),
        ({"url": "http://127.0.0.1/", "secret": "hush\nhush", "format": "alertmanager"}, "one line"),
        ({"url": "http://127.0.0.1/hush", "format": "pagerduty"}, "routing key"),
        ({"url": "http://127.0.0.1/hush", "url_env": "BOTH"}, "not both"),
        ({"format": "slack"}, "needs url_env or url"),
        ({"format": "kafka"}, "go together"),
    ],
)
def test_unusable_settings_are_named_without_their_secrets(settings, message):
    with pytest.raises(ValueError, match=message) as raised:
        senders(Config(notify=[settings]))
    assert "hush" not in str(raised.value)
