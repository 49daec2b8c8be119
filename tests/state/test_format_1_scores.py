"""The detector is still that of release 0.1.0. This file goes when it changes; test_format_1.py stays."""

import pytest
from polars.testing import assert_frame_equal

from tests.fixtures.frozen import AUTO, CLASSIC, Copy


@pytest.mark.parametrize("name", AUTO + CLASSIC)
def test_every_score_and_incident_equals_the_release_s(name, tmp_path):
    copy = Copy(name, tmp_path / "scores")
    was = copy.results.drop("truth")
    assert_frame_equal(copy.score().select(was.columns), was, rel_tol=1e-9, abs_tol=1e-12)

    incidents = [incident.stored for incident in Copy(name, tmp_path / "incidents").incidents()]
    fields = copy.expected["incidents"][0]
    assert [{field: each[field] for field in fields} for each in incidents] == copy.expected["incidents"]
