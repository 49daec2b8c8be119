"""The service, `backtest`, `score` and `Detector` treat the same records alike, while keys come and go."""

import json
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from mahalo import Config, Detector
from mahalo.cli import main
from mahalo.kafka.messages import decode
from mahalo.offline.history import history
from mahalo.offline.origin import Origin
from mahalo.offline.replay import Chunk, Replay
from mahalo.pipeline import Pipeline
from mahalo.records.messages import Decoder
from mahalo.service.journal import Journal

START, STEP, COUNT = 1_700_000_000, 10, 2400
SETTINGS = """
input = { key = "host", time = "ts" }
model = { warmup = 30 }
state = { max_keys = 4, idle_expiry = "20m" }
incident.maintenance = [{ start = 2023-11-14T23:00:00Z, duration = "10m", mute = false, learn = false }]
"""


@pytest.fixture(scope="module")
def records():
    """Each generation of three hosts ends in a fault. The first comes back later, and one-off keys crowd in."""
    rng, rows = np.random.default_rng(0), np.arange(COUNT)
    hosts = [f"once-{row}" if rng.random() < 0.02 else f"web-{row // 600 % 3}-{row % 3}" for row in rows]
    x, y = rng.normal(size=(2, COUNT))
    return pl.DataFrame({"host": hosts, "ts": START + STEP * rows, "x": x + 50 * (rows % 600 >= 570), "y": y})


@pytest.fixture
def config(tmp_path):
    (tmp_path / "mahalo.toml").write_text(SETTINGS)
    return Config.load(tmp_path / "mahalo.toml")


@pytest.fixture
def path(records, tmp_path):
    records.write_csv(tmp_path / "history.csv")
    return tmp_path / "history.csv"


def messages(records):
    return [
        SimpleNamespace(offset=offset, key=None, value=json.dumps(row).encode(), timestamp=1000 * row["ts"])
        for offset, row in enumerate(records.iter_rows(named=True))
    ]


@pytest.fixture
def production(config, records):
    journal, all_messages = Journal(Pipeline(config, "history.csv")), messages(records)
    outcomes = [outcome for at in range(0, COUNT, 7) for outcome in journal.feed(all_messages[at : at + 7])]
    return SimpleNamespace(
        status=np.concatenate([outcome.result.status for outcome in outcomes]),
        score=np.concatenate([outcome.result.score for outcome in outcomes]),
        incidents=[incident for outcome in outcomes for incident in outcome.incidents],
    )


def assert_same(production, status, score):
    assert list(status) == list(production.status)
    np.testing.assert_allclose(score, production.score, rtol=1e-9, atol=1e-9)


def run(*arguments):
    outcome = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output


def test_the_records_meet_every_limit(production):
    assert [set(part) for part in np.split(production.status, 4)][1:] == [{"rejected", "warming", "ok"}] * 3
    assert "expired" in {incident.resolution for incident in production.incidents}


@pytest.mark.parametrize("source", ["topic", "file"])
def test_backtest(source, production, config, records, path):
    [(batch, timestamps)] = decode(Decoder(config.input), messages(records))
    [chunk] = (
        history(config, Origin(path.name, path))
        if source == "file"
        else [Chunk(path.name, batch, True, None, timestamps)]
    )
    outcome, pages = Replay(config).process(chunk)
    assert_same(production, outcome.result.status, outcome.result.score)
    events = [[(each.id, each.revision, each.resolution) for each in it.incidents] for it in (outcome, production)]
    assert events[0] == events[1]
    idle_for = [page.resolved - page.latest.latest for page in pages if page.latest.resolution == "expired"]
    assert 20 * 60 < min(idle_for) <= max(idle_for) < 22 * 60


@pytest.mark.parametrize("rows", [1800, 1803, 1810], ids=["gone", "just back", "warming again"])
def test_the_report_copes_with_keys_that_have_expired(rows, config, records, path, tmp_path):
    records.head(rows).write_csv(path)
    run("backtest", path, "-c", tmp_path / "mahalo.toml", "-o", tmp_path / "report.html")
    assert "web-0-0" in (tmp_path / "report.html").read_text()


def test_score_in_two_halves(production, config, records, path, tmp_path):
    scored = []
    for half in records[:1000], records[1000:]:
        half.write_csv(path)
        run("score", path, "-c", tmp_path / "mahalo.toml", "--state", tmp_path / "state", "-o", tmp_path / "o.parquet")
        scored.append(pl.read_parquet(tmp_path / "o.parquet"))
    assert_same(production, pl.concat(scored)["status"], pl.concat(scored)["score"].to_numpy())


def test_detector(production, config, records):
    asked = np.arange(COUNT) % 2 == 0
    result = Detector(config).process(records, explain=asked)
    assert_same(production, result.status, result.score)
    assert list(result.rejects) == np.flatnonzero(production.status == "rejected").tolist()
    np.testing.assert_array_equal(result.explained, (result.status == "ok") & asked | result.alarm)


def test_detector_takes_the_limits_as_keywords():
    result = Detector(max_keys=2).process(np.ones((4, 2)), keys=list("abca"))
    assert {row: reject.reason for row, reject in result.rejects.items()} == {2: "too_many_keys"}


@pytest.mark.parametrize(("settings", "status"), [({}, "ok"), ({"idle_expiry": "30d"}, "warming")])
def test_a_gap_in_event_time_costs_a_baseline_only_if_a_limit_is_set(settings, status):
    times = START + np.arange(100) + 90 * 86400 * (np.arange(100) == 99)
    result = Detector(warmup=30, **settings).process(np.random.default_rng(0).normal(size=(100, 2)), times=times)
    assert list(result.status[-2:]) == ["ok", status]


def test_keys_that_were_learned_without_a_clock_do_not_expire_when_it_starts():
    detector, values = Detector(warmup=30, idle_expiry="1h"), np.random.default_rng(0).normal(size=(100, 2))
    detector.process(values)
    assert list(detector.process(values[:2], times=[START, START + 9000]).status) == ["ok", "warming"]
