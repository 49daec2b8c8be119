"""A real Prometheus and a real Alertmanager on loopback."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import requests

from tests.servers import free_port, listening, unavailable, wait_until


def promtool(*arguments, stdin=None):
    """Run promtool and fail with its output unless it passes."""
    program = shutil.which("promtool") or unavailable("promtool is missing: apt-get install prometheus")
    done = subprocess.run([program, *arguments], input=stdin, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


class _Server:
    """Has the same address each time it runs."""

    def __init__(self, folder, config):
        self._folder, self._address = folder / self.name, f"127.0.0.1:{free_port()}"
        self.url = f"http://{self._address}"
        self._folder.mkdir()
        (self._folder / "config.yml").write_text(json.dumps(config))

    @contextmanager
    def running(self):
        if not (program := shutil.which(self.package) or shutil.which(self.name)):
            unavailable(f"{self.name} is missing: apt-get install {self.package}")
        command = [program, "--config.file=config.yml", f"--web.listen-address={self._address}", *self.options]
        with (self._folder / "log").open("w") as log:
            process = subprocess.Popen(command, cwd=self._folder, stderr=log)
        try:
            wait_until(lambda: self._get("-/ready"), f"{self.name} to start")
            yield self
        finally:
            process.kill()
            process.wait()

    def _get(self, path, **parameters):
        reply = requests.get(f"{self.url}/{path}", parameters, timeout=30)
        reply.raise_for_status()
        return reply


class Prometheus(_Server):
    """Scrapes the `host:port` targets twice a second, as the job `mahalo`."""

    name, package, options = "prometheus", "prometheus", ["--storage.tsdb.path=data"]

    def __init__(self, folder, *targets):
        job = {"job_name": "mahalo", "scrape_interval": "500ms", "static_configs": [{"targets": targets}]}
        super().__init__(folder, {"scrape_configs": [job]})

    def query(self, expression):
        """The (labels, value) of each series that an expression gives now."""
        found = self._get("api/v1/query", query=expression).json()["data"]["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def wait_for(self, expression):
        """The same, once there is any. Write the condition in PromQL: `mahalo_alarms_total == 12`."""
        return wait_until(lambda: self.query(expression), f"Prometheus to have {expression}")


@contextmanager
def node_exporter(*collectors):
    """This machine's metrics, at the `host:port` that it yields."""
    program = shutil.which("prometheus-node-exporter") or shutil.which("node_exporter")
    if not program:
        unavailable("node-exporter is missing: apt-get install prometheus-node-exporter")
    port = free_port()
    options = [
        f"--web.listen-address=127.0.0.1:{port}",
        "--collector.disable-defaults",
        "--web.disable-exporter-metrics",
    ]
    process = subprocess.Popen(
        [program, *options, *(f"--collector.{name}" for name in collectors)], stderr=subprocess.DEVNULL
    )
    try:
        wait_until(lambda: listening(port), "node-exporter to start")
        yield f"127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


class Alertmanager(_Server):
    """Passes every alert on to the webhook at `route_to`. Clustering is off."""

    name, package = "alertmanager", "prometheus-alertmanager"
    options = ["--storage.path=data", "--cluster.listen-address="]

    def __init__(self, folder, route_to):
        route = {"receiver": "hook", "group_by": ["..."], "group_wait": "0s", "group_interval": "200ms"}
        receiver = {"name": "hook", "webhook_configs": [{"url": route_to}]}
        super().__init__(folder, {"route": route, "receivers": [receiver]})

    def firing(self):
        return self._get("api/v2/alerts").json()
