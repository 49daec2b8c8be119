import copy
import pickle

import numpy as np
import pytest
from river import anomaly, checks, datasets, preprocessing

from mahalo import Detector
from mahalo.river import MahalanobisDetector
from tests.model.streams import autoregressive


def records(n=1000, phi=0.0):
    """With a fault in every hundredth record after warm-up."""
    X, faulty = autoregressive(np.random.default_rng(0), n, 6, phi), (np.arange(n) % 100 == 99) & (np.arange(n) > 400)
    X[faulty, 2] += 15
    return [dict(zip("abcdef", row, strict=True)) for row in X.tolist()], faulty


def scores(model, stream):
    return np.array([(model.score_one(x), model.learn_one(x))[0] for x in stream])


def test_rivers_estimator_checks(monkeypatch):
    stream, faulty = records()
    monkeypatch.setattr(datasets.CreditCard, "__iter__", lambda _: zip(map(dict, stream), faulty.tolist(), strict=True))
    run = []
    for check in checks.yield_checks(MahalanobisDetector()):
        check(MahalanobisDetector())
        run.append(check.__name__)
    assert {"check_roc_auc", "check_emerging_features", "check_disappearing_features"} <= set(run)


@pytest.mark.parametrize("settings", [{}, {"preset": "classic", "window": 200, "refresh_every": 1}])
@pytest.mark.parametrize("phi", [0, 0.9])
def test_it_scores_as_the_detector_does(settings, phi):
    stream, _ = records(phi=phi)
    expected = Detector(**settings).process([list(x.values()) for x in stream])
    stream = [{str(j): value for j, value in enumerate(x.values())} for x in stream]
    np.testing.assert_allclose(scores(MahalanobisDetector(**settings), stream), np.nan_to_num(expected.score), 1e-8)
    distances = scores(MahalanobisDetector(**settings, distance=True), stream)
    np.testing.assert_allclose(distances, np.nan_to_num(expected.distance), 1e-8)


def test_scoring_changes_nothing():
    (stream, _), model = records(phi=0.9), MahalanobisDetector()
    scores(model, stream)
    before = model._detector.models.export("")
    odd = [{"a": 1e9}, {"new": 1.0}, {}, {"a": "text", "b": None, "c": 2}, {"a": np.inf}, stream[0] | {"new": 1.0}]
    first = [model.score_one(x) for x in odd + stream[:300]]
    assert [model.score_one(x) for x in odd + stream[:300]] == first
    assert first[0] > 3
    assert first[5] == first[6] > 0
    assert model._detector.models.export("") == before


def through_shared_buffers(model):
    buffers = []
    return pickle.loads(pickle.dumps(model, 5, buffer_callback=buffers.append), buffers=buffers)


COPIERS = {
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "shared buffers": through_shared_buffers,
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "clone": lambda model: model.clone(include_attributes=True),
}


@pytest.mark.parametrize("way", COPIERS)
def test_a_copy_carries_on_by_itself(way):
    (stream, _), model = records(phi=0.9), MahalanobisDetector()
    scores(model, stream[:600])
    twin = COPIERS[way](model)
    rest = stream[600:800] + [x | {"new": x["a"] * x["b"]} for x in stream[800:]]  # This moves the model's memory.
    expected = scores(model, rest)
    del model
    assert np.array_equal(scores(twin, rest), expected)


@pytest.mark.parametrize("way", [way for way in COPIERS if way != "clone"])
def test_a_copy_of_a_detectors_models_holds_no_address_of_theirs(way):
    detector = Detector()
    detector.process(np.ones((3, 2)), keys=list("abc"))
    twin = COPIERS[way](detector.models)
    for place, block in detector.models.blocks.items():
        assert not np.shares_memory(twin.blocks[place].memory, block.memory)
        assert twin.blocks[place].memory.ctypes.data in twin.locations[place]
        assert block.memory.ctypes.data in detector.models.locations[place]


@pytest.mark.parametrize(
    "wrap",
    [lambda model: anomaly.ThresholdFilter(model, 3), lambda model: anomaly.QuantileFilter(model, 0.995, False)],
)
def test_in_a_pipeline_with_a_filter(wrap):
    (stream, faulty), gate = records(), wrap(MahalanobisDetector())
    pipeline = preprocessing.StandardScaler() | gate
    found = scores(pipeline, stream)
    assert found[faulty].min() > found[~faulty][400:].max()
    assert gate.classify(found[faulty].max() + 1)
    assert not gate.classify(np.median(found))
