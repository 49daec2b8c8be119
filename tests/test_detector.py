import numpy as np
import pandas as pd
import polars as pl
import pytest

from mahalo import Config, Detector
from mahalo.errors import UserError

X = np.random.default_rng(0).normal(size=(600, 12)) * np.arange(1, 13)
NAMES = [str(column) for column in range(12)]


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, np.ndarray.tolist, lambda X: pd.DataFrame(X), lambda X: pl.DataFrame(X, schema=NAMES)],
)
def test_frames_and_arrays_agree(convert):
    np.testing.assert_array_equal(Detector().process(convert(X)).score, Detector().process(X).score)


def test_keywords_go_to_their_sections_over_a_config():
    config = Detector(Config(name="x", model={"window": 50}), preset="classic", threshold=4, ignore=["id"]).config
    assert (config.name, config.model.window, config.model.preset) == ("x", 50, "classic")
    assert (config.alarm.threshold, config.input.ignore) == (4, ["id"])


def test_mistakes_are_named():
    with pytest.raises(UserError, match="did you mean half_life"):
        Detector(halflife=5)
    with pytest.raises(UserError, match="explain must be"):
        Detector().process(X, explain="everything")
    with pytest.raises(UserError, match="no record of key"):
        Detector().baseline("web-1")


def test_no_rows_give_an_empty_result():
    assert len(Detector().process(X[:0])) == len(Detector().process(np.empty((0, 0)), keys=[])) == 0


def test_the_exported_metric_gives_the_next_records_distance():
    detector = Detector(preset="classic", refresh_every=1)
    detector.process(X[:-1], keys=[7] * 599)
    assert detector.metric(7).distance(X[-1:]) == pytest.approx(detector.process(X[-1:], keys=[7]).distance, 1e-9)
