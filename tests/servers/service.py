"""`mahalo run` as a process, records to feed it, and the results that an uninterrupted run gives."""

import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pytest
from click.testing import CliRunner
from kafka.errors import RetriableError

from mahalo import Detector, results
from mahalo.cli import main
from mahalo.config import Config
from mahalo.kafka import reader
from mahalo.kafka.cluster import Cluster
from mahalo.observe.monitor import Monitor
from mahalo.pipeline import Pipeline
from mahalo.service import run as service
from tests.servers import free_port, wait_until

HASTY = {
    "kafka.client.session_timeout_ms": 2500,
    "kafka.client.heartbeat_interval_ms": 250,
    "kafka.client.metadata_max_age_ms": 1000,
}
"""So that tests wait less for the group to notice a change."""


def host_records(steps, hosts=6, width=4, start=0, faults=()):
    """Each host's record for each step, as `Kafka.produce` takes them. A fault is (host, first step, last step)."""
    messages = []
    for step in range(start, start + steps):
        values = np.random.default_rng(step).normal(10, 1, (hosts, width))
        for host, first, last in faults:
            values[host, 0] += 15 * (first <= step <= last)
        for host, row in enumerate(values.round(4).tolist()):
            record = {"host": f"h{host}", "ts": 1_700_000_000 + step} | {f"x{i}": x for i, x in enumerate(row)}
            messages.append({"key": f"h{host}".encode(), "value": json.dumps(record).encode()})
    return messages


class Process:
    def __init__(self, arguments, environment, log):
        self.url, self._log = f"http://127.0.0.1:{(port := free_port())}", log
        command = [sys.executable, "-m", "mahalo", "run", "--port", str(port), *arguments]
        with log.open("w") as output:
            self.process = subprocess.Popen(command, env=os.environ | environment, stderr=output)

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path):
        """The status and text of a page."""
        assert self.process.poll() is None, self.log
        try:
            with urlopen(self.url + path, timeout=30) as reply:
                return reply.status, reply.read().decode()
        except HTTPError as reply:
            return reply.code, reply.read().decode()

    def metric(self, name, label=""):
        """The sum of the series whose labels contain `label`."""
        return sum(map(float, re.findall(rf"^{name}{{.*{label}.*}} (\S+)$", self.get("/metrics")[1], re.MULTILINE)))

    def ready(self):
        wait_until(lambda: self.get("/readyz")[0] == 200, "mahalo run to be ready")
        return self

    def logged(self, text):
        wait_until(lambda: text in self.log or self.process.poll() is not None, f"the log to say {text!r}")
        assert text in self.log

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()


class Deployment:
    """One detector's topics, settings and processes. Settings are named like "state.max_keys"."""

    def __init__(self, kafka, folder, partitions=1, topic_configs=None, replicas=1, **settings):
        self.kafka, self._folder, self.processes = kafka, folder, []
        self.topic = kafka.topic(partitions, topic_configs, replicas)
        self.group, self.results_topic = f"{self.topic}-group", f"{self.topic}-results"
        self.settings = {
            "kafka.brokers": [kafka.address],
            "kafka.topic": self.topic,
            "kafka.group": self.group,
            "kafka.results_topic": self.results_topic,
            **HASTY,
            "input.key": "host",
            "input.time": "ts",
            **settings,
        }
        self.hook = None

    @property
    def file(self):
        lines = [f"{name} = {json.dumps(value)}" for name, value in self.settings.items() if value is not None]
        lines += ["[[notify]]", 'format = "json"', f'url = "{self.hook.url}"'] if self.hook else []
        path = self._folder / f"{self.topic}-{len(self.processes)}.toml"
        path.write_text("\n".join(lines))
        return str(path)

    @property
    def config(self):
        return Config.load(self.file)

    def start(self, *arguments, **environment):
        log = self._folder / f"{self.topic}-{len(self.processes)}.log"
        self.processes.append(Process(["-c", self.file, *arguments], environment, log))
        return self.processes[-1]

    @contextmanager
    def running(self, **options):
        """The service on a thread, which starts sooner than a process."""
        config, stop = self.config, threading.Event()
        with ThreadPoolExecutor() as pool:
            ended = pool.submit(service.run, config, Monitor(config), stop=stop, **options)
            try:
                yield ended
            finally:
                stop.set()
                ended.result()

    def command(self, *arguments):
        return CliRunner().invoke(main, [*arguments, "-c", self.file])

    def produce(self, messages, **settings):
        self.kafka.produce(self.topic, messages, **settings)

    def results(self):
        return [json.loads(message.value) for message in self.kafka.read(self.results_topic)]

    def committed(self):
        with self.kafka.admin() as admin, suppress(RetriableError):
            return sum(position.offset for position in admin.list_group_offsets(self.group)[self.group].values())
        return -1

    def settle(self, offsets):
        """Wait until the group's committed offsets add up to this."""
        wait_until(lambda: self.committed() == offsets, f"{offsets} messages to be committed")

    def uninterrupted(self):
        """The results and incidents of one pass over the topic, with no snapshots and no group."""
        config, pipelines, rows, incidents = self.config, {}, [], []
        config = config.for_partition(Cluster(config.kafka).partition_count(self.topic))
        for source, batch, timestamps in reader.read(config):
            pipeline = pipelines[source] = pipelines.get(source) or Pipeline(config, source)
            for outcome in pipeline.feed(batch, timestamps):
                rows += map(json.loads, results.messages(outcome.batch, outcome.result, source))
                incidents += outcome.incidents
        return rows, incidents

    def close(self):
        for process in self.processes:
            process.kill()


def assert_same_results(actual, expected):
    """Repeats are allowed, but each must be right."""
    by_id = {row["id"]: row for row in expected}
    assert {row["id"] for row in actual} == by_id.keys()
    assert any(row["status"] == "ok" for row in expected)
    for row in actual:
        want = by_id[row["id"]]
        assert row == want or row == want | {n: pytest.approx(want[n], rel=1e-9) for n in ("distance", "score")}


def pytest_collection_finish(session):
    """Fill Numba's cache, outside any test's time limit. Otherwise each member of a cold run compiles for itself."""
    if any("deploy" in item.fixturenames for item in session.items) and not session.config.option.collectonly:
        Detector().process(np.random.default_rng(0).normal(size=(300, 2)))
        Detector(interval="1s").process([[1.0]], times=[0])


@pytest.fixture
def deploy(request, tmp_path):
    """Makes `Deployment`s, and ends their processes afterwards."""

    def deploy(settings=None, kafka=None, **options):
        deployment = Deployment(kafka or request.getfixturevalue("kafka"), tmp_path, **options, **(settings or {}))
        request.addfinalizer(deployment.close)
        return deployment

    return deploy
