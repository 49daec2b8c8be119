import numpy as np
import pytest

from mahalo.config import Config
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


def test_a_reset_frees_a_place():
    pipeline = Pipeline(Config.model_validate({"state": {"max_keys": 1}}), "file")
    pipeline.process(batch(["a"]))
    pipeline.apply("reset", ["a"])
    assert list(pipeline.process(batch(["b", "a"])).result.status) == ["warming", "rejected"]
