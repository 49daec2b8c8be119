from itertools import groupby

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, precision_score, recall_score

from mahalo import Config
from mahalo.offline.replay import Replay
from mahalo.offline.truth import Truth
from tests.offline.histories import START, chunks, fleet


def judged(table, size, cut=np.inf):
    replay, truth, results = Replay(Config()), Truth(cut), []
    for chunk in chunks(table, size):
        outcome, sent = replay.process(chunk)
        truth.add(chunk, outcome, sent)
        results.append(pl.DataFrame({"score": outcome.result.score, "alarm": outcome.result.alarm}))
    return truth, table.hstack(pl.concat(results)).drop_nans("score")


@pytest.mark.parametrize("size", [2, 7, 1000])
def test_events_and_record_figures_match_plain_counting(size):
    table = fleet(500, faults=[(0, 400, 420)])
    noise = np.random.default_rng(1).random(len(table)) < 0.3
    truth, scored = judged(table.with_columns(label=(pl.col("label") > 0) | noise), size)
    card = truth.scorecard()
    assert card.events == sum(label for host in scored.partition_by("host") for label, _ in groupby(host["label"]))
    assert card.record_precision == precision_score(scored["label"], scored["alarm"])
    assert card.record_recall == recall_score(scored["label"], scored["alarm"])
    assert card.average_precision == pytest.approx(average_precision_score(scored["label"], scored["score"]), abs=0.01)


def test_incidents_are_matched_to_events_of_their_own_key():
    table, step = fleet(faults=[(0, 600, 640), (1, 1200, 1240)]), pl.int_range(pl.len()) // 3
    early_label = (pl.col("host") == "h0") & step.is_between(590, 640)
    wrong_key = (pl.col("host") == "h2") & step.is_between(1200, 1240)
    truth, _ = judged(table.with_columns(label=early_label | wrong_key), 500, cut=START + 60 * 1000)
    assert truth.scorecard()[:4] == (1, 1, 1, 1)
    assert 600 <= truth.scorecard().delay <= 780
    assert truth.scorecard(later=True)[:4] == (1, 0, 1, 0)
