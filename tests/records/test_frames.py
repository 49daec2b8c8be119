import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from mahalo.config.input import InputSettings
from mahalo.errors import UserError
from mahalo.records.frames import from_dict, from_table
from tests.records.rows import decoded, features, rows

PLAIN = InputSettings()


def test_a_float_array_is_not_copied():
    X = np.ones((3, 2))
    batch = from_table(X, PLAIN, keys=["a", "b", "a"])
    assert batch.values is X
    assert batch.features == ("0", "1")


def test_an_array_s_columns_can_have_roles_and_the_array_is_left_alone():
    X = np.array([[7.0, 1, 2], [np.nan, 3, 4]])
    found = rows([from_table(X, InputSettings(key="0", ignore=["2"]))])
    assert (found[0].key, features(found)) == ("7", [{"1": 1}, "bad_key"])
    assert X[1, 1] == 3


@pytest.mark.parametrize("wrap", [list, np.array, pd.Series, pl.Series])
@pytest.mark.parametrize(("keys", "expected"), [([5, 3, 5], "535"), (["b", "a", "b"], "bab"), ([1.0, 2.0, 1.0], "121")])
def test_keys(wrap, keys, expected):
    assert "".join(row.key for row in rows([from_table([[1], [2], [3]], PLAIN, keys=wrap(keys))])) == expected


MOMENTS = pd.to_datetime(["2023-11-14T22:13:20Z"])


@pytest.mark.parametrize(
    "times",
    [
        [1_700_000_000],
        np.array([1.7e12]),
        ["2023-11-14T22:13:20Z"],
        MOMENTS.tz_localize(None),
        pd.Series(MOMENTS.tz_convert("Asia/Tokyo")),
        pl.Series(MOMENTS),
    ],
)
def test_times(times):
    assert from_table([[1]], PLAIN, times=times).times.tolist() == [1.7e9]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_frames_give_what_messages_give(kind):
    records = [
        {"host": 1, "ts": "2026-01-01T01:00:00+01:00", "n": 1, "on": True, "text": "2.5", "id": 8, "v": [1.0, 2.0]},
        {"host": 2, "ts": "2026-01-02T01:00:00+01:00", "n": None, "on": None, "text": "x", "id": 9, "v": [3.0, 4.0]},
    ]
    options = {"key": "host", "time": "ts", "ignore": ["id"]}
    dated = [{**record, "ts": pd.Timestamp(record["ts"]).to_pydatetime()} for record in records]
    assert rows([from_table(kind(dated), InputSettings(**options))]) == decoded(*records, **options)


def test_pandas_types():
    columns = {0: pd.array([1, None], "Int64"), "d": [Decimal("1.5"), "2"], "wait": pd.to_timedelta([1, 2], "s")}
    frame = pd.DataFrame({**columns, "v": [np.ones(1), np.zeros(1)], "when": MOMENTS[0]})
    expected = [{"0": 1, "d": 1.5, "wait": 1, "v.0": 1}, {"d": 2, "wait": 2, "v.0": 0}]
    assert features(rows([from_table(frame, PLAIN)])) == expected


@pytest.mark.parametrize("kind", [np.ones, lambda shape: pd.DataFrame(np.ones(shape))])
def test_no_rows(kind):
    assert len(from_table(kind((0, 2)), PLAIN, keys=[], times=[])) == 0


@pytest.mark.parametrize("x", [{"a": 1, 0: 2.5}, {"a": None, "b": {"c": "3"}, "d": "x"}, {}])
def test_a_dict_gives_what_its_message_gives(x):
    assert features(rows([from_dict(x, PLAIN)])) == features(decoded(x))


@pytest.mark.parametrize(
    ("X", "arguments", "message"),
    [
        (np.ones(3), {}, r"shape \(3,\)"),
        ([["a"]], {}, "array of numbers"),
        (np.ones((2, 2)), {"keys": ["a"]}, "one entry for each of the 2 rows"),
        (np.ones((1, 2)), {"times": ["soon"]}, "times must be"),
        (np.ones((1, 5000)), {}, "4,096 features"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "same name"),
    ],
)
def test_wrong_calls(X, arguments, message):
    with pytest.raises(UserError, match=message):
        from_table(X, PLAIN, **arguments)


def test_arrays_and_messages_do_not_wait_for_polars():
    code = "import sys, mahalo.records.frames, mahalo.records.messages; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
