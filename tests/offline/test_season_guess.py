import re
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from mahalo.offline.init import season
from tests.model.streams import autoregressive
from tests.offline.histories import START, mahalo, saved


def load(days, *, daily=1.0, weekend=1.0, seconds=600, seed=0):
    """From a Monday on. `weekend` scales the daytime load of Saturdays and Sundays."""
    rng = np.random.default_rng(seed)
    time = np.arange(0, days * 86_400, seconds)
    daytime = np.exp(-(((time % 86_400 / 3600 - 14) / 4) ** 2))
    busy = daily * daytime * np.where(time // 86_400 % 7 >= 5, weekend, 1)
    requests = (30 + 100 * busy) * rng.normal(1, 0.04, len(time))
    return pl.DataFrame({"ts": START + time, "requests": requests, "heat": autoregressive(rng, len(time), 1)[:, 0]})


def proposed(table):
    text = mahalo("init", saved(table, "f.csv")).stdout
    return tomllib.loads(text)["model"].get("season"), text


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ({"days": 28, "weekend": 0.1}, "1w"),
        ({"days": 14, "weekend": 0.1}, "1w"),
        ({"days": 28, "weekend": 0.4, "seconds": 3600}, "1w"),
        ({"days": 21, "weekend": 0.6}, "1w"),
        ({"days": 5, "seconds": 60, "seed": 1}, "1d"),
        ({"days": 21, "weekend": 0.8}, "1w"),
        ({"days": 28}, "1d"),
        ({"days": 4}, "1d"),
        ({"days": 28, "daily": 0}, None),
        ({"days": 2}, None),
    ],
    ids=str,
)
def test_the_season_is_that_of_the_data(shape, expected):
    assert proposed(load(**shape))[0] == expected


def test_a_counter_is_judged_by_its_rate():
    assert proposed(load(21, weekend=0.1).select("ts", requests_total=pl.col("requests").cum_sum()))[0] == "1w"


def test_a_season_that_raises_more_incidents_is_not_proposed():
    """A machine works the day shift, but takes a few days off."""
    table = load(24)
    day = (pl.col("ts") - START) // 86_400
    working = (pl.col("ts") % 86_400 // 3600).is_between(8, 17) & ~day.is_in([9, 13, 19, 22])
    table = table.select("ts", power=5 + 80 * working + np.random.default_rng(0).normal(size=len(table)))

    def incidents(config):
        Path("c.toml").write_text(config)
        output = mahalo("backtest", saved(table, "f.csv"), "--time", "ts", "-c", "c.toml").stdout
        return int(re.search(r"Incidents +(\d+)", output)[1])

    assert incidents('model.season = "1d"') > incidents("")
    chosen, text = proposed(table)
    assert chosen is None
    assert '"power" follows the clock, but a season does worse' in text


def test_a_season_that_would_leave_the_sample_unscored_is_not_proposed():
    """Without one, the warm-up ends on the third day. A season's first cycle comes on top of that."""
    chosen, text = proposed(load(3.5))
    assert chosen is None
    assert "a season does worse" in text


def test_only_so_many_keys_are_tried(monkeypatch):
    tried = []
    trial = season._try
    monkeypatch.setattr(season, "_MOST_KEYS", 2)
    monkeypatch.setattr(season, "_try", lambda table, *rest: tried.append(len(table)) or trial(table, *rest))
    hosts = [load(4, seed=host).with_columns(host=pl.lit(f"h{host}")) for host in range(5)]
    assert proposed(pl.concat(hosts).sort("ts", "host"))[0] == "1d"
    assert set(tried) == {2 * len(hosts[0])}
