import numpy as np
import pytest

from mahalo import Detector
from mahalo.config import Config
from mahalo.memory import charge
from mahalo.pipeline import Pipeline
from mahalo.records.batch import Batch, Names


def records(*rows, modes=None):
    """Each row is a key and the numbers of the features that it has."""
    width = max(max(features) for _, features in rows) + 1
    values = np.full((len(rows), width), np.nan)
    for row, (_, features) in enumerate(rows):
        values[row, list(features)] = 1
    names, keys = tuple(f"x{n}" for n in range(width)), Names.of([key for key, _ in rows])
    return Batch(names, values, keys, np.zeros(len(rows)), np.arange(len(rows)), modes and Names.of(modes))


def limited(max_memory, **state):
    return Pipeline(Config.model_validate({"state": {"max_memory": max_memory, **state}}), "file")


def reasons(pipeline, batch, size=1000, second=None):
    found = []
    for start in range(0, len(batch), size):
        part = batch.take(np.arange(start, min(start + size, len(batch))))
        result = pipeline.process(part, second and np.full(len(part), second)).result
        found += [result.rejects[row].reason if row in result.rejects else None for row in range(len(part))]
    return found


def held(pipeline):
    return sum(block.memory.nbytes for block in pipeline.models.blocks.values())


@pytest.mark.parametrize("size", [1, 7])
def test_a_narrow_key_fits_where_a_wide_one_does_not_whatever_max_keys_allows(size):
    pipeline, wide = limited(2 * charge(Config(), 40) + charge(Config(), 2), max_keys=1000), range(40)
    batch = records(("a", wide), ("e", range(400)), ("b", wide), ("c", wide), ("c", [0, 1]), ("c", wide), ("a", wide))
    full = "too_many_keys"
    assert reasons(pipeline, batch, size) == [None, "too_many_features", None, full, None, full, None]


@pytest.mark.parametrize("size", [1, 1000])
def test_keys_cannot_grow_past_the_limit_by_narrow_records(size):
    pipeline = limited(2_000_000)
    batch = records(*((key, range(start, start + 10)) for start in range(0, 300, 10) for key in "abcdef"))
    assert "too_many_keys" in reasons(pipeline, batch, size)
    assert 500_000 < held(pipeline) <= 2_000_000


def test_each_named_mode_is_charged():
    batch = records(*[("a", [0, 1])] * 4, modes=list("pqrp"))
    assert reasons(limited(2 * charge(Config(), 2)), batch) == [None, None, "too_many_features", None]


def test_features_that_take_turns_over_weeks_do_not_add_up():
    pipeline = limited(charge(Config(), 10))
    for week in range(1, 4):
        assert reasons(pipeline, records(("a", range(10 * week, 10 * week + 10))), second=week * 604_800.0) == [None]


def test_keys_from_before_there_were_charges_are_kept_and_count():
    old, new = limited("1GB"), limited(charge(Config(), 2))
    old.process(records(("a", [0, 1]), ("b", [0, 1])))
    base = old.export_base(0)
    base.charges = None
    new.restore_base(base)
    for key in "ab":
        new.restore(old.export(key))
    assert reasons(new, records(("a", [0, 1]), ("b", [0]), ("c", [0]))) == [None, None, "too_many_keys"]


def test_partitions_share_the_limit():
    config = Detector(max_memory="3MB").config
    assert config.for_partition(3).state.max_memory == 1_000_000
