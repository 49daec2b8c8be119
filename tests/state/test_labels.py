import sqlite3
from contextlib import closing

import pytest

from mahalo import Config
from mahalo.errors import UserError
from mahalo.incidents.incident import Incident
from mahalo.incidents.signature import Signature
from mahalo.incidents.similar import Example, Label
from mahalo.state.labels import FILE, LabelFolder

VERSION_1 = {
    "case/a": '{"version":1,"id":"a","key":"k","started":null,"alarms":3,"peak":9,"signature":{"terms":{"low:x":2}}}',
    "label/a": '{"version":1,"text":"leak","normal":false}',
    "weights": '{"version":1,"terms":{"low:x":0.5}}',
}


def remember(store, *ids, alarms=3, terms=None):
    facts = {"alarms": alarms, "signature": Signature(terms=terms or {"high:x": 2})}
    store.remember([Incident.bare(id, "d", "s", "k").changed(**facts) for id in ids])


@pytest.fixture
def reopen(tmp_path):
    return lambda: LabelFolder(tmp_path, Config())


def test_recent_incidents_are_bounded_but_labelled_ones_stay(reopen, monkeypatch):
    monkeypatch.setattr("mahalo.state.labels.MAX_RECENT", 3)
    remember(store := reopen(), "a", "b")
    store.label([Example(store.find("a"), Label(text="leak"))])
    remember(store, "c", "d", "e")
    assert [reopen().find(id).id for id in "acde"] == list("acde")
    with pytest.raises(UserError, match="no recent incident with the id 'b'"):
        reopen().find("b")


def test_labels_are_bounded(reopen, monkeypatch):
    monkeypatch.setattr("mahalo.state.labels.MAX_LABELS", 1)
    remember(store := reopen(), "a", "b")
    with pytest.raises(UserError, match="at most 1 incidents"):
        store.label([Example(store.find(id), Label(text="leak")) for id in "ab"])
    assert not reopen().library.index.examples


@pytest.mark.parametrize(
    ("normal", "later", "alarms"),
    [(False, {"low:y": 5}, 40), (True, {"high:x": 2.1}, 40), (True, {"low:y": 2}, 3), (True, {"high:x": 5}, 3)],
)
def test_an_incident_labelled_while_open_is_completed_unless_a_normal_one_turns_bad(reopen, normal, later, alarms):
    remember(store := reopen(), "a")
    store.label([Example(store.find("a"), Label(text="first", normal=normal))])
    reopen().label([Example(store.find("a"), Label(text="second", normal=normal))])
    remember(store, "a", alarms=40, terms=later)
    case, label = reopen().library.index.examples["a"]
    assert (case.alarms, label.text) == (alarms, "second")


def test_version_1_opens_and_unknown_entries_are_kept(reopen, tmp_path, caplog):
    unknown = {"label/b": '{"version":2,"text":"new"}', "case/c": "{", "other": "1"}
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        db.execute("CREATE TABLE entries (name TEXT PRIMARY KEY, data BLOB)")
        db.executemany("INSERT INTO entries VALUES (?, ?)", (VERSION_1 | unknown).items())
        db.commit()
        index = reopen().library.index
        assert (index.examples["a"].label.text, index.weights.terms) == ("leak", {"low:x": 0.5})
        assert caplog.text.count("damaged or from a newer Mahalo") == 3
        reopen().unlabel("a")
        assert {name for (name,) in db.execute("SELECT name FROM entries")} == {"weights", *unknown}


def test_a_damaged_file_is_named_and_left_alone(reopen, tmp_path):
    (tmp_path / FILE).write_text(text := "not a database" * 20)
    with pytest.raises(UserError, match="cannot use the labels in"):
        reopen()
    assert (tmp_path / FILE).read_text() == text
