import json
import tomllib

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from mahalo.cli import main
from mahalo.config import Config


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fleet(daily=1.0, days=4):
    """Four hosts, with 96 records a day."""
    rng, n = np.random.default_rng(0), 4 * days * 96
    step, host = np.divmod(np.arange(n), 4)
    return pl.DataFrame(
        {
            "n": np.arange(n),
            "region": np.array(["eu", "us"])[host % 2],
            "box": np.array(list("abcd"))[host],
            "ts": 1_700_000_000_000 + 900_000 * step,
            "created_at": 1_700_000_000 + 900 * step,
            "requestId": rng.integers(10**9, size=n),
            "trace": [f"{x:06x}" for x in rng.integers(16**6, size=n)],
            "cpu.user": daily * np.sin(step * np.pi / 48) + rng.normal(0, 0.5, n) + host,
            "disk.used": step + rng.normal(0, 3, n),
            "rx_bytes": (step * 1000 + rng.integers(900, size=n) + 50_000 * host) % 300_000,
            "response_time": rng.gamma(2, size=n),
            "errors": np.zeros(n),
            "is_anomaly": rng.random(n) < 0.01,
        }
    )


def init(*arguments, code=0, **options):
    result = CliRunner().invoke(main, ["init", *arguments], catch_exceptions=False, **options)
    assert result.exit_code == code, result.stderr
    return result.stderr if code else (Config.model_validate(tomllib.loads(result.stdout)), result.stdout)


def assert_understands_the_fleet(config):
    assert (config.input.time, config.input.counters, config.model.season) == ("ts", ["rx_bytes"], "1d")
    assert config.input.features == ["cpu.*", "disk.*", "rx_bytes", "response_time", "errors"]
    assert {"created_at", "requestId", "trace", "is_anomaly"} <= set(config.input.ignore)


@pytest.mark.parametrize("writer", ["csv", "ndjson", "parquet"])
def test_a_fleet_in_a_file(writer):
    getattr(fleet(), f"write_{writer}")("data")
    config, text = init("data")
    assert_understands_the_fleet(config)
    assert config.input.key == "box"
    for reason in ('"n" numbers the rows', '"is_anomaly" looks like a label', '"requestId" looks like an id'):
        assert reason in text


@pytest.mark.parametrize("keyed", [True, False])
def test_a_fleet_in_a_topic(kafka, keyed):
    topic, records = kafka.topic(), fleet().drop("n").to_dicts()
    kafka.produce(
        topic, [{"key": r["box"].encode() if keyed else None, "value": json.dumps(r).encode()} for r in records]
    )
    config, _ = init("--brokers", kafka.address, "--topic", topic)
    assert_understands_the_fleet(config)
    assert (config.kafka.brokers, config.kafka.topic, config.input.key) == (
        [kafka.address],
        topic,
        None if keyed else "box",
    )


def test_a_trend_is_no_season():
    assert init("-", input=fleet(daily=0).write_csv())[0].model.season is None


def test_one_stream_gets_no_key_and_embeddings_are_a_vector():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"lang": rng.choice(["en", "de"], 200), "id": range(200), "e": rng.normal(size=(200, 16))})
    settings = init("-", input=table.write_ndjson())[0].input
    assert (settings.key, settings.time, settings.vector) == (None, None, "e")


def test_flags_are_kept_and_names_stay_text():
    name = 'x"\n[http]\nport = 1 \x7f😀'
    config, _ = init("-", "--key", "region", "--ignore", "n", input=fleet().rename({"errors": name}).write_ndjson())
    assert (config.input.key, config.input.ignore[0], config.input.features[-1]) == ("region", "n", name)


def test_the_written_config_scores_the_file_and_is_never_overwritten():
    fleet(days=6).write_csv("data.csv")  # A day sets the season, and an autocorrelated key then needs 400 records.
    init("data.csv", "-o", "mahalo.toml")
    scored = CliRunner().invoke(main, ["score", "data.csv", "-c", "mahalo.toml"], env={"MAHALO_MODEL__WARMUP": "200"})
    assert scored.stdout.count('"status":"ok"') > 100
    assert "exists already" in init("data.csv", "-o", "mahalo.toml", code=2)


@pytest.mark.parametrize(
    ("content", "message"), [("a\nx\n", "no field holds numbers"), ("id\n1\n2\n", "ids or labels")]
)
def test_nothing_to_watch(content, message):
    assert message in init("-", input=content, code=2)
