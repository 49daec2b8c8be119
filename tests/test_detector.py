import numpy as np
import pandas as pd
import polars as pl
import pytest

import mahalo
from mahalo import Config, Detector
from mahalo.errors import UserError
from tests import agents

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


def test_a_long_frame_in_any_order_scores_as_its_vectors_do():
    rows = [row for scrape in agents.scrapes(300, faults=[(1, 280, 285)]) for row in agents.flat(scrape)]
    long = pl.DataFrame(rows, infer_schema_length=None).sample(fraction=1, shuffle=True, seed=0)
    settings = {"key": "box", "time": "when", "metric": "what", "tags": ["part"], "values": ["reading"]}
    settings |= {"interval": "10s", "counters": ["*_total"]}
    vectors = mahalo.assemble(long, **settings)
    assert vectors["net_received_total{part=eth0}"].mean() == pytest.approx(10_000, rel=0.01)
    result = mahalo.Detector(**settings).process(long.to_pandas())
    np.testing.assert_allclose(result.distance, mahalo.Detector(key="key", time="time").process(vectors).distance)
    assert result.explain(3 * 280 + 1)[0].feature == "mem_used"
