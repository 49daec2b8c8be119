"""Snapshots, files of them, and the state folder."""

import struct
import zlib
from contextlib import suppress

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mahalo.cli import main
from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.offline.folder import FILE, stored_pipeline
from mahalo.pipeline import Pipeline
from mahalo.records.batch import Batch, Names
from mahalo.state import archive
from mahalo.state.snapshot import VERSION, Key, UnusableState, dumps, loads
from tests.fixtures import frozen

CUT = 820
"""In the middle of an incident of key a."""


def rows(start=0, stop=1000):
    """A file of its own: row numbers start at 0."""
    steps = np.arange(1000)
    values = np.sin(np.outer(steps**2, [0.731, 1.377])) + np.sin(np.outer(steps**2, [2.113, 0.529]))
    values[800:860:2, 0] += 20
    part = slice(start, stop)
    return Batch(
        ("x", "y"), values[part], Names(["a", "b"], steps[part] % 2), steps[part] * 60.0, steps[: stop - start]
    )


def score(folder, batch, config=None):
    with stored_pipeline(folder, config or Config(), "file") as pipeline:
        return pipeline.process(batch)


@pytest.fixture
def folder(tmp_path):
    score(tmp_path, rows(0, CUT))
    return tmp_path


@pytest.fixture(scope="module", params=["today", "format 1"])
def snapshot(request):
    if request.param == "format 1":
        return frozen.state_records()["key/h0"]
    pipeline = Pipeline(Config(), "file")
    pipeline.process(rows(0, CUT))
    return dumps(pipeline.export("a"))


def test_two_halves_equal_the_whole(folder):
    whole, second = Pipeline(Config(), "file").process(rows()), score(folder, rows(CUT))
    np.testing.assert_allclose(second.result.score, whole.result.score[CUT:], rtol=1e-9)
    assert second.incidents == [incident for incident in whole.incidents if incident.last_offset >= CUT]
    assert second.incidents[-1].resolution == "recovered"


def test_other_thresholds_and_a_new_feature_keep_what_was_learned(folder):
    config = Config.model_validate({"model": {"half_life": 500}, "alarm": {"false_alarm_rate": 0.01}})
    batch = rows(CUT)
    wider = Batch(("x", "y", "z"), np.c_[batch.values, np.cos(batch.times)], batch.keys, batch.times, batch.offsets)
    assert set(score(folder, wider, config).result.status) == {"ok"}


def test_an_incompatible_change_is_refused_until_the_command_it_names_is_run(folder):
    before, classic = (folder / FILE).read_bytes(), Config.model_validate({"model": {"preset": "classic"}})
    with pytest.raises(UserError, match=r"model\.preset was 'auto', is 'classic'") as refusal:
        score(folder, rows(CUT), classic)
    assert (folder / FILE).read_bytes() == before
    assert CliRunner().invoke(main, str(refusal.value).split(": mahalo ")[1].split()).exit_code == 0
    assert score(folder, rows(CUT), classic).result.status[0] == "warming"
    assert [path.read_bytes() for path in folder.glob("*.old")] == [before]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-8], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: data[:-50] + bytes([data[-50] ^ 1]) + data[-49:], "wrong checksum"),
        (lambda data: data[:12] + bytes([VERSION + 1]) + data[13:], "newer Mahalo"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_and_left_alone(folder, damage, message):
    (folder / FILE).write_bytes(damaged := damage((folder / FILE).read_bytes()))
    with pytest.raises(UserError, match=message):
        score(folder, rows(CUT))
    assert (folder / FILE).read_bytes() == damaged


def test_a_failed_run_saves_nothing_and_a_second_writer_is_refused(folder):
    before = (folder / FILE).read_bytes()
    with suppress(KeyboardInterrupt), stored_pipeline(folder, Config(), "file") as pipeline:
        pipeline.process(rows(CUT))
        with pytest.raises(UserError, match="another mahalo"):
            score(folder, rows(CUT))
        raise KeyboardInterrupt
    assert (folder / FILE).read_bytes() == before


def test_commands_change_a_folder(folder):
    def run(*arguments):
        return CliRunner().invoke(main, [*arguments, "--state", str(folder)])

    def stored():
        with stored_pipeline(folder, Config(), "file") as pipeline:
            return {key: pipeline.models.baseline(key).frozen for key in pipeline.models}, len(pipeline.tracker.open())

    assert (run("freeze", "--all").output, stored()) == ("Froze 2 keys\n", ({"a": True, "b": True}, 1))
    assert (run("resume", "a").exit_code, stored()) == (0, ({"a": False, "b": True}, 1))
    assert (run("accept", "a").exit_code, stored()[1]) == (0, 0)
    assert (run("reset", "b").exit_code, stored()[0]) == (0, {"a": False})
    assert (run("reset", "b").exit_code, run("reset").exit_code, run("reset", "a", "--all").exit_code) == (2, 2, 2)


def test_a_reference_spares_new_keys_their_warm_up(tmp_path):
    fitted, path = Pipeline(Config(), "history"), tmp_path / "reference"
    fitted.process(rows(0, 800))
    archive.save_reference(path, Config(), {"": fitted.models.export("b")})
    config = Config.model_validate({"model": {"reference": path}})
    assert set(Pipeline(config, "file").process(rows(900)).result.status) == {"ok"}
    with pytest.raises(UserError, match=r"model\.normalize was False"):
        Pipeline(Config.model_validate({"model": {"reference": path, "normalize": True}}), "file")


def sealed(snapshot, body):
    """With the snapshot's format number, and a right checksum."""
    return snapshot[:6] + struct.pack("<I", zlib.crc32(body)) + body


def restore_or_refuse(data):
    pipeline = Pipeline(Config(), "file")
    with suppress(UnusableState):
        pipeline.restore(loads(data, Key))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.data())
def test_any_changed_byte_is_noticed(snapshot, data):
    at, flip = data.draw(st.integers(0, len(snapshot) - 1)), data.draw(st.integers(1, 255))
    assume(at != 4)  # The checksum does not cover the format number, and another one may be valid too.
    with pytest.raises(UnusableState):
        loads(snapshot[:at] + bytes([snapshot[at] ^ flip]) + snapshot[at + 1 :], Key)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.data())
def test_spliced_bytes_with_a_right_checksum_raise_only_the_expected_error(snapshot, data):
    body = snapshot[10:]
    at = data.draw(st.integers(0, 300) | st.integers(0, len(body)))
    restore_or_refuse(
        sealed(snapshot, body[:at] + data.draw(st.binary(max_size=8)) + body[at + data.draw(st.integers(0, 8)) :])
    )


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.data())
def test_any_replaced_field_raises_only_the_expected_error(snapshot, data):
    parent = tree = msgspec.msgpack.decode(snapshot[10:])
    while True:
        place = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
        if not (isinstance(parent[place], dict | list) and parent[place] and data.draw(st.integers(0, 4))):
            break
        parent = parent[place]
    leaves = st.none() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=3) | st.binary(max_size=16)
    parent[place] = data.draw(leaves | st.lists(leaves, max_size=3) | st.just({}))
    restore_or_refuse(sealed(snapshot, msgspec.msgpack.encode(tree)))
