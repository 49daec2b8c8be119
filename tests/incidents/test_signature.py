import json
from types import SimpleNamespace

import numpy as np
import pytest

from mahalo.incidents.signature import MAX_TERMS, Sketch, departures
from mahalo.model.result import Evidence


def departed(observed, implied=0.0, spread=1.0):
    observed = np.atleast_2d(np.array(observed, float))
    parts = np.broadcast_arrays(observed, 0.0, spread, implied, spread, 0.0, 0.0, -3.0, 3.0)
    return departures(SimpleNamespace(evidence=Evidence(*parts)), np.arange(len(observed)))


def terms(features, rows):
    sketch = Sketch()
    for row in rows:
        sketch.note(features, row)
    return sketch.signature().terms


def test_terms_are_logs_of_deviations_less_a_quarter_of_the_largest():
    found = terms(("a", "b", "c", "d"), departed([np.e**4, -(np.e**2), 0.5, 2], implied=[np.e**4, -(np.e**2), -20, 2]))
    assert found == pytest.approx({"high:a": 3, "low:b": 1, "above:c": np.log(20.5) - 1}, abs=0.005)


def test_an_oscillation_does_not_cancel_out():
    assert set(terms(("a",), departed([[9], [-9]]))) == {"high:a", "low:a", "above:a", "below:a"}


def test_unjudged_and_boundless_features_give_finite_terms():
    found = terms(("gone", "huge", "flat", "still"), departed([np.nan, 1e300, 1, 0], spread=[1, 1e-300, 0, 0]))
    assert set(found) == {"high:huge", "above:huge", "high:flat", "above:flat"}
    assert max(found.values()) < 6


def test_columns_may_change_and_state_may_be_stored_at_any_row():
    rng, names = np.random.default_rng(0), np.array(list("abcde"))
    rows = rng.normal(0, 9, (20, 5))
    rows[rng.random(rows.shape) < 0.3] = np.nan
    sketch = Sketch()
    for number, row in enumerate(rows):
        columns = rng.permutation(np.flatnonzero(~np.isnan(row)))
        sketch.note(tuple(names[columns].tolist()), departed(row[columns])[0])
        if number % 3 == 0:
            sketch = Sketch(json.loads(json.dumps(sketch.state())))
    assert sketch.signature().terms == terms(tuple("abcde"), departed(rows)) != {}


def test_the_beginning_is_kept_as_a_fault_evolves():
    sketch = Sketch()
    for row in departed([[20, 0]] * 4 + [[0, 20]] * 40):
        sketch = Sketch(sketch.state())
        sketch.note(("a", "b"), row)
    signature = sketch.signature()
    assert len(signature.earlier) == 3
    assert (set(signature.earlier[0]), set(signature.terms)) == ({"high:a", "above:a"}, {"high:b", "above:b"})


def test_a_wide_signature_is_bounded():
    names = tuple(map(str, range(2048)))
    assert len(terms(names, departed(np.full(2048, 9)))) == MAX_TERMS


def test_an_empty_sketch_has_no_terms():
    assert Sketch(Sketch().state()).signature().terms == {}
