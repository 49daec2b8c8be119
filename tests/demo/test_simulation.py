import numpy as np
import polars as pl
from click.testing import CliRunner

from mahalo.cli import main
from mahalo.demo.simulation import FEATURES, HISTORY, HOSTS, SCRIPT, SPIN, Simulation


def test_records_do_not_depend_on_how_steps_are_batched():
    whole, simulation = Simulation(100).advance(920), Simulation(100)
    parts = [simulation.advance(steps) for steps in (1, 899, 20)]
    for column in ("values", "times", "offsets"):
        np.testing.assert_array_equal(np.concatenate([getattr(part, column) for part in parts]), getattr(whole, column))


def test_a_runaway_worker_keeps_every_feature_within_its_usual_range():
    simulation = Simulation(0)
    batch = simulation.advance(HISTORY)
    faults = np.array(simulation.faults)
    hosts = set(batch.keys.codes[faults == SPIN.name])
    assert hosts
    for host in hosts:
        clean, broken = (batch.values[(batch.keys.codes == host) & (faults == name)] for name in ("", SPIN.name))
        assert np.all((np.nanmin(clean, 0) < broken.mean(0)) & (broken.mean(0) < np.nanmax(clean, 0)))


def test_the_sample_file_holds_two_days_with_their_faults_named(tmp_path):
    done = CliRunner().invoke(main, ["demo", "--write", str(tmp_path / "hosts.csv")])
    assert done.exit_code == 0, done.output
    table = pl.read_csv(tmp_path / "hosts.csv")
    assert table.columns == ["ts", "host", *FEATURES, "fault"]
    assert (table["ts"].n_unique(), set(table["host"])) == (2 * 24 * 60, set(HOSTS))
    assert set(table["fault"].drop_nulls()) == {fault.name for fault in SCRIPT.values()}
    assert np.isfinite(table.select(list(FEATURES)).to_numpy()).all()
