import re
from contextlib import chdir

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from mahalo import Config
from mahalo.cli import main
from mahalo.state.labels import LabelFolder
from tests.metric.plant import DISK, HEALTHY, NET, table


@pytest.fixture
def mahalo(tmp_path):
    def call(*arguments, code=0):
        done = CliRunner().invoke(main, [*arguments, "--state", "state"], catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done.output

    with chdir(tmp_path):
        yield call


@pytest.fixture
def index(tmp_path):
    return lambda: LabelFolder(tmp_path / "state", Config()).library.index


def imported(mahalo, records, *options, code=0):
    records.write_csv("history.csv")
    return mahalo("label", "--from", "history.csv", "--column", "fault", "--key", "host", *options, code=code)


def test_a_labelled_incident_is_recognised_until_its_label_is_removed(mahalo, caplog):
    def score(key):
        table([("", DISK)], key, seed=ord(key)).write_csv("in.csv")
        caplog.clear()
        mahalo("score", "in.csv", "-o", "out.csv", "--key", "host")
        return caplog.text

    (id,) = re.findall(r"incident (\w{16})", score("a"))
    assert "high:disk" in mahalo("label", id, " disk \n degraded")
    assert 'looks like "disk degraded"' in score("b")
    mahalo("label", id, "👩\u200d🔧 at work", "--normal")
    assert re.fullmatch(rf"{id} .*normal.*\n", mahalo("label", "--list"))
    mahalo("label", id, "--remove")
    assert "looks like" not in score("c")
    assert "printable" in mahalo("label", id, "\x1b[2J", code=2)
    assert "1 to 200" in mahalo("label", id, "x" * 201, code=2)
    assert "no recent incident" in mahalo("label", "0123", "text", code=2)
    assert "no label for" in mahalo("label", id, "--remove", code=2)


def test_history_of_interleaved_keys_is_imported_once_whatever_the_batches(mahalo, index, monkeypatch):
    hosts = [table([("disk", DISK), ("7", NET), ("harmless", {})], key, ord(key)).with_row_index() for key in "ab"]
    records = pl.concat(hosts).sort("index", "host").drop("index").with_columns(pl.col("fault").replace("", "Normal"))
    assert "saw nothing" in imported(mahalo, records)
    first = index().examples
    found = sorted((case.key, label.text, case.alarms) for case, label in first.values())
    assert found == [("a", "disk", 30), ("a", "fault 7", 30), ("b", "disk", 30), ("b", "fault 7", 30)]
    monkeypatch.setattr("mahalo.records.files._BATCH_CELLS", 200)
    records.write_parquet("history.parquet")
    mahalo("label", "--from", "history.parquet", "--column", "fault", "--key", "host")
    assert {id: case.signature for id, (case, _) in index().examples.items()} == {
        id: case.signature for id, (case, _) in first.items()
    }


def test_history_without_healthy_records_needs_a_baseline(mahalo, index):
    records = table([("disk", DISK), ("net", NET)])
    faults = records.filter(pl.col("fault") != "")
    assert "pass --baseline" in imported(mahalo, faults, code=2)
    records.head(HEALTHY).write_csv("healthy.csv")
    imported(mahalo, faults, "--baseline", "healthy.csv", "--normal")
    assert {(label.text, label.normal) for _, label in index().examples.values()} == {("disk", True), ("net", True)}


def test_a_metric_is_adopted_when_it_tells_lookalikes_apart(mahalo, index):
    loads = np.random.default_rng(0).uniform(20, 90, 12)
    labelled = [
        (name, {name.lower(): 8, "load": load})
        for name, load in zip(["disk", "net", "Disk", "NET"] * 3, loads, strict=True)
    ]
    imported(mahalo, table(labelled))
    assert "Adopted" in mahalo("learn")
    weights = index().weights.terms
    assert weights["high:load"] < weights["high:disk"] / 2
    mahalo("learn", "--reset")
    assert not index().weights.terms


@pytest.mark.parametrize("faults", [[DISK, NET], [DISK, DISK]], ids=["nothing to gain", "nothing to learn"])
def test_a_metric_that_is_no_better_is_not_adopted(mahalo, index, faults):
    imported(mahalo, table(list(zip("ab", faults, strict=True)) * 5))
    assert "nothing was changed" in mahalo("learn")
    assert not index().weights.terms


def test_learning_needs_enough_labels(mahalo):
    assert "there is no folder" in mahalo("learn", code=2)
    imported(mahalo, table([("disk", DISK), ("net", NET)]))
    assert "two labels with three incidents each" in mahalo("learn", code=2)


@pytest.mark.parametrize("arguments", ["", "id", "id text --remove", "id text --list", "--list --remove"])
def test_wrong_calls(mahalo, arguments):
    assert "give INCIDENT" in mahalo("label", *arguments.split(), code=2)
