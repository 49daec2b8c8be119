"""What every release owes to state that release 0.1.0 stored. These tests outlast any change of the detector."""

import numpy as np
import polars as pl
import pytest

from mahalo.state.labels import LabelFolder
from tests.fixtures.frozen import AUTO, CLASSIC, FOLDERS, Copy


@pytest.fixture(scope="module", params=AUTO + CLASSIC)
def results(request, tmp_path_factory):
    """Today's results, with the release's status as `was`, and with each record's `truth`."""
    copy = Copy(request.param, tmp_path_factory.mktemp("frozen"))
    return copy.score().with_columns(copy.results["truth"], was=copy.results["status"])


def test_no_key_warms_up_again(results):
    """A key that was ready is scored from its first record, and one that was warming is ready no later."""
    assert results.filter(was="ok")["status"].unique().to_list() == ["ok"]
    assert "rejected" not in results["status"]


def test_normal_records_stay_quiet(results):
    normal = results.filter(truth="normal", status="ok")
    assert normal["alarm"].mean() <= 0.01
    assert normal.group_by("key").agg(pl.col("alarm").sum())["alarm"].max() <= 4


def test_a_plain_fault_alarms(results):
    assert results.filter(truth="fault")["alarm"].unique().to_list() == [True]


@pytest.mark.parametrize("name", CLASSIC)
def test_classic_distances_are_unchanged(name, tmp_path):
    copy = Copy(name, tmp_path)
    scored = copy.results["status"] == "ok"
    np.testing.assert_allclose(copy.score()["distance"].filter(scored), copy.results["distance"].drop_nulls(), 1e-9)


@pytest.mark.parametrize("name", FOLDERS)
def test_what_each_key_has_learned_is_kept(name, tmp_path):
    copy = Copy(name, tmp_path)
    for _ in ("as the release stored it", "as it is stored today"):
        with copy.pipeline() as pipeline:
            baselines = {key: pipeline.models.baseline(key) for key in pipeline.models}
        assert baselines.keys() == copy.expected["keys"].keys()
        for key, was in copy.expected["keys"].items():
            now = baselines[key]
            assert (list(now.features), now.records, now.frozen) == (was["features"], was["records"], was["frozen"])
            np.testing.assert_allclose([mode.mean for mode in now.modes], was["means"], rtol=0.01)


@pytest.mark.parametrize("name", [name for name in FOLDERS if name != "labels"])
def test_an_open_incident_stays_open_until_it_recovers_under_its_own_id(name, tmp_path):
    copy = Copy(name, tmp_path)
    [was] = copy.expected["open"]
    with copy.pipeline() as pipeline:
        [now] = pipeline.tracker.open()
    for field in ("id", "key", "revision", "severity", "offset", "started", "latest", "alarms"):
        assert getattr(now, field) == was[field]
    assert [cause.feature for cause in now.causes] == [cause["feature"] for cause in was["causes"]]

    story = [incident for incident in copy.incidents() if incident.key == was["key"]]
    end = next(number for number, incident in enumerate(story) if incident.resolution)
    assert {incident.id for incident in story[: end + 1]} == {was["id"]}
    assert story[end].resolution == "recovered"
    assert story[end].alarms >= was["alarms"] + 4  # The fault goes on for four more records.


def test_no_label_or_weight_is_lost(tmp_path):
    copy = Copy("labels", tmp_path)
    index = LabelFolder(copy.state, copy.config).library.index
    labels = {id: {"text": label.text, "normal": label.normal} for id, (_, label) in index.examples.items()}
    assert labels == copy.expected["labels"]
    assert index.weights.terms == copy.expected["weights"]


def test_labels_still_name_new_incidents(tmp_path):
    opened = [incident for incident in Copy("labels", tmp_path).incidents() if incident.event == "opened"]
    assert [incident.similar[0].label for incident in opened] == ["disk degraded", "runaway job", "nightly backup"]
    assert [incident.severity == "info" for incident in opened] == [False, False, True]


def test_an_incident_from_before_the_upgrade_can_be_labelled(tmp_path):
    copy = Copy("labels", tmp_path)
    copy.command("label", copy.expected["unlabelled"], "failing disk")
    assert f"{copy.expected['unlabelled']}  'failing disk'" in copy.command("label", "--list")
