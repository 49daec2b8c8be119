"""Tables as other tools save them: `init` and then `backtest` give what the clean table gives."""

import tomllib
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from mahalo.config import Config
from mahalo.records import files
from tests.commands import mahalo

ROWS = 400
TIMES = [datetime(2026, 3, 13) + timedelta(minutes=5 * row) for row in range(ROWS)]
IN_FAULT = (np.arange(ROWS) >= 350) & (np.arange(ROWS) < 370)
FLOW, AMPS = (np.random.default_rng(0).normal([1000, 40], [20, 1], (ROWS, 2)) + np.outer(IN_FAULT, [0, 15])).round(2).T
TABLE = pl.DataFrame({"time": TIMES, "flow": FLOW, "amps": AMPS})
TIME = pl.col("time").dt


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def csv(table=TABLE, **options):
    return table.write_csv(datetime_format="%Y-%m-%d %H:%M:%S", **options)


def proposed(content):
    if isinstance(content, pl.DataFrame):
        content.write_excel("data.xlsx", position="B3")
        Path("data.xlsx").rename("data")
    else:
        Path("data").write_bytes(content if isinstance(content, bytes) else content.encode())
    mahalo("init", "data", "-o", "mahalo.toml")
    return tomllib.loads(Path("mahalo.toml").read_text())["input"]


def values():
    return np.concatenate([batch.values for batch in files.read(Path("data"), Config.load("mahalo.toml").input)])


def split_time(day, clock):
    return TABLE.select(day.alias("Date"), clock.alias("Time"), "flow", "amps")


def with_header(header):
    return header + csv(include_header=False)


def in_units(name, unit, mark="."):
    def spelled(value):
        return (f"{value / 1000:.5f} k{unit}" if value >= 1000 else f"{value} {unit}").replace(".", mark)

    return pl.col(name).map_elements(spelled, pl.String)


CALENDAR = {"year": TIME.year(), "month": TIME.month(), "day": TIME.day(), "hour": TIME.hour(), "minute": TIME.minute()}
EXPORTS = {
    "date and clock": csv(split_time(TIME.strftime("%d/%m/%Y"), TIME.strftime("%H:%M:%S")), separator=";"),
    "dotted clock": csv(split_time(TIME.strftime("%d.%m.%Y"), TIME.strftime("%H.%M.%S"))),
    "clock with AM": csv(split_time(TIME.strftime("%m/%d/%Y"), TIME.strftime("%-I:%M %p"))),
    "time in five columns": csv(TABLE.select("flow", "amps", **CALENDAR)),
    "calendar beside the time": csv(TABLE.with_columns(DayOfWeek=TIME.weekday(), **CALENDAR)),
    "days as numbers": csv(TABLE.select("flow", "amps", Date=TIME.epoch("s") / 86_400 + 25_569)),
    "unnamed time": with_header(",flow,amps\n"),
    "units": with_header("time,flow,amps\nlocal,m3/h,A\n"),
    "logger": with_header('"TOA5","site","CR1000","1","os"\n"time","flow","amps"\n"TS","l/s","A"\n"","Avg","Smp"\n'),
    "annotations": with_header("#group,false,false\n#datatype dateTime,double,double\ntime,flow,amps\n"),
    "units in cells": csv(TABLE.with_columns(in_units("flow", "W"), in_units("amps", "A"))),
    "units and commas": csv(TABLE.with_columns(in_units("flow", "W", ","), in_units("amps", "A", ",")), separator=";"),
    "newest first": csv(TABLE.reverse()),
    "labels": csv(
        TABLE.with_columns(ATT_FLAG=np.where(IN_FAULT, 1, -999), changepoint=np.roll(IN_FAULT, 1) ^ IN_FAULT)
    ),
    "aligned": "\n".join(f"  {time.isoformat()}   {flow:12} {amps:9} " for time, flow, amps in TABLE.rows()),
    "UTF-16": csv(separator="\t").encode("utf-16"),
    "Windows": with_header("time,flow m³/h,amps\n").encode("cp1252"),
    "workbook": TABLE,
    "workbook with a clock": split_time(TIME.date(), TIME.time()),
}


@pytest.mark.parametrize("kind", EXPORTS)
def test_an_export_gives_the_clean_tables_values_and_dates_its_fault(kind):
    proposed(EXPORTS[kind])
    np.testing.assert_allclose(values(), np.c_[FLOW, AMPS])
    lines = mahalo("backtest", "data", "-c", "mahalo.toml").stdout.splitlines()
    assert [line[:19] for line in lines if line.startswith("20")] == ["2026-03-14 05:10:00"]


def test_a_workbooks_small_numbers_keep_their_digits():
    proposed(TABLE.with_columns(pl.col("amps") * 1e-10))
    np.testing.assert_allclose(values()[:, 1], AMPS * 1e-10)


@pytest.mark.parametrize("words", [("ON", "OFF"), ("Running", "Stopped"), ("open", "closed")])
def test_a_state_in_words_is_a_feature(words):
    settings = proposed(csv(TABLE.with_columns(pump=pl.Series(np.where(IN_FAULT, words[1], words[0])))))
    assert "key" not in settings
    np.testing.assert_array_equal(values()[:, 2], ~IN_FAULT)


@pytest.mark.parametrize(("code", "missing"), [(-200, [-200]), (-999.9, [-999.9]), (9999, [9999]), (999, None)])
def test_a_code_for_no_reading_is_proposed_unless_it_could_be_one(code, missing):
    gaps = np.arange(ROWS) % 50 == 7
    assert proposed(csv(TABLE.with_columns(flow=np.where(gaps, code, FLOW)))).get("missing") == missing
    assert np.isnan(values()[gaps, 0]).all() == bool(missing)


@pytest.mark.parametrize(
    "time",
    [
        TIME.strftime("%H:%M"),
        TIME.strftime("day %j, %Hh"),
        TIME.strftime("%F %T CST"),
        pl.when(pl.col("flow") > 1020).then(pl.lit("?!")).otherwise(TIME.strftime("%F %T")),
    ],
)
def test_a_time_that_cannot_be_read_is_an_error_that_names_its_column(time):
    Path("data").write_text(csv(TABLE.select("flow", "amps", Timestamp=time)))
    assert "Timestamp" in mahalo("init", "data", code=2).stderr
    mahalo("init", "data", "--ignore", "Timestamp")


def test_a_fault_that_reads_999_is_no_code():
    assert "missing" not in proposed(csv(TABLE.with_columns(amps=np.where(IN_FAULT, 999, AMPS))))


def test_one_unreadable_time_at_the_top_costs_one_row():
    assert proposed(with_header("time,flow,amps\nsoon,1000,40\n"))["time"] == "time"


def test_a_label_of_minus_999_is_no_anomaly():
    proposed(EXPORTS["labels"])
    assert "1 of 1 labelled" in (
        report := mahalo("backtest", "data", "-c", "mahalo.toml", "--label", "ATT_FLAG").stdout
    )
    assert "recall 100%" in report


def test_an_archive_is_refused():
    Path("data").write_bytes(b"PK\x03\x04 and no more")
    assert "save the table as CSV" in mahalo("init", "data", code=2).stderr
