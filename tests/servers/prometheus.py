"""A real Prometheus on loopback."""

import json
import shutil
import subprocess
from urllib.parse import urlencode
from urllib.request import urlopen

from tests.servers import free_port, unavailable, wait_until


def _program(name):
    return shutil.which(name) or unavailable(f"{name} is missing: apt-get install prometheus")


def promtool(*arguments, stdin=None):
    """Run promtool and fail with its output unless it passes."""
    done = subprocess.run([_program("promtool"), *arguments], input=stdin, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


class Prometheus:
    """Scrapes the `host:port` targets twice a second, as the job `mahalo`, for as long as the `with` block lasts."""

    def __init__(self, folder, *targets):
        self._folder, self._address = folder / "prometheus", f"127.0.0.1:{free_port()}"
        self._folder.mkdir()
        job = {"job_name": "mahalo", "scrape_interval": "500ms", "static_configs": [{"targets": targets}]}
        (self._folder / "config.yml").write_text(json.dumps({"scrape_configs": [job]}))

    def __enter__(self):
        command = [_program("prometheus"), "--config.file=config.yml", "--storage.tsdb.path=data"]
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                [*command, f"--web.listen-address={self._address}"], cwd=self._folder, stderr=log
            )
        try:
            wait_until(lambda: urlopen(f"http://{self._address}/-/ready", timeout=30).read(), "Prometheus to start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def query(self, expression):
        """The (labels, value) of each series that an expression gives now."""
        with urlopen(f"http://{self._address}/api/v1/query?{urlencode({'query': expression})}", timeout=30) as reply:
            return [(series["metric"], float(series["value"][1])) for series in json.load(reply)["data"]["result"]]

    def wait_for(self, expression):
        """The same, once there is any. Write the condition in PromQL: `mahalo_alarms_total == 12`."""
        return wait_until(lambda: self.query(expression), f"Prometheus to have {expression}")
