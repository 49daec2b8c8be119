from types import SimpleNamespace

import pytest

from mahalo.config import Config
from mahalo.service import agreement
from mahalo.service.agreement import Agreement


@pytest.mark.parametrize(
    ("theirs", "minutes", "conflicts"),
    [
        ({"input": {"ignore": ["b"]}}, range(17), range(15, 20)),
        ({"input": {"ignore": ["b"]}}, [*range(10), *range(14, 25)], []),
        ({"input": {"ignore": ["a"]}, "http": {"port": 1}}, range(30), []),
    ],
    ids=["two detectors", "two rollouts", "the same results"],
)
def test_only_a_lasting_difference_is_a_conflict(theirs, minutes, conflicts, monkeypatch):
    ours, other = Agreement(Config(input={"ignore": ["a"]})), Agreement(Config.model_validate(theirs))
    found = {}
    for minute in range(30):
        monkeypatch.setattr(agreement, "time", SimpleNamespace(monotonic=lambda minute=minute: 1000 + 60 * minute))
        if minute in minutes:
            ours.hear(other.greeting)
        if conflict := ours.conflict():
            found[minute] = conflict
    assert found == dict.fromkeys(conflicts, "another member of the group differs in input.ignore")
