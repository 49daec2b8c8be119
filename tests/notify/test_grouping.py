import json

from mahalo.config import Config
from mahalo.incidents.text import render
from mahalo.notify.grouping import Grouper
from tests.incidents.scripted import incident


class Chat:
    """A grouper on a simulated clock."""

    def __init__(self):
        self.grouper, self.now, self.open = Grouper(15), 0, {}

    def add(self, *incidents):
        self.open |= {each.id: each for each in incidents}
        return [ready for each in incidents for ready in self.grouper.add(each, self.now)]

    def wait(self, seconds):
        start, self.now = self.now, self.now + seconds
        return [ready for now in range(start + 1, self.now + 1) for ready in self.grouper.due(now, self.open)]

    def hand_over(self, source, heir):
        mine = {id: each for id, each in self.open.items() if each.source == source}
        saved = json.loads(json.dumps(self.grouper.export(source, list(mine))))
        self.grouper.release(source, list(mine), self.now)
        heir.open |= mine
        return heir.grouper.restore(saved, heir.now)


def crowd(count, source="p0", **changes):
    return [incident(f"{source}-{number}", source, **{"peak": float(number), **changes}) for number in range(count)]


def ended(incidents):
    return [each.revised(resolution="recovered") for each in incidents]


def test_a_few_incidents_are_sent_singly_after_the_wait():
    chat, few = Chat(), crowd(3)
    assert chat.add(*few) + chat.wait(14) == []
    assert chat.wait(1) == few
    assert chat.add(*ended(few)) == ended(few)


def test_eight_hundred_keys_that_fail_over_half_a_minute_make_one_message_and_one_resolve():
    chat, members = Chat(), crowd(800)
    for start in range(0, 800, 200):
        assert chat.add(*members[start : start + 200]) + chat.wait(10) == []
    [group] = chat.wait(60)
    assert render(group, Config()).startswith("FIRING hosts / 800 keys since 12:00 UTC (4 min)\n  disk.await_ms")
    assert "Keys, worst first: p0-799, p0-798," in render(group, Config())
    assert chat.add(*ended(members[1:])) + chat.wait(600) == []
    [resolve] = chat.add(*ended(members[:1])) + chat.wait(600)
    assert (resolve.id, resolve.event) == (group.id, "resolved")


def test_a_trickle_cannot_postpone_the_message_for_ever():
    chat, sent = Chat(), []
    for each in crowd(6):
        sent += chat.add(each) + chat.wait(10)
    assert [each.members for each in sent] == [6]


def test_a_group_escalates_once():
    chat, members = Chat(), crowd(9)
    [group] = chat.add(*members) + chat.wait(20)
    [update] = chat.add(*(each.revised(severity="critical") for each in members))
    assert (update.id, update.severity) == (group.id, "critical")


def test_what_is_over_within_the_wait_is_still_told():
    for count, messages in [(1, ["anomaly"] * 2), (9, ["group"] * 2)]:
        chat = Chat()
        sent = chat.add(*crowd(count), *ended(crowd(count))) + chat.wait(20)
        assert [(each.kind, each.event) for each in sent] == list(zip(messages, ["opened", "resolved"], strict=True))


def test_silences_make_a_group_of_their_own():
    chat = Chat()
    sent = chat.add(*crowd(7), *crowd(6, "p1", kind="silence", alarms=0, causes=[])) + chat.wait(20)
    assert [render(each, Config())[:21] for each in sent] == ["FIRING hosts / 7 keys", "SILENT hosts / 6 keys"]


def test_a_restart_is_quiet_and_the_group_still_resolves():
    chat, heir, members = Chat(), Chat(), crowd(9) + crowd(8, "p1")
    [group] = chat.add(*members) + chat.wait(20)
    assert chat.hand_over("p1", heir) + heir.wait(30) + chat.hand_over("p0", heir) + heir.wait(300) == []
    assert [(each.id, each.event) for each in heir.add(*ended(members)) + heir.wait(5)] == [(group.id, "resolved")]
    assert chat.wait(300) == []


def test_a_group_split_between_members_keeps_a_page_open_for_each_share():
    chat, other, stays, moves = Chat(), Chat(), crowd(9), crowd(8, "p1")
    [group] = chat.add(*stays, *moves) + chat.wait(20)
    [share] = chat.hand_over("p1", other) + other.wait(300)
    assert (share.members, share.event) == (8, "opened")
    assert share.id != group.id
    assert [each.id for each in chat.add(*ended(stays)) + chat.wait(300)] == [group.id]
    assert [each.id for each in other.add(*ended(moves)) + other.wait(5)] == [share.id]


def test_waiting_incidents_move_with_their_partition():
    chat, heir = Chat(), Chat()
    assert chat.add(*crowd(9)) + chat.hand_over("p0", heir) + chat.wait(100) == []
    assert [each.members for each in heir.wait(20)] == [9]
