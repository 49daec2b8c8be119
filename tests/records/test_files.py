import csv
import gzip
import io
import json
import logging
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mahalo.config.input import InputSettings
from mahalo.errors import UserError
from mahalo.records import delimited, files, streams
from tests.records.rows import decoded, features, read

NAMED = {"key": "host", "time": "ts"}
RECORDS = [
    {"host": "007", "ts": "2026-01-13T10:00:00", "cpu": 0.5, "mem": 1234.5, "up": True},
    {"host": "b, c", "ts": "2026-01-13T10:00:01", "cpu": None, "mem": 2000, "up": False},
]
CLEAN = 'host,ts,cpu,mem,up\n007,2026-01-13T10:00:00,0.5,1234.5,true\n"b, c",2026-01-13T10:00:01,,2000,false\n'
GERMAN = "host;ts;cpu;mem;up\n007;13.01.2026 10:00:00;0,5;1.234,5;TRUE\nb, c;13.01.2026 10:00:01;;2.000;FALSE\n"
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


SPELLINGS = {
    "clean": CLEAN,
    "excel": "\ufeffsep=,\r\n" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    "german": GERMAN,
    "french": GERMAN.replace("1.234", "1\u202f234").replace("2.000", "2 000").replace(";", "\t"),
    "american": CLEAN.replace("1234.5", '"1,234.5"').replace("2000", '"2,000"').replace("2026-01-13T", "1/13/2026 "),
    "titles": "Pump report,,,,\nExported,2026\n,,,,\n\n" + CLEAN + ",,,,\n  \n",
    "padded": CLEAN.replace("host,ts,cpu", " Host , TS ,cpu ").replace(",0.5,", ", 0.5 ,").replace(",,", ",N/A,"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "pandas": pd.DataFrame(RECORDS).to_csv(),
    "gzip": gzip.compress(CLEAN.encode()),
    "lines": "\ufeff\n" + LINES.replace("\n", "\r\n\n"),
    "array": json.dumps(RECORDS),
    "indented": json.dumps(RECORDS, indent=2),
    "parquet": saved(pl.DataFrame(RECORDS).with_columns(pl.col("ts").str.to_datetime()).write_parquet),
    "pandas parquet": saved(pd.DataFrame(RECORDS, index=[5, 2]).astype({"host": "category"}).to_parquet),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data[1]"


@pytest.mark.parametrize("name", SPELLINGS)
def test_files_as_people_save_them_give_what_kafka_gives(path, name):
    expected = decoded(*RECORDS, **NAMED)
    assert features(expected) == [{"cpu": 0.5, "mem": 1234.5, "up": 1}, {"mem": 2000, "up": 0}]
    assert read(path, SPELLINGS[name], **NAMED) == expected


@pytest.mark.parametrize("name", ["clean", "german", "excel", "lines", "titles", "indented"])
def test_a_file_that_trickles_in_is_read_alike(path, name, monkeypatch):
    monkeypatch.setattr(streams, "_BLOCK_BYTES", 5)
    assert read(path, SPELLINGS[name], **NAMED) == decoded(*RECORDS, **NAMED)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,2\n3,4\n", [{"0": 1, "1": 2}, {"0": 3, "1": 4}]),
        (",0,1\n0,5,6\n", [{"0": 5, "1": 6}]),
        ("0,1\n2,3\n", [{"0": 2, "1": 3}]),
        ("Readings\n\ntemp\n1.5\n2\n", [{"temp": 1.5}, {"temp": 2}]),
        ("temp\n1,5\n2,25\n", [{"temp": 1.5}, {"temp": 2.25}]),
        ("a;b\n1,234;2\n", [{"a": 1.234, "b": 2}]),
        ("a;b\n1.234;2\n", [{"a": 1.234, "b": 2}]),
        ("a,a,\n1,2,3\n", [{"a": 1, "a (2)": 2, "column 3": 3}]),
        ("a,b\n1,2\n1,2,3\n4\n5,6\n", [{"a": 1, "b": 2}, "malformed", {"a": 4}, {"a": 5, "b": 6}]),
        ("a,b\n1,2\n1,2,,3\n3,4,,,\n5,6\n", [{"a": 1, "b": 2}, "malformed", {"a": 3, "b": 4}, {"a": 5, "b": 6}]),
        ('disk,a\n5" wide,1\nx,2\n3" wide,3\n"b,\nc",4\n7",5\n', [{"a": a} for a in (1, 2, 3, 4, 5)]),
        ("a,b\n\uff11\uff0e\uff15,\u22122\n", [{"a": 1.5, "b": -2}]),
        ("note,a\nx\0,1\n", [{"a": 1}]),
        ('a, b\n1, "2.5"\n', [{"a": 1, "b": 2.5}]),
        ('a,b,c\n(26.2),26.2-,"(1,234.5)"\n', [{"a": -26.2, "b": -26.2, "c": -1234.5}]),
        ("a;b;c\n(26,2);1.234,5-;(5%)\n", [{"a": -26.2, "b": -1234.5, "c": -5}]),
        ("a,b\nbar,V\n1,2\n3,4\n", [{"a": 1, "b": 2}, {"a": 3, "b": 4}]),
        ('a,note\n1,"x\n\n2,y"\n3,z\n', [{"a": 1}, {"a": 3}]),
        ("^a$,*\n1,2\n", [{"^a$": 1, "*": 2}]),
        ("^a$;*\n1,5;2\n", [{"^a$": 1.5, "*": 2}]),
        (b'{"a": 1}\n\xff\n{"a": 2}\n', [{"a": 1}, "malformed", {"a": 2}]),
    ],
)
def test_what_a_text_file_holds(path, content, expected):
    assert features(read(path, content)) == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no rows"),
        ("a,b\n", {}, "no rows"),
        ("a,b\nx,y\n", {}, "no numeric feature"),
        (CLEAN, {"key": "hots"}, "no column 'hots'; did you mean 'host'"),
        (CLEAN, {"features": ["disk.*"]}, "no column 'disk"),
        (LINES, {"key": "hots"}, "has no hots"),
        ("t,a\n01/02/2026,1\n", {"time": "t"}, "set input.day_first"),
        ('a,b\n"1,234",1\n', {}, "1,234 in a .* set input.decimal"),
        ("a;b\n987;1\n1.234;2\n", {}, "1.234 in a .* set input.decimal"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", {}, "header on line 1 has 2 cells"),
        ('a,b\n1,"open\n2,x\n', {}, "quotation mark"),
        ('a,b\n1,"open\n2,x\n3,"other\n', {}, "starts '1,.open' has an unmatched quotation mark"),
        ("t,a\nday,V\n46035.25,1\n46035.5,2\n", {"time": "t"}, 'set input.time_numbers to "spreadsheet"'),
        ('{"t": 20260113, "a": 1}\n', {"time": "t"}, 'set input.time_numbers to "yyyymmdd"'),
        ("t,a\n202601130600,1\n", {"time": "t"}, 'set input.time_numbers to "yyyymmdd"'),
        ("t,a\n20260113060000,1\n", {"time": "t"}, 'set input.time_numbers to "yyyymmdd"'),
        ('a,b\n"(1,234)",1\n', {}, "set input.decimal"),
        ("t °C\n1\n".encode("cp1252"), {}, "set input.encoding"),
        (CLEAN.encode("utf-16"), {}, "set input.encoding"),
        (LINES.encode("utf-16-le"), {}, "set input.encoding"),
        (b"PK\x03\x04", {}, "save the table as CSV"),
        (SPELLINGS["parquet"][:-20], {}, "cannot read"),
        (SPELLINGS["gzip"][:-20], {}, "cannot read"),
        (saved(lambda file: np.save(file, np.ones((9, 2))))[:-8], {}, "damaged"),
        (saved(lambda file: np.save(file, np.array([{}]))), {}, "Python objects"),
        (saved(lambda file: np.save(file, np.ones((2, 2, 2)))), {}, "not rows of numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_refusals_name_the_cause(path, content, options, message):
    with pytest.raises(UserError, match=message):
        read(path, content, **options)


def test_settings_settle_what_a_file_leaves_open(path):
    content = 't,°C\n01/02/2026,"1,234"\n'.encode("cp1252")
    [row] = read(path, content, time="t", day_first=True, decimal=",", encoding="cp1252")
    assert (row.features, row.time) == ({"°C": 1.234}, (datetime(2026, 2, 1) - datetime(1970, 1, 1)).total_seconds())
    assert features(read(path, content, ignore=["t"], decimal=".", encoding="cp1252")) == [{"°C": 1234}]


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        ("spreadsheet", "46035,4166666667"),
        ("yyyymmdd", "202601131000"),
        ("yyyymmdd", "20260113100000"),
        ("unix", "1768298400"),
    ],
)
def test_dates_written_as_numbers(path, kind, cell):
    found = read(path, f"t;a\n{cell};1\n2026-01-13T10:00;2\n", time="t", time_numbers=kind)
    assert [row.time for row in found] == [1768298400, 1768298400]


