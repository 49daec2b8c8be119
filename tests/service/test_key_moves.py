import numpy as np
import pytest

from mahalo.config import Config
from mahalo.kafka.control import Arrivals
from mahalo.pipeline import Pipeline
from mahalo.records.batch import Batch, Names
from mahalo.service import key_moves
from mahalo.service.key_moves import KeyMoveDetector


def see(pipeline, keys, time):
    count = len(keys)
    pipeline.process(Batch(("x",), np.ones((count, 1)), Names.of(keys), np.full(count, float(time)), np.arange(count)))


def test_a_key_is_announced_once_and_only_after_its_second_record():
    pipeline = Pipeline(Config(), "t[0]", [here := KeyMoveDetector(0)])
    for time, keys, announced in (1, "aba", [{"a": (1, 1)}]), (2, "ac", []), (3, "b", [{"b": (1, 3)}]):
        see(pipeline, keys, time)
        assert [note.spans for note in here.announcements(pipeline.admission)] == announced


@pytest.mark.parametrize("repartitioned", [False, True])
def test_a_key_that_comes_back_is_reported_unless_partitions_were_added(repartitioned, monkeypatch, caplog):
    pipeline = Pipeline(Config(), "t[0]", [here := KeyMoveDetector(0)])
    see(pipeline, "a", 1)
    assert here.moved(Arrivals(1, 0, {"a": (2, 3)}), pipeline.admission.last_seen) == ["a"]
    see(pipeline, "a", 4)
    if repartitioned:
        here.repartitioned()
    monkeypatch.setattr(key_moves, "REPARTITION_NOTICE", -1)
    see(pipeline, "a", 5)
    assert ("does not follow the partitioning" in caplog.text) != repartitioned
