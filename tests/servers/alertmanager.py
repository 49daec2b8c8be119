"""A real Alertmanager on loopback, with clustering off."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from urllib.request import urlopen

from tests.servers import free_port, unavailable, wait_until


class Alertmanager:
    """Passes every alert on to the webhook at `route_to`. Each run has the same address."""

    def __init__(self, folder, route_to):
        self._folder, self._address = folder, f"127.0.0.1:{free_port()}"
        self.url = f"http://{self._address}"
        route = {"receiver": "hook", "group_by": ["..."], "group_wait": "0s", "group_interval": "200ms"}
        config = {"route": route, "receivers": [{"name": "hook", "webhook_configs": [{"url": route_to}]}]}
        (folder / "alertmanager.yml").write_text(json.dumps(config))

    @contextmanager
    def running(self):
        program = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
        if not program:
            unavailable("Alertmanager is missing: apt-get install prometheus-alertmanager")
        options = ["--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="]
        with (self._folder / "alertmanager.log").open("w") as log:
            command = [program, *options, f"--web.listen-address={self._address}"]
            process = subprocess.Popen(command, cwd=self._folder, stderr=log)
        try:
            wait_until(lambda: self.firing() is not None, "Alertmanager to start")
            yield self
        finally:
            process.kill()
            process.wait()

    def firing(self):
        with urlopen(f"{self.url}/api/v2/alerts", timeout=30) as reply:
            return json.load(reply)
