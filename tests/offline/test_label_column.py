from pathlib import Path

import polars as pl
import pytest

from mahalo import Config
from mahalo.offline.history import history
from mahalo.offline.label.spans import spans
from mahalo.offline.origin import Origin
from tests.offline.histories import fleet, saved

NORMAL = [
    "",
    "-",
    "--",
    "N/A",
    "#N/A",
    "<NA>",
    "na",
    "NaN",
    "null",
    "None",
    "0",
    "0.0",
    "FALSE",
    "no",
    "N",
    " Normal ",
    "ok",
]
ANOMALOUS = {"1": "label 1", "1.0": "label 1", "true": "label 1", "-1": "-1", "NAT": "NAT", " disk  full": "disk full"}


@pytest.mark.parametrize("cell", [*NORMAL, *ANOMALOUS])
def test_every_command_reads_a_label_cell_alike(cell):
    path = saved(fleet(3, hosts=1).with_columns(label=pl.Series(["leak", "ok", cell])), "f.csv")
    config = Config.model_validate({"input": {"key": "host", "time": "ts"}})
    (chunk,) = history(config, Origin("file", Path(path)), "label")  # As `backtest` and `tune` read it.
    imported = [span.text for span in spans(config, Path(path), "label")]  # As `label --from` does.
    assert chunk.labels.tolist() == [True, False, cell in ANOMALOUS]
    assert imported == (["leak", ANOMALOUS[cell]] if cell in ANOMALOUS else ["leak"])
