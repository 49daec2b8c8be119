import re
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from mahalo import Config
from mahalo.errors import UserError
from mahalo.offline.backtest.run import Backtest
from mahalo.offline.settings import as_toml
from mahalo.offline.tune.search import Budget
from tests.offline.histories import FLAGS, chunks, fleet, mahalo, saved

BLIPS = [(number, step, step + 25) for number, step in enumerate(range(450, 2800, 200))]


def tuned(table, *arguments):
    labels = () if "--label" in arguments else ("--ignore", "label")
    text = mahalo("tune", saved(table, "f.csv"), *FLAGS, *labels, *arguments).stdout
    return text, Config.model_validate(tomllib.loads(text))


def pages(table, config):
    return list(Backtest(config).run(chunks(table, 10_000)))


def test_the_printed_config_meets_the_budget_for_the_whole_fleet():
    table = fleet(2880, hosts=12, faults=BLIPS)
    text, config = tuned(table, "--incidents", "2/day")
    assert len(pages(table, Config())) == 12
    assert len(pages(table, config)) <= 4
    assert "within the budget of 2 per day" in text
    assert config.input.key == "host"


def test_the_later_part_judges_and_does_not_choose():
    _, clean = tuned(fleet(2880, hosts=12))
    text, troubled = tuned(fleet(2880, hosts=12, faults=[blip for blip in BLIPS if blip[1] > 2000]))
    assert troubled == clean
    assert "OVER the budget" in text


def test_a_drifting_stream_gets_a_short_memory_and_a_steady_one_keeps_its_own():
    steady = fleet(9000, hosts=1)
    drifting = steady.with_columns(pl.col(f"x{i}") + 4 * np.sin(np.arange(9000) / 1000 + 2 * i) for i in range(4))
    Path("c.toml").write_text('model.preset = "classic"')
    assert tuned(drifting, "-c", "c.toml")[1].model.half_life <= 300
    text, config = tuned(steady, "-c", "c.toml")
    assert config.model.half_life is None
    assert "More history stops helping at about 100 records" in text


def softened(table, size):
    """The labelled faults at this many deviations."""
    return table.with_columns(pl.col("x0") + (size - 12) * pl.col("label"))


def test_a_tight_budget_lowers_the_sensitivity_and_nothing_else():
    table = softened(fleet(1500, hosts=12, faults=[(n, 450 + 80 * n, 452 + 80 * n) for n in range(12)]), 9)
    _, config = tuned(table, "--incidents", "1/day")
    assert len(pages(table, Config())) >= 10
    assert len(pages(table, config)) <= 2
    assert config.alarm.sensitivity < 1
    assert config.alarm.model_fields_set == {"sensitivity"}
    assert config.incident.model_fields_set == set()


def test_labels_raise_the_sensitivity_for_faint_events():
    table = softened(fleet(1500, hosts=12, faults=[(n, 450 + 80 * n, 452 + 80 * n) for n in range(12)]), 5.5)
    _, config = tuned(table, "--label", "label")
    assert config.alarm.sensitivity > 1
    assert len(pages(table, config)) >= len(pages(table, Config())) + 5


def test_classic_has_no_sensitivity_so_its_rate_is_searched():
    Path("c.toml").write_text('model.preset = "classic"')
    _, config = tuned(fleet(1500), "-c", "c.toml")
    assert config.alarm.model_fields_set == {"false_alarm_rate"}


def test_labels_lower_a_threshold_that_misses_the_events():
    table = fleet(
        3000, hosts=2, faults=[(0, step, step + 15) for step in (500, 730, 1140, 1450, 1810, 2090, 2530, 2870)]
    )
    Path("c.toml").write_text("alarm.threshold = 100")
    text, _ = tuned(table, "--label", "label", "-c", "c.toml")
    assert re.search(r"These settings on the later part: .* precision 100%, recall 100%", text)
    assert re.search(r"started with on the later part: 0 incidents", text)


@pytest.mark.parametrize(
    ("text", "incidents", "length", "timed"),
    [
        ("1/day", 1, 86400, True),
        ("0.5 / Weeks", 0.5, 604800, True),
        ("2/12h", 2, 43200, True),
        ("3/d", 3, 86400, True),
        ("1/100,000 records", 1, 100_000, False),
    ],
)
def test_budgets(text, incidents, length, timed):
    assert Budget.parse(text)[:3] == (incidents, length, timed)


@pytest.mark.parametrize("text", ["1", "few/day", "1/0", "-1/day", "1/fortnight", "nan/day", "1/2/3"])
def test_wrong_budgets(text):
    with pytest.raises(UserError, match="like 1/day"):
        Budget.parse(text)


def test_history_must_fit_the_question():
    assert "too little history" in mahalo("tune", saved(fleet(20), "f.csv"), *FLAGS, code=2).stderr
    assert "--time" in mahalo("tune", saved(fleet(500), "f.csv"), "--incidents", "1/day", code=2).stderr


def test_a_printed_config_reads_back_the_same_and_holds_no_secret():
    plain = {"incident": {"for": "2m", "recover_after": 5}, "notify": [{"url_env": "HOOK"}], "model": {"window": 50}}
    config = Config.model_validate(plain)
    again = Config.model_validate(tomllib.loads(as_toml(config)))
    assert again.model_dump_json() == config.model_dump_json()
    login = {"security_protocol": "SASL_SSL", "password": "hunter2", "client": {"ssl_password": "hunter2"}}
    text = as_toml(Config.model_validate({"kafka": login, "notify": [{"url": "http://localhost/hunter2"}]}))
    assert "hunter2" not in text
    assert "kafka.password, kafka.client, notify.url" in text
