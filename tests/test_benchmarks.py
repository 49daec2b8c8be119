"""The benchmarks' arithmetic, on streams whose answers are known."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from benchmarks import detection, false_incidents
from benchmarks.detection import Span, Tally

ROWS = 3000


def write_stream(path, faults, labels, *, timed=True):
    """A fault lifts `b` by 15 deviations for 30 rows, and a label marks 30 rows."""
    values = np.random.default_rng(0).normal(size=(ROWS, 3))
    label = np.zeros(ROWS, int)
    for start in faults:
        values[start : start + 30, 1] += 15
    for start in labels:
        label[start : start + 30] = 1
    table = pl.DataFrame(values, ["a", "b", "c"]).with_columns(
        label=label, warmup=np.arange(ROWS) < 500, causes=pl.Series(np.where(label, "b", ""))
    )
    if timed:
        start = datetime(2026, 3, 2, tzinfo=UTC)
        table = table.with_columns(timestamp=pl.Series([start + timedelta(minutes=row) for row in range(ROWS)]))
    path.parent.mkdir(exist_ok=True)
    table.write_parquet(path)


def test_the_table_pools_each_family(tmp_path, capsys):
    write_stream(tmp_path / "mixed/caught.parquet", [1000], [1000])
    write_stream(tmp_path / "mixed/missed.parquet", [], [1000, 2000])
    write_stream(tmp_path / "mixed/false.parquet", [2000], [])
    write_stream(tmp_path / "untimed/plain.parquet", [1000], [1000], timed=False)
    detection.main([str(tmp_path)])
    names, _, *rows = (line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines())
    mixed, untimed, mean = (dict(zip(names, row, strict=True)) for row in rows)
    assert (mixed["caught"], mixed["repeats"]) == ("0.333", "1.000")
    assert float(mixed["precision"]) == pytest.approx(1 / 2, abs=0.01)
    assert float(mixed["incident F1"]) == pytest.approx(2 / 5, abs=0.01)
    assert (untimed["incident F1"], untimed["cause hits"]) == ("-", "1.000")
    assert float(untimed["AP"]) > 0.95
    assert mean["incident F1"] == mixed["incident F1"]


@pytest.mark.parametrize(
    ("incident", "caught"),
    [(Span(140, 201), 1), (Span(139, 201), 0), (Span(140, 200), 0), (Span(219, 230), 1), (Span(220, 230), 0)],
)
def test_an_incident_must_open_near_its_event_and_reach_it(incident, caught):
    rows = np.arange(400)
    tally = detection.tally((rows >= 200) & (rows < 210), rows >= 0, [incident])
    assert (tally.caught_events, tally.false_incidents) == (caught, 1 - caught)


def test_staying_open_costs_precision():
    rows = np.arange(400)
    tally = detection.tally((rows >= 200) & (rows < 210), rows >= 100, [Span(50, 110), Span(200, 400)])
    assert tally == Tally(1, 1, 1, 0, normal_rows=280, normal_rows_in_incident=190)
    assert tally.precision == pytest.approx(90 / 280)


def test_a_folder_without_streams_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        detection.main([str(tmp_path)])
    assert "no stream matches" in capsys.readouterr().err


def test_a_false_incident_counts_once_at_its_highest_severity():
    values = np.random.default_rng(0).normal(size=(3000, 10))
    values[1200, 0] += 20
    values[2000:2300, 1] += 40
    _, warnings, criticals = false_incidents.rates(iter([false_incidents.run(values)]), first_row=1000)
    assert (warnings, criticals) == (500, 500)
