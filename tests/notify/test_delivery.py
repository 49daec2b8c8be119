import logging
import time
from email.utils import formatdate

import pytest

from mahalo.notify import channel, http, outbox, receivers
from tests.incidents.scripted import incident
from tests.servers import free_port, wait_until
from tests.servers.webhook import DRIP, DROP, HANG, Webhook


def life(key):
    opened = incident(key)
    return [opened, opened.revised(severity="critical"), opened.revised().revised(resolution="recovered")]


def ids(requests):
    return [request.headers["webhook-id"] for request in requests]


def drained(sink, name="json"):
    wait_until(lambda: not sink.deliveries()[name]["pending"], "the outbox to empty")
    return sink.deliveries()[name]


@pytest.mark.parametrize("failure", [500, 503, 401, 403, 404, 408, 429, (429, {"retry-after": "soon"}), DROP])
def test_passing_failures_are_retried_in_order(notifier, failure):
    with Webhook(failure, failure, 200, failure) as hook:
        sink = notifier({"url": hook.url})
        sink.send(life("a"))
        assert drained(sink) == {"delivered": 3, "retried": 3, "failed": 0, "dropped": 0, "pending": 0}
    assert ids(hook.requests) == ["id-a-1", "id-a-2", "id-a-resolved"]


@pytest.mark.parametrize("answer", [HANG, DRIP])
def test_a_receiver_that_does_not_finish_its_answer_is_tried_again(notifier, monkeypatch, answer):
    monkeypatch.setattr(http, "TIMEOUT", 0.3)
    with Webhook(answer) as hook:
        notifier({"url": hook.url}).send([incident("a")])
        assert ids(hook.wait(1))[0] == "id-a-1"


def test_a_receiver_that_comes_up_late_misses_nothing(notifier):
    port = free_port()
    sink = notifier({"url": f"http://127.0.0.1:{port}/"})
    sink.send(life("a"))
    wait_until(lambda: sink.deliveries()["json"]["retried"] > 1)
    with Webhook(port=port) as hook:
        assert ids(hook.wait(3)) == ["id-a-1", "id-a-2", "id-a-resolved"]


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(notifier, as_date):
    start = time.monotonic()
    with Webhook((429, {"retry-after": formatdate(time.time() + 2, usegmt=True) if as_date else "1"})) as hook:
        notifier({"url": hook.url}).send([incident("a"), incident("b")])
        assert hook.wait(2)[0].time - start >= 0.99


def test_slack_is_paced(notifier, monkeypatch):
    monkeypatch.setattr(receivers.Slack, "pause", 0.3)
    with Webhook() as hook:
        notifier({"url": hook.url, "format": "slack", "group_wait": 0}).send([incident("a"), incident("b")])
        first, second = hook.wait(2)
    assert second.time - first.time >= 0.3


@pytest.mark.parametrize("status", [400, 422, 301, 307])
def test_a_refusal_is_counted_and_no_redirect_is_followed(notifier, caplog, status):
    with Webhook() as elsewhere, Webhook((status, {"location": elsewhere.url})) as hook:
        sink = notifier({"url": hook.url})
        sink.send([incident("a"), incident("b")])
        assert drained(sink) == {"delivered": 1, "retried": 0, "failed": 1, "dropped": 0, "pending": 0}
    assert (ids(hook.requests), elsewhere.attempts) == (["id-b-1"], [])
    assert f"refused incident id-a: HTTP {status}" in caplog.text


def test_a_refusal_that_lasts_is_given_up_and_logged_in_the_receivers_words(notifier, monkeypatch, caplog):
    monkeypatch.setattr(channel, "REFUSAL_PATIENCE", 0.3)
    with Webhook(status=403, reason=b"channel_is_archived:\n/hook/hush-hush with routing-key") as hook:
        sink = notifier(
            {"url": f"{hook.url}/hush-hush", "format": "pagerduty", "secret": "routing-key", "group_wait": 0}
        )
        sink.send([incident("a", severity="critical"), incident("b", severity="critical")])
        counts = drained(sink, "pagerduty")
    assert counts["failed"] == 2 <= counts["retried"]
    assert "HTTP 403 'channel_is_archived: /.../... with ...'; not trying again" in caplog.text