def test_seconds_from_zero_are_never_taken_for_days(path, monkeypatch):
    monkeypatch.setattr(streams, "_BLOCK_BYTES", 4)
    assert [row.time for row in read(path, "t,a\n0,1\n46035,2\n", time="t")] == [0, 46035]


@pytest.mark.parametrize("size", [7, 64, 1 << 20])
@pytest.mark.parametrize("surplus", [",,9", ",,,,9", ',"",9'])
def test_a_surplus_cell_is_noticed_in_any_row(path, monkeypatch, size, surplus):
    monkeypatch.setattr(streams, "_BLOCK_BYTES", size)
    rows = '1,"x\n""y"\n' * 150
    found = read(path, f"a,note\n{rows}2,x{surplus}\n{rows}3,x{surplus}")
    assert features(found) == ([{"a": 1}] * 150 + ["malformed"]) * 2


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.text('a1 ,"', max_size=8), max_size=6))
def test_rows_are_split_as_the_csv_module_splits_them(lines):
    content = "a,b\n" + "1,2\n" * 20 + "".join(f"1,x{line}\n" for line in lines)
    try:
        expected = list(csv.reader(io.StringIO(content), skipinitialspace=True, strict=True))[1:]
    except csv.Error:
        return
    frame = pl.concat(delimited.frames(iter([content.encode()]), {"a"}, {"a", "b"}, InputSettings()))
    found = [(b, bool((rest or "").strip())) for _, b, rest in frame.rows()]
    assert found == [(row[1], bool("".join(row[2:]).strip())) for row in expected]


