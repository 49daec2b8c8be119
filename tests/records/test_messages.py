import json
import math
import struct
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mahalo.config.input import InputSettings
from mahalo.records import limits
from mahalo.records.json_parser import JsonParser, parse_plainly
from mahalo.records.messages import Decoder
from tests.records.rows import NOW, Message, as_messages, decoded, features, rows

GOOD = {"a": 1, "b": 2}


def nested(depth):
    return b'{"a":' * depth + b"1" + b"}" * depth


def floats(*values):
    return struct.pack(f"<{len(values)}f", *values)


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        (
            {"cpu": {"user": 1, "sys": 2.5}, "load": [3, 4]},
            {},
            [{"cpu.user": 1, "cpu.sys": 2.5, "load.0": 3, "load.1": 4}],
        ),
        ({"on": True, "n": " 2.5 ", "off": "FALSE", "word": "x", "none": None}, {}, [{"on": 1, "n": 2.5, "off": 0}]),
        (b'{"a": NaN, "b": -Infinity, "c": 1e999, "NaN": 1}', {}, [{"b": -math.inf, "c": math.inf, "NaN": 1}]),
        ({"a": 10**400, "trace": "482e9173"}, {}, [{"a": math.inf}]),
        (b'\xef\xbb\xbf{"a": 1}', {}, [{"a": 1}]),
        ([1, None, 3], {}, [{"0": 1, "2": 3}]),
        ({"e": {"v": [1, 2]}, "n": 5}, {"vector": "e.v"}, [{"0": 1, "1": 2}]),
        ([1, 2], {"vector": "v"}, [{"0": 1, "1": 2}]),
        ([{"a": 1}, {"b": 2}], {}, [{"a": 1}, {"b": 2}]),
        ([[1, 2], [3]], {}, [{"0": 1, "1": 2}, {"0": 3}]),
        (b'{"a": 1}\r\n\n{"a":\n[2]\n', {}, [{"a": 1}, "malformed", {"0": 2}]),
        (b'{\n  "a": 1\n}\n', {}, [{"a": 1}]),
        (
            {"cpu": {"a": 1, "b": 2}, "t[C]": 3, "x": 4},
            {"features": ["cpu", "t[C]"], "ignore": ["*.b"]},
            [{"cpu.a": 1, "t[C]": 3}],
        ),
        (floats(1, 2.5), {"format": "float32"}, [{"0": 1, "1": 2.5}]),
        (floats(1, 2, 3, math.nan), {"format": "float32", "width": 2}, [{"0": 1, "1": 2}, {"0": 3}]),
        (floats(1, 2, 3), {"format": "float32", "width": 2}, ["malformed"]),
    ],
)
def test_what_a_message_holds(value, options, expected):
    assert features(decoded(value, **options)) == expected


