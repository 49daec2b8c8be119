import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.offline.histories import FLAGS, fleet, mahalo, saved


def inspected(table, *arguments, config=""):
    Path("c.toml").write_text(config)
    mahalo("score", saved(table.drop("label"), "f.csv"), *FLAGS, "-c", "c.toml", "--state", "state", "-o", "out.csv")
    return re.sub(r"\s+", " ", mahalo("inspect", "--state", "state", *arguments).stdout)


def test_a_healthy_model():
    text = inspected(fleet(), "h1")
    for finding in "Ready", "plenty", "Modes One", "Constant None", "Collinear None", "well conditioned", "all near 1":
        assert finding in text
    assert "4 of 4 directions hold 90%" in text
    assert "h0" not in text


def test_constant_and_collinear_features_are_named():
    text = inspected(fleet(hosts=1).with_columns(idle=7.0, total=pl.col("x0") + pl.col("x1")))
    assert "Constant idle:" in text
    assert "Collinear [total, x0, x1]:" in text
    assert "damps 1 direction," in text


def test_a_warming_key_is_listed_first_and_says_why():
    table = fleet().filter((pl.col("host") != "h2") | (pl.int_range(pl.len()) < 30))
    assert re.search(r"3 models: 2 ready, 1 warming.* modes h2 warming 10 4", inspected(table))
    assert re.search(r"Still warming: it has 10 of the \d+", mahalo("inspect", "h2", "--state", "state").stdout)


def test_modes_and_stored_settings_need_no_config():
    product = np.where(np.arange(1500) // 100 % 3, "steel", "\x1b[2Jbrass")
    text = inspected(fleet(hosts=1).with_columns(product=product), config='input.mode = "product"')
    assert re.search(r"Modes 2: steel \(6\d%\), \\x1b\[2Jbrass \(3\d%\)", text)


def test_a_reference_can_be_inspected():
    mahalo("fit", saved(fleet().drop("label"), "f.csv"), *FLAGS)
    assert "4 models: 4 ready" in mahalo("inspect", "--reference", "reference.mahalo").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "say what to inspect"),
        (["--state", "nowhere"], "holds no state"),
        (["--state", "f.csv"], "is a file"),
        (["--reference", "f.csv"], "not Mahalo's"),
        (["h9", "--state", "state"], "no model is stored for 'h9'"),
    ],
)
def test_mistakes_are_named(arguments, message):
    inspected(fleet(10))
    assert message in mahalo("inspect", *arguments, code=2).stderr
