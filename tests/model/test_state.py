"""The table of a model's fields, and what is stored of them."""

import copy

import msgspec
import numpy as np
import pytest

from mahalo import Detector
from mahalo.model import blocks, state
from mahalo.model.blocks import ModelState
from mahalo.model.fields import Field, Layout


@pytest.fixture(scope="module")
def models():
    """A key with two modes and a season, so that no array is empty."""
    rng, detector = np.random.default_rng(0), Detector(season="1d", adopt_after=100)
    X = rng.normal(size=(2000, 3)) + 15 * (np.arange(2000)[:, None] > 1000)
    detector.process(X, times=1.7e9 + 300 * np.arange(2000))
    assert len(detector.baseline().modes) > 1
    return detector.models


@pytest.fixture
def stored(models):
    return models.export("")[""]


def use_table(monkeypatch, table):
    usual = state.layout
    monkeypatch.setattr(state, "layout", lambda *arguments: Layout(table, usual(*arguments).sizes))


def test_compiled_code_has_a_view_of_each_array():
    assert set(state.Model._fields) == set(state.TABLE)


def test_each_float_of_a_block_belongs_to_one_field(models):
    layout = models.of("")[""].layout
    cells = np.concatenate([field.ravel() for field in layout.fields(np.arange(layout.length)).values()])
    assert sorted(cells) == list(range(layout.length))


def test_each_field_is_stored_under_its_own_name(models, stored):
    block, fields = models.of("")[""], stored.fields()
    np.testing.assert_equal(fields | {"features.id": block.features[state.ID]}, block.layout.fields(block.memory))
    assert fields["head.records"] == 2000
    np.testing.assert_equal(fields["moments.mean"], block.model.moments[:, :, state.MEAN])
    np.testing.assert_equal(fields["modes.learned"], block.model.modes["learned"])


@pytest.mark.parametrize("seed", range(3))
def test_reordering_the_table_changes_nothing_that_is_stored(models, stored, monkeypatch, seed):
    def shuffled(items):
        return tuple(items[number] for number in np.random.default_rng(seed).permutation(len(items)))

    table = {name: array._replace(fields=shuffled(array.fields)) for name, array in shuffled([*state.TABLE.items()])}
    use_table(monkeypatch, table)
    monkeypatch.setattr(blocks, "ID", table["features"].slot("id"))
    block = blocks.restore(models.rules, stored)
    assert block.memory.tobytes() != models.of("")[""].memory.tobytes()
    np.testing.assert_equal({name: block.layout.fields(block.memory)[name] for name in stored.shapes}, stored.fields())
    assert msgspec.msgpack.encode(blocks.export(block)) == msgspec.msgpack.encode(stored)


def test_a_field_that_the_stored_state_lacks_takes_its_initial_value(models, stored, monkeypatch):
    profiles = state.TABLE["profiles"]
    use_table(monkeypatch, state.TABLE | {"profiles": profiles._replace(fields=(Field("new", 7), *profiles.fields))})
    fields = blocks.export(blocks.restore(models.rules, stored)).fields()
    np.testing.assert_array_equal(
        fields.pop("profiles.new"), np.full(stored.shapes["profiles.centre"], 7.0), strict=True
    )
    np.testing.assert_equal(fields, stored.fields())


def test_stored_fields_and_features_may_come_in_any_order(models, stored):
    places, fields = models.of("")[""].layout.places, {}
    for name, values in reversed(stored.fields().items()):
        fields[name] = np.flip(values, [at for at, axis in enumerate(places[name].axes) if axis == "features"])
    assert blocks.export(blocks.restore(models.rules, ModelState.of(stored.features[::-1], fields))) == stored


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("head.mode", state.MAX_MODES, "out of range"),
        ("head.visit_knot", 96, "out of range"),
        ("head.records", 0.5, "out of range"),
        ("head.sampled", np.nan, "out of range"),
        ("head.provisional", -1, "out of range"),
        ("head.age", [1, 2], "'head.age' is unknown or has the wrong shape"),
        ("head.stranger", 0, "'head.stranger' is unknown"),
    ],
)
def test_a_field_that_does_not_fit_is_refused_and_the_key_is_left_alone(models, stored, name, value, message):
    models = copy.deepcopy(models)
    with pytest.raises(ValueError, match=message):
        models.restore("", {"": ModelState.of(stored.features, stored.fields() | {name: value})})
    assert models.export("") == {"": stored}