BAD = {
    "tombstone": (None, "tombstone"),
    "empty": (b"", "malformed"),
    "torn": (b'{\n"a": 1,\n"b"', "malformed"),
    "scalar": (b"12", "malformed"),
    "binary": (b'{"a": "\xff"}', "malformed"),
    "large": (b'{"a": 1}' + b" " * limits.MESSAGE_BYTES, "too_large"),
    "long name": ({"x" * 257: 1}, "too_large"),
    "many records": ([{}] * (limits.MESSAGE_RECORDS + 1), "too_large"),
    "many lines": (b"{}\n" * (limits.MESSAGE_RECORDS + 1), "too_large"),
    "sparse": ([{str(i): 1} for i in range(2000)], "too_large"),
    "deep": (nested(limits.DEPTH + 1), "too_deep"),
    "very deep": (b"[" * 100_000, "too_deep"),
    "wide": ([1] * (limits.FEATURES + 1), "too_many_features"),
    "very wide": ({str(i): [1] * 100 for i in range(100)}, "too_many_features"),
    "long key": (Message(GOOD, key=b"k" * 257), "bad_key"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_message_is_one_rejected_row_and_harms_no_other(name):
    value, reason = BAD[name]
    assert features(decoded(GOOD, value, GOOD)) == [GOOD, reason, GOOD]


def test_messages_at_the_limits_pass():
    found = decoded([1] * limits.FEATURES, nested(limits.DEPTH), Message({"x" * 256: 1}, key=b"k" * 256))
    assert [len(row.features) for row in found] == [limits.FEATURES, 1, 1]


def test_what_is_not_wanted_is_not_held_to_the_limits():
    value = {"a": 1, "dump": [0] * 10_000}
    assert features(decoded(value, ignore=["dump"])) == features(decoded(value, features=["a"])) == [{"a": 1}]


def test_an_odd_message_widens_few_rows():
    values = [GOOD] * 1000 + [[1] * 4000] + [GOOD] * 1000
    batches = Decoder(InputSettings()).batches(as_messages(values))
    assert sum(map(len, batches)) == 2001
    assert sum(batch.values.size for batch in batches) < 200_000


def test_empty_records_after_wide_ones_take_little_memory():
    decoder = Decoder(InputSettings())
    decoder.batches(as_messages([{f"f{i}": 1 for i in range(4000)}] * 2))
    tracemalloc.start()
    [batch] = decoder.batches(as_messages([[{}] * 20_000]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(batch) == 20_000
    assert peak < 20e6


def test_rows_carry_their_message_s_offset_key_and_timestamp():
    [batch] = Decoder(InputSettings()).batches(as_messages([Message([GOOD] * 2, b"x", 1500), Message(GOOD, None, -1)]))
    assert batch.offsets.tolist() == [0, 0, 1]
    assert [(row.key, row.time) for row in rows([batch])] == [("x", 1.5), ("x", 1.5), ("", None)]


def test_kafka_keys():
    keys = [None, b"", "zürich".encode(), b"\x00\x00\x00\x07", b"\xff"]
    assert [row.key for row in decoded(*(Message(GOOD, key) for key in keys))] == [
        "",
        "",
        "zürich",
        "0x00000007",
        "0xff",
    ]


def test_key_and_mode_fields():
    ids = ["web", 7, 7.0, 1, True, 2**63 + 1, None, {"x": 1}]
    found = decoded(*({"m": {"id": key}, "gear": 2, "a": 1} for key in ids), key="m.id", mode="gear")
    assert [row.reason or row.key for row in found] == [
        "web",
        "7",
        "7",
        "1",
        "true",
        str(2**63 + 1),
        "bad_key",
        "bad_key",
    ]
    assert (found[0].features, found[0].mode) == ({"a": 1}, "2")


def test_late_and_repeated_times_pass_in_order_and_far_future_ones_do_not():
    stamps = [NOW, NOW, 5, NOW + 86_400, NOW + 86_401, "soon", None]
    found = decoded(*({"t": stamp, "a": 1} for stamp in stamps), time="t")
    assert [row.reason or row.time for row in found] == [*stamps[:4], "future_time", "bad_time", "bad_time"]


def test_the_future_is_judged_by_the_message_and_not_by_the_clock():
    year_2200 = 7_258_118_400
    [row] = decoded(Message({"t": year_2200, "a": 1}, timestamp=year_2200 * 1000), time="t")
    assert (row.reason, row.time) == (None, year_2200)


def test_usual_records_are_parsed_into_structs_even_after_a_stray_first_message():
    parser, usual = JsonParser(), [b'{"a": {"b": 1}, "c": NaN}'] * 500
    parser.parse([b'{"stray": 1}'])
    assert isinstance(parser.parse(usual)[-1], dict)
    assert not isinstance(parser.parse(usual)[-1], dict)


names = st.sampled_from(["a", "b", "k", "t", "a.b", "0", "", 'q"', "NaN", "é"])
words = st.sampled_from(["1", "x", "true", "", "NaN", "2026-01-01", "1e999", "5/6/2026"]) | st.text(max_size=4)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | words
trees = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=4), max_leaves=8
)
documents = (st.dictionaries(names, trees, max_size=5) | trees).map(lambda tree: json.dumps(tree).encode())
damaged = st.builds(
    lambda data, at, junk: data[:at] + junk + data[at + 1 :], documents, st.integers(0, 30), st.binary(max_size=2)
)
values = documents | damaged | st.lists(documents, max_size=3).map(b"\n".join) | st.binary(max_size=24) | st.none()
options = st.sampled_from(
    [
        {},
        {"key": "k"},
        {"key": "a.b", "time": "t"},
        {"mode": "0"},
        {"vector": "a"},
        {"features": ["a*"], "ignore": ["a.b"]},
    ]
) | st.sampled_from([{"format": "float32"}, {"format": "float32", "width": 2, "time": "0"}])


@pytest.mark.filterwarnings("error")
@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(values, min_size=1, max_size=6), options)
def test_a_row_depends_on_its_own_message_alone(values, options):
    messages, together, alone = (
        as_messages(values * 2),
        Decoder(InputSettings(**options)),
        Decoder(InputSettings(**options)),
    )
    if "format" not in options:
        alone._parse = lambda run: list(map(parse_plainly, run))
    expected = [rows(alone.batches([message])) for message in messages]
    assert all(expected)
    assert rows(together.batches(messages)) == [row for part in expected for row in part]
    assert [rows(together.batches([message])) for message in messages] == expected