def test_gone_is_final(notifier):
    with Webhook(410) as hook:
        sink = notifier({"url": hook.url})
        sink.send(life("a"))
        assert (drained(sink)["failed"], len(hook.attempts)) == (3, 1)


def test_a_message_that_breaks_the_receiver_lets_others_pass(notifier):
    with Webhook(500) as hook:
        notifier({"url": hook.url}).send([incident("a"), incident("b")])
        assert ids(hook.wait(2)) == ["id-b-1", "id-a-1"]


def test_an_answer_whose_body_never_comes_still_counts(notifier):
    with Webhook((200, {"content-length": "1000000"})) as hook:
        sink = notifier({"url": hook.url})
        sink.send([incident()])
        assert drained(sink)["delivered"] == 1


def test_a_stuck_receiver_holds_up_nothing_else(notifier, monkeypatch):
    monkeypatch.setattr(http, "TIMEOUT", 3600)
    with Webhook(status=HANG) as stuck, Webhook() as hook:
        sink = notifier({"url": stuck.url}, {"url": hook.url})
        sink.send([incident("a")])
        stuck.wait(1, attempts=True)
        sink.send([incident("b")])
        assert ids(hook.wait(2)) == ["id-a-1", "id-b-1"]
        sink.close(0.1)
        assert len(sink.export("host-metrics[7]")["receivers"]["json"]["pending"]) == 2


def test_a_topic_is_retried(notifier):
    answers, published = [None, TimeoutError()], []

    def publish(topic, key, value):
        if error := answers.pop():
            raise error
        published.append(key)

    sink = notifier({"format": "kafka", "topic": "pages"}, publish=publish)
    sink.send([incident("a")])
    assert (drained(sink, "kafka")["retried"], published) == (1, [b"id-a"])


def test_no_log_line_holds_a_secret(notifier, caplog):
    caplog.set_level(logging.DEBUG)
    with Webhook(DROP, 503, (200, {"bad header": ""}), 404) as hook:
        urls = [
            hook.url.replace("//", "//me:hush@"),
            hook.url.replace("http", "https"),
            f"http://127.0.0.1:{free_port()}",
        ]
        sink = notifier(*({"url": f"{url}/hush?token=hush"} for url in urls))
        sink.send(life("a"))
        drained(sink)
        wait_until(lambda: all(counts["retried"] for counts in sink.deliveries().values()))
        sink.close()
    assert "TLS failed" in caplog.text
    assert "Connection refused" in caplog.text
    assert "hush" not in caplog.text + str(sink.export("host-metrics[7]"))


def test_a_refused_reminder_waits_for_its_next_turn(notifier, monkeypatch):
    monkeypatch.setattr(receivers.Alertmanager, "REPEAT", 0.2)
    with Webhook(200, status=400) as hook:
        notifier({"url": hook.url, "format": "alertmanager"}).send([incident()])
        _, first, second = hook.wait(3, attempts=True)[:3]
    assert second.time - first.time >= 0.2


def test_a_full_outbox_collapses_to_latest_states_and_then_drops_what_is_over(monkeypatch):
    monkeypatch.setattr(outbox, "CAPACITY", 10)
    box = outbox.Outbox()
    for each in [*life("a")[:2], *life("b"), *life("c"), *life("d")]:
        box.add(each)
    assert [(each.key, each.revision) for each in box] == [("a", 2), ("b", 3), ("c", 3), ("d", 2), ("d", 3)]
    assert (len(box), box.dropped) == (5, 6)
    for key in "efghijklm":
        box.add(incident(key))
    assert "".join(each.key for each in box) == "aefghijklm"
    assert (len(box), box.dropped) == (10, 10)


@pytest.mark.parametrize(("format", "told"), [("pagerduty", 1), ("alertmanager", 1), ("slack", 2)])
def test_a_key_that_may_just_have_been_retired_pages_nobody(notifier, format, told):
    with Webhook() as hook:
        sink = notifier({"format": format, "url": hook.url, "secret": "key", "group_wait": 0, "min_severity": "info"})
        sink.send([incident("retired", kind="silence", severity="info"), incident("dead", kind="silence")])
        assert drained(sink, format)["delivered"] == told
        assert b"dead" in hook.requests[-1].body