def test_no_column_is_judged_by_the_top_of_the_file(path, monkeypatch, caplog):
    monkeypatch.setattr(streams, "_BLOCK_BYTES", 512)
    caplog.set_level(logging.INFO)
    found = read(path, "a;late;bad;note\n" + "1;;ERR;x\n" * 300 + "1,5;2;3;x\n")
    assert features(found) == [{"a": 1}] * 300 + [{"a": 1.5, "late": 2, "bad": 3}]
    assert caplog.messages == [
        "bad has cells that are not numbers, such as 'ERR'; they count as missing",
        "not used, as they hold no numbers: note",
    ]


def test_a_table_of_the_greatest_width(path):
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(20, 4096)))
    assert features(read(path, table.write_csv())) == table.to_dicts()


def test_an_overlong_line(path):
    long = b'{"a": "' + b"x" * 9_000_000 + b'"}\n'
    assert features(read(path, b'{"a": 1}\n' + long + b'{"a": 2}')) == [{"a": 1}, "too_large", {"a": 2}]
    with pytest.raises(UserError, match="longer than 4 MiB"):
        read(path, b"a\n" + b"1\n" * 200 + long)


def test_arrays_have_the_same_names_in_every_format(path):
    X = np.array([[1.5, 2], [3, 4]])
    expected = [{"0": 1.5, "1": 2}, {"0": 3, "1": 4}]
    assert features(read(path, saved(lambda file: np.save(file, np.asfortranarray(X, ">f4"))))) == expected
    assert features(read(path, "[1.5, 2]\n[3, 4]\n")) == expected
    assert features(read(path, 'v,n\n"[1.5, 2]",1\n"[3,4]",2\n', vector="v")) == expected
    for column in (X, X.tolist()):
        assert (
            features(read(path, saved(pl.DataFrame({"v": column, "n": [1, 2]}).write_parquet), vector="v")) == expected
        )


def test_nested_parquet_columns_have_dotted_names(path):
    records = [{"m": {"host": 7, "cpu": {"user": 1.5}}, "load": [1, 2]}]
    [row] = read(path, saved(pl.DataFrame(records).write_parquet), key="m.host")
    assert (row.key, row.features) == ("7", {"m.cpu.user": 1.5, "load.0": 1, "load.1": 2})


@pytest.mark.parametrize(
    "content", ["a,y\n1,1.0\n2,\n3,TRUE\n4,leak\n", '{"a":1,"y":1}\n{"a":2}\n{"a":3,"y":true}\n{"a":4,"y":"leak"}']
)
def test_a_side_column_comes_as_text_and_is_no_feature(path, content, monkeypatch):
    monkeypatch.setattr(streams, "_BLOCK_BYTES", 8)
    path.write_text(content)
    batches = list(files.read_labelled(path, InputSettings(), "y"))
    assert [batch.labels.at(row) for batch in batches for row in range(len(batch))] == ["1", "", "1", "leak"]
    assert [offset for batch in batches for offset in batch.offsets] == [0, 1, 2, 3]
    assert {batch.features for batch in batches} == {("a",)}
    with pytest.raises(UserError, match="'z'"):
        list(files.read_labelled(path, InputSettings(), "z"))


@settings(
    max_examples=200, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(
    st.sampled_from([CLEAN, GERMAN, LINES, SPELLINGS["titles"], ""]),
    st.lists(st.tuples(st.integers(0, 150), st.text(',;\t"\n\r .-[]{}01e\0é', max_size=5)), max_size=4),
    st.sampled_from([{}, NAMED]),
)
def test_damaged_text_is_read_or_refused_but_never_crashes(path, content, edits, options):
    for at, junk in edits:
        content = content[:at] + junk + content[at + 1 :]
    try:
        found = read(path, content, **options)
    except UserError as error:
        found = str(path) in str(error)
    assert found
