import json
import re
from pathlib import Path

import polars as pl
import pytest

from tests.offline.histories import FLAGS, fleet, mahalo, saved

LEVEL = 3 * pl.col("host").str.slice(1).cast(int)


def scored(table, config):
    Path("c.toml").write_text(config)
    output = mahalo("score", saved(table.drop("label"), "new.csv"), *FLAGS, "-c", "c.toml").stdout
    return pl.DataFrame(list(map(json.loads, output.splitlines())), infer_schema_length=None)


def fitted(table, *arguments):
    return mahalo("fit", saved(table.drop("label"), "f.csv"), *FLAGS, *arguments).stdout


def test_known_keys_start_from_their_own_baseline_and_new_ones_from_the_pooled():
    config = fitted(fleet(hosts=5).with_columns(pl.col("x0") + LEVEL).sort("host", "ts"))
    # Every host now behaves as h4 did. That is strange for h0, and within what the fleet does for the new h5.
    results = scored(fleet(20, hosts=6, seed=1).with_columns(pl.col("x0") + 12), config)
    alarms = dict(results.group_by("key").agg(pl.sum("alarm")).iter_rows())
    assert set(results["status"]) == {"ok"}
    assert alarms["h0"] == 20
    assert alarms["h4"] + alarms["h5"] <= 1


def test_a_frozen_reference_never_learns_and_can_be_refitted_under_its_own_config():
    frozen = 'model = {reference = "reference.mahalo", frozen = true}'
    Path("c.toml").write_text(frozen)
    fitted(fleet(hosts=1), "-c", "c.toml")
    assert scored(fleet(3000, hosts=1, faults=[(0, 0, 2999)]), frozen)["alarm"].all()


def test_counters_are_pooled_as_rates():
    def counting(table):
        return table.with_columns(pl.col("x0").cum_sum().over("host") * 60 + 1e6 * LEVEL)

    Path("c.toml").write_text(config := 'input.counters = ["x0"]\n')
    config += fitted(counting(fleet()), "-c", "c.toml")
    results = scored(counting(fleet(60, hosts=4, faults=[(3, 50, 59)], seed=1)), config)
    assert results["alarm"][:200].sum() <= 2
    assert results.filter(key="h3")["alarm"][50:].all()


def test_a_mode_that_clean_history_adopted_is_accepted():
    fitted(fleet(2200, hosts=1, faults=[(0, 1000, 2199)]))
    text = mahalo("inspect", "--reference", "reference.mahalo").stdout
    assert re.search(r"Modes +2:", text)
    assert "adopted" not in text


def test_unclean_history_is_pointed_out(caplog):
    fitted(fleet(faults=[(0, 600, 640)]))
    assert "it raised 1 incident" in caplog.text


@pytest.mark.parametrize("hosts", [1, 2])
def test_too_little_history_is_refused(hosts):
    assert "too little history" in mahalo("fit", saved(fleet(5, hosts), "f.csv"), *FLAGS, code=2).stderr
    assert not Path("reference.mahalo").exists()
