"""The compose stack's commands, without containers, and with a second member."""

import json
import uuid
from math import isfinite
from pathlib import Path
from urllib.parse import urlsplit

from mahalo.demo.simulation import HOSTS
from mahalo.demo.topic import PARTITIONS
from tests.demo.running import running
from tests.observe.made_up import get
from tests.servers import wait_until
from tests.servers.prometheus import Prometheus, promtool
from tests.servers.webhook import Webhook

DEPLOY = Path(__file__).parents[2] / "deploy"


def queries():
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    return {
        panel["title"]: [
            target["expr"].replace("$detector", "demo").replace("$__rate_interval", "1m") for target in panel["targets"]
        ]
        for panel in panels
        if panel["type"] != "row"
    }


def test_every_panel_has_data_and_adds_up_over_members(kafka, tmp_path):
    panels, config = queries(), tmp_path / "demo.toml"
    run = "run", "-c", config, "--brokers", kafka.address, "--group", uuid.uuid4().hex, "--port", "0"
    with Webhook() as receiver, running("demo", "--brokers", kafka.address, "--produce-only") as producer:
        config.write_text((DEPLOY / "demo.toml").read_text().replace("http://alertmanager:9093", receiver.url))
        producer.prints("Sending")
        with (
            running(*run) as first,
            running(*run) as second,
            Prometheus(tmp_path, urlsplit(first.url).netloc, urlsplit(second.url).netloc).running() as prometheus,
        ):
            prometheus.wait_for(f"count(mahalo_partitions > 0) == 2 and sum(mahalo_partitions) == {PARTITIONS}")
            prometheus.wait_for(f"{panels['Keys ready'][0]} + {panels['Keys warming'][0]} == {len(HOSTS)}")
            prometheus.wait_for(f"{panels['Members ready'][0]} == 2")
            prometheus.wait_for(f"{panels['Open incidents'][0]} == count({panels['Worst open incidents'][0]})")
            prometheus.wait_for('mahalo_notifications_total{outcome="delivered"} > 0')
            for query in (query for queries in panels.values() for query in queries):
                wait_until(lambda q=query: any(isfinite(value) for _, value in prometheus.query(q)), query)
            promtool("check", "metrics", stdin=get(f"{first.url}metrics"))
