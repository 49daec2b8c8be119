import numpy as np
import pytest

from mahalo import admission
from mahalo.config import Config
from mahalo.model.fleet import key_bytes
from mahalo.pipeline import Pipeline
from mahalo.records.batch import Batch, Names, Reject


def batch(keys, rejects=None):
    values = np.random.default_rng(0).normal(size=(len(keys), 2))
    return Batch(
        ("x", "y"), values, Names.of(keys), np.full(len(keys), np.nan), np.arange(len(keys)), None, rejects or {}
    )


@pytest.mark.parametrize("size", [1, 3, 8])
def test_the_first_keys_with_a_usable_record_get_the_places_wherever_batches_end(size):
    records = batch(list("zcbcazbz"), {0: Reject("malformed", "")})
    pipeline, reasons = Pipeline(Config.model_validate({"state": {"max_keys": 2}}), "file"), []
    for start in range(0, 8, size):
        result = pipeline.process(records.take(np.arange(start, min(start + size, 8)))).result
        reasons += [result.rejects[row].reason if row in result.rejects else None for row in range(len(result))]
    assert reasons == ["malformed", None, None, None, "too_many_keys", "too_many_keys", None, "too_many_keys"]
    assert sorted(pipeline.models) == ["b", "c"]


@pytest.mark.parametrize("size", [1, 6])
def test_by_default_fewer_wide_keys_fit_than_narrow_ones(size, monkeypatch):
    monkeypatch.setattr(admission, "DEFAULT_BYTES", 2 * key_bytes(Config(), 40))
    values = np.ones((6, 40))
    values[4, 2:] = np.nan
    records = Batch(tuple(f"x{n}" for n in range(40)), values, Names.of("abcdcd"), np.zeros(6), np.arange(6))
    pipeline = Pipeline(Config(), "file")
    parts = [pipeline.process(records.take(np.arange(start, start + size))) for start in range(0, 6, size)]
    rejected = [status == "rejected" for part in parts for status in part.result.status]
    assert rejected == [False, False, True, True, False, True]


def test_a_reset_frees_a_place():
    pipeline = Pipeline(Config.model_validate({"state": {"max_keys": 1}}), "file")
    pipeline.process(batch(["a"]))
    pipeline.apply("reset", ["a"])
    assert list(pipeline.process(batch(["b", "a"])).result.status) == ["warming", "rejected"]
