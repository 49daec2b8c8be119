import json
import time

import pytest

from mahalo.errors import UserError
from tests.incidents.scripted import incident
from tests.servers.webhook import Webhook

SOURCE = "host-metrics[7]"


@pytest.fixture
def hook():
    with Webhook() as server:
        yield server


def heard(sink, hook):
    """Everything that the notifier has to say."""
    sink.close(60)
    return [
        (each.json["data"]["key"], each.json["data"]["resolution"] or each.json["data"]["event"])
        for each in hook.requests
    ]


def stored(sink):
    saved = json.loads(json.dumps(sink.export(SOURCE), allow_nan=False))
    sink.release(SOURCE)
    return saved


def test_the_next_owner_delivers_what_was_pending_and_repeats_nothing(notifier, hook):
    first, told, pending = notifier({"url": hook.url}), incident("told"), incident("pending")
    first.send([told])
    first.close(60)
    first.send([pending, incident("elsewhere", "other[0]"), pending.revised(resolution="recovered")])
    second = notifier({"url": hook.url})
    second.restore(SOURCE, stored(first), [told])
    second.caught_up(SOURCE)
    second.send([told.revised(resolution="accepted")])
    assert heard(second, hook) == [
        ("told", "opened"),
        ("pending", "opened"),
        ("pending", "recovered"),
        ("told", "accepted"),
    ]
    assert first.deliveries()["json"]["pending"] == 1
    assert second.export(SOURCE)["receivers"] == {}


def test_a_new_receiver_hears_of_what_is_open(notifier, hook):
    sink = notifier({"url": hook.url})
    sink.restore(SOURCE, {}, [incident("a").revised(severity="critical")])
    assert heard(sink, hook) == [("a", "opened")]


def test_an_incident_whose_state_was_lost_is_resolved_but_not_one_that_is_read_again(notifier, hook):
    first, second = notifier({"url": hook.url}), notifier({"url": hook.url})
    first.send([incident("lost"), incident("again")])
    first.close(60)
    second.restore(SOURCE, stored(first), [])
    second.send([incident("again")])
    second.caught_up(SOURCE)
    assert heard(second, hook) == [("lost", "opened"), ("again", "opened"), ("lost", "reset")]


def test_a_new_group_pages_only_for_what_was_not_over_when_it_started(notifier, hook):
    first, second = notifier({"url": hook.url}), notifier({"url": hook.url})
    old, recent, ongoing = incident("old"), incident("recent"), incident("ongoing")
    first.restore(SOURCE, {}, [], backlog=True)
    first.send([old, ongoing])
    second.restore(SOURCE, stored(first), [old, ongoing])
    second.send(
        [old.revised(resolution="recovered"), recent, recent.revised(resolution="recovered", latest=time.time())]
    )
    second.caught_up(SOURCE)
    assert heard(second, hook) == [("recent", "opened"), ("recent", "recovered"), ("ongoing", "opened")]


def test_muted_incidents_are_heard_of_only_once_unmuted(notifier, hook):
    sink, brief, lasting = notifier({"url": hook.url}), incident("brief", muted=True), incident("lasting", muted=True)
    sink.send([brief, lasting, brief.revised(resolution="recovered"), lasting.revised(muted=False)])
    assert heard(sink, hook) == [("lasting", "opened")]


def test_min_severity_filters_but_never_withholds_a_resolve(notifier, hook):
    sink, mild, grave = notifier({"url": hook.url, "min_severity": "critical"}), incident("mild"), incident("grave")
    worse = grave.revised(severity="critical")
    sink.send(
        [mild, grave, worse, mild.revised(resolution="recovered"), worse.revised(severity="info", resolution="reset")]
    )
    assert heard(sink, hook) == [("grave", "opened"), ("grave", "reset")]


def test_people_get_one_message_for_a_storm_and_machines_every_incident(notifier, hook):
    with Webhook() as chat, Webhook(status=202) as pager:
        grouped = [{"format": "slack", "url": chat.url}, {"format": "pagerduty", "url": pager.url, "secret": "R"}]
        sink = notifier(*({**each, "group_wait": 0.2} for each in grouped), {"format": "alertmanager", "url": hook.url})
        storm = [incident(f"web-{number}", severity="critical") for number in range(800)]
        sink.send(storm)
        assert "800 keys" in chat.wait(1)[0].json["text"]
        pager.wait(1)
        hook.wait(lambda requests: sum(len(each.json) for each in requests) == 800)
        sink.send(each.revised(resolution="recovered") for each in storm)
        sink.close(60)
    assert [each.json["text"].split()[0] for each in chat.requests] == ["FIRING", "RESOLVED"]
    assert [each.json["event_action"] for each in pager.requests] == ["trigger", "resolve"]
    assert len({each.json["dedup_key"] for each in pager.requests}) == 1


def test_alertmanager_ends_an_adopted_incident_under_the_severity_that_it_had(notifier, hook):
    sink, opened = notifier({"format": "alertmanager", "url": hook.url}), incident(severity="critical")
    sink.send([opened])
    hook.wait(1)
    sink.send([opened.revised(severity="info", resolution="adopted")])
    sink.close(60)
    [ended] = hook.requests[-1].json
    assert ended["labels"] == hook.requests[0].json[0]["labels"]
    assert ended["annotations"]["summary"].startswith("RESOLVED")


def test_two_incidents_of_a_key_that_are_found_again_each_carry_on_one(notifier, hook):
    saved = {"receivers": {"json": {"told": {"old-1": "web", "old-2": "web"}}}}
    found = [incident("web", id="new-1"), incident("web", id="new-2")]
    sink = notifier({"url": hook.url})
    sink.restore(SOURCE, saved, found)
    sink.send(each.revised(resolution="recovered") for each in found)
    sink.close(60)
    assert [each.json["id"] for each in hook.requests] == ["old-1-resolved", "old-2-resolved"]


def test_closing_sends_what_waits_for_company(notifier, hook):
    sink = notifier({"format": "slack", "url": hook.url, "group_wait": "1h"})
    sink.send([incident()])
    sink.close(60)
    assert len(hook.requests) == 1


def test_state_from_a_newer_release_is_refused(notifier):
    with pytest.raises(UserError, match="newer Mahalo"):
        notifier().restore(SOURCE, {"version": 2}, [])
