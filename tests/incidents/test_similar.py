import numpy as np
import pytest

from mahalo import Config
from mahalo.config.labels import LabelSettings
from mahalo.incidents.signature import Signature
from mahalo.incidents.similar import Case, Example, Label, LabelIndex, Library
from mahalo.pipeline import Pipeline
from tests.metric.plant import BACKUP, DISK, FEATURES, NET, batch, host


def run(faults, library=None, key="new", seed=1, length=30, step=10_000):
    rows, pipeline = host(faults, seed, length)[0], Pipeline(Config(), "file", library=library)
    outcomes = [pipeline.process(batch(rows[at : at + step], key, at)) for at in range(0, len(rows), step)]
    return [incident for outcome in outcomes for incident in outcome.incidents], outcomes


@pytest.fixture(scope="module")
def index():
    resolved = [i for i in run([DISK, NET, BACKUP], key="old", seed=0)[0] if i.event == "resolved"]
    labels = Label(text="disk"), Label(text="net"), Label(text="backup", normal=True)
    return LabelIndex(map(Example._make, zip(map(Case.of, resolved), labels, strict=True)))


def silencing(index):
    return Library(LabelSettings(normal="silence"), index)


def test_a_fault_on_another_host_in_other_units_is_named_as_it_opens(index):
    bigger = {name: 2 * size for name, size in DISK.items()}
    opened = [i for i in run([NET, bigger], Library(index=index))[0] if i.event == "opened"]
    assert [[(match.label, match.key) for match in i.similar] for i in opened] == [[("net", "old")], [("disk", "old")]]
    assert all(incident.severity != "info" for incident in opened)


@pytest.mark.parametrize("fault", [{"mem": 15}, {"disk": -15, "queue": -8}, {"queue": 15, "mem": 15, "load": 15}])
def test_nothing_is_said_of_an_unknown_fault(index, fault):
    incidents = run([fault], Library(index=index))[0]
    assert incidents
    assert not any(incident.similar for incident in incidents)


def test_an_incident_is_compared_with_how_a_labelled_one_began(index):
    disk, net = (case for case, label in index.examples.values() if not label.normal)
    evolved = net.model_copy(update={"signature": Signature(terms=net.signature.terms, earlier=disk.stages[:1])})
    opened = run([DISK], Library(index=LabelIndex([Example(evolved, Label(text="disk, then net"))])))[0][0]
    assert [match.label for match in opened.similar] == ["disk, then net"]


@pytest.mark.parametrize(("normal", "said"), [(False, ["drift (reversed)"]), (True, [])])
def test_a_broad_fault_is_recognised_when_reversed(normal, said):
    drift = dict(zip(FEATURES, [15, -15, 15, 15, -15, 15], strict=True))
    known = Example(Case.of(run([drift], key="old", seed=0)[0][-1]), Label(text="drift", normal=normal))
    opened = run([{name: -size for name, size in drift.items()}], silencing(LabelIndex([known])))[0][0]
    assert ([match.label for match in opened.similar], opened.muted) == (said, False)


def test_an_incident_does_not_look_like_itself(index):
    assert not any(i.similar for i in run([DISK, NET, BACKUP], Library(index=index), key="old", seed=0)[0])


def test_a_normal_match_is_lowered_and_silenced_only_on_request(index):
    assert {(i.severity, i.muted) for i in run([BACKUP], Library(index=index))[0]} == {("info", False)}
    assert {(i.severity, i.muted) for i in run([BACKUP], silencing(index))[0]} == {("info", True)}


def test_a_much_bigger_one_is_not_normal(index):
    opened = run([{"cpu": 60, "net": 60}], silencing(index))[0][0]
    assert opened.similar[0].label == "backup"
    assert opened.severity != "info"
    assert not opened.muted


def test_a_silenced_one_that_goes_on_too_long_is_sent(index):
    incidents = run([BACKUP], silencing(index), length=150)[0]
    assert incidents[0].muted
    labelled = next(case.alarms for case, label in index.examples.values() if label.normal)
    first_check_past_twice = next(count for count in (32, 64, 128) if count > 2 * labelled)
    assert next(i.alarms for i in incidents if not i.muted and i.severity != "info") == first_check_past_twice


def test_a_close_fault_outweighs_a_normal(index):
    backup = next(case for case, label in index.examples.values() if label.normal)
    both = LabelIndex([*index.examples.values(), Example(backup.model_copy(update={"id": "z"}), Label(text="theft"))])
    assert not any(i.muted or i.severity == "info" for i in run([BACKUP], silencing(both))[0])


def test_labels_change_no_result_and_batches_change_no_match(index):
    faults = [BACKUP, DISK]
    (_, (plain,)), (whole, (labelled,)) = run(faults), run(faults, silencing(index))
    for name in ("distance", "score", "alarm"):
        assert np.array_equal(getattr(plain.result, name), getattr(labelled.result, name), equal_nan=True)
    pieces = run(faults, silencing(index), step=7)[0]
    assert [(i.signature, i.similar, i.muted) for i in pieces] == [(i.signature, i.similar, i.muted) for i in whole]
