import json
from collections import Counter

import pytest
from click.testing import CliRunner

from mahalo.cli import main
from mahalo.config import Config
from mahalo.demo.run import demo_config
from mahalo.demo.simulation import CALM, CYCLE, DISK, HISTORY, HOSTS, LEAK, RELEASE, SPIN, Simulation
from mahalo.pipeline import Pipeline
from tests.demo.running import running
from tests.observe.made_up import get, scrape
from tests.servers import wait_until


def test_the_demo_starts_with_an_explained_incident_and_serves_it():
    with running("demo", "--port", "0") as demo:
        demo.prints(rf'FIRING demo / .*\n(  .*\n)+Looks like: "{DISK.name}"')
        status = wait_until(lambda: (now := json.loads(get(f"{demo.url}status.json")))["worst"] and now)
        assert demo.prints(status["worst"][0]["id"])
        assert status["recent"]
        values = scrape(demo.url)
        assert values["keys", "ready"] + values["keys", "warming"] == len(HOSTS)
        assert values["alarms_total",] > 0


def test_it_ends_by_itself_after_its_duration():
    done = CliRunner().invoke(main, ["demo", "--duration", "0", "--port", "0"])
    assert done.exit_code == 0, done.output
    assert "FIRING" in done.stdout
    assert "Status page: http://127.0.0.1:" in done.stderr


def test_each_kind_of_fault_and_nothing_else_becomes_an_incident_with_its_cause():
    simulation, pipeline = Simulation(0), Pipeline(demo_config(Config(), None), "simulation")
    batch = simulation.advance(HISTORY + 2 * CYCLE)
    resolved = [each for each in pipeline.process(batch).incidents if each.resolution and each.started >= CALM]
    faults = [simulation.faults[incident.offset] for incident in resolved]
    counts = Counter(faults)
    assert counts.pop(SPIN.name) >= 4  # Of 6: it is the faintest.
    assert counts == {LEAK.name: 3, DISK.name: 5, RELEASE.name: 2}
    for name, incident in zip(faults, resolved, strict=True):
        (fault,) = (fault for fault in (SPIN, LEAK, DISK, RELEASE) if fault.name == name)
        assert incident.causes[0].feature in fault.factors
        assert incident.causes[0].relationship or fault != SPIN
        assert incident.resolution == ("adopted" if fault == RELEASE else "recovered")


def test_made_up_records_reach_none_of_the_users_topics_or_receivers():
    kafka = {"brokers": "live:9092", "topic": "real", "group": "real", "results_topic": "out", "client": {"a": 1}}
    given = Config(kafka=kafka, state={"topic": "kept"}, notify=[{"url": "http://127.0.0.1/"}], http={"port": 1})
    assert demo_config(given, None) == demo_config(Config(kafka={"client": {"a": 1}}, http={"port": 1}), None)
    assert demo_config(given, None).kafka.brokers == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--produce-only"], "needs --brokers"),
        (["--write", "hosts.parquet"], "ends in .csv"),
        (["--duration", "-1"], "--duration"),
        (["--port", "70000"], "http.port"),
    ],
)
def test_a_wrong_call_is_explained(arguments, message):
    done = CliRunner().invoke(main, ["demo", *arguments])
    assert done.exit_code == 2
    assert message in done.stderr
