import csv
import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from mahalo import Detector
from mahalo.cli import main

ROWS = 600
COMMAND = [sys.executable, "-m", "mahalo", "score"]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = np.random.default_rng(0).normal(size=(ROWS, 3))
    X[-1, 1], X[300] = 50, np.nan
    table = pl.DataFrame(X, ["a", "=b", "c"]).with_columns(host=pl.lit("=1+1"), ts=1_800_000_000 + pl.int_range(ROWS))
    table.write_csv("in.csv")
    return table


def score(*arguments, code=0, **options):
    result = CliRunner().invoke(
        main, ["score", *arguments, "--key", "host", "--time", "ts"], catch_exceptions=False, **options
    )
    assert result.exit_code == code, result.stderr
    return result.stderr if code else [json.loads(line) for line in result.stdout.splitlines()]


def test_each_row_gets_the_detector_s_result(table):
    found, expected = score("in.csv", "--top", "1"), Detector().process(table.drop("host", "ts"))
    np.testing.assert_allclose(np.array([row["distance"] for row in found], float), expected.distance)
    assert found[0] == {
        **{"key": "=1+1", "time": "2027-01-15T08:00:00+00:00", "status": "warming", "alarm": False},
        **dict.fromkeys(["reason", "detail", "distance", "score", "top_features", "incident", "severity"]),
    }
    assert (found[300]["status"], found[300]["reason"]) == ("rejected", "no_features")
    assert (found[-1]["alarm"], found[-1]["top_features"]) == (True, ["=b"])
    assert all(row["alarm"] == bool(row["top_features"]) for row in found)


def test_explain_all():
    found = score("in.csv", "--explain", "all")
    assert {len(row["top_features"]) for row in found if row["status"] == "ok"} == {3}


def test_every_format_in_and_out_gives_the_same(table, tmp_path):
    expected = [row["score"] for row in score("in.csv")]
    table.write_parquet("in.parquet")
    for name, reader in {"o.csv": pl.read_csv, "o.jsonl": pl.read_ndjson, "o.parquet": pl.read_parquet}.items():
        score("in.parquet", "-o", name)
        options = {} if name == "o.parquet" else {"infer_schema_length": None}
        assert reader(name, **options)["score"].to_list() == expected
    for piped in (table.write_ndjson(), (tmp_path / "in.parquet").read_bytes()):
        assert [row["score"] for row in score("-", input=piped)] == expected


def test_no_csv_cell_is_a_formula(tmp_path):
    score("in.csv", "-o", "out.csv", "--top", "1")
    *_, last = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (last["key"], last["top_features"]) == ("'=1+1", '["=b"]')


def test_two_halves_with_state_equal_the_whole(table):
    table[:400].write_csv("first.csv")
    table[400:].write_csv("second.csv")
    halves = score("first.csv", "--state", "state") + score("second.csv", "--state", "state")
    np.testing.assert_allclose(*(pl.Series([row["score"] for row in run]) for run in (halves, score("in.csv"))), 1e-9)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_failure_leaves_the_old_output(tmp_path, name):
    (tmp_path / name).write_text("old")
    assert "no column 'host'" in score("-", "-o", name, input="a\n1\n", code=2)
    assert (tmp_path / name).read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", name}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.csv", "-o", "./in.csv"], "is the input"),
        (["in.csv", "-o", "out.xlsx"], ".jsonl, .csv or .parquet"),
        (["in.csv", "-o", "no/out.csv"], "cannot write"),
        (["none.csv"], "No such file"),
    ],
)
def test_wrong_calls(arguments, message):
    assert message in score(*arguments, code=2)


def test_a_live_pipe_gets_each_result_at_once_and_may_hang_up():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "-"], bufsize=0, **pipes) as process:
        for line in (b"a,b\n1,2\n", b"3,4\n"):
            process.stdin.write(line)
            assert json.loads(process.stdout.readline())["status"] == "warming"
        process.stdout.close()
        process.stdin.write(b"5,6\n")
        assert process.wait() == 141
        assert b"Error" not in process.stderr.read()


def test_it_imports_nothing_that_only_other_commands_use():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "-"]
    imported = set(subprocess.run(command, input="a\n1\n", capture_output=True, text=True, check=True).stderr.split())
    others = {"kafka", "requests", "prometheus_client", "river", "plotly", "jinja2", "pandas", "scipy.stats"}
    assert "polars" in imported
    assert not others & imported


@pytest.mark.parametrize("failing", ["mahalo.state.archive.write", "polars.LazyFrame.sink_parquet"])
def test_a_run_that_fails_at_its_end_changes_neither_results_nor_state(failing, tmp_path, monkeypatch):
    def no_space(*_):
        raise OSError("No space left on device")

    def stored():
        return [(tmp_path / name).read_bytes() for name in ("out.parquet", "state/models.mahalo")]

    command = ["score", "in.csv", "--state", "state", "-o", "out.parquet"]
    assert CliRunner().invoke(main, command).exit_code == 0
    before = stored()
    monkeypatch.setattr(failing, no_space)
    assert "No space left" in CliRunner().invoke(main, command).output
    assert stored() == before
