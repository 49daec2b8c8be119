import json
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from pydantic import ByteSize, TypeAdapter

from mahalo.cli import main
from mahalo.config import Config
from mahalo.demo.run import demo_config
from mahalo.observe.server import serve
from tests.observe.made_up import get, monitor
from tests.servers import unavailable
from tests.servers.prometheus import promtool

ROOT = Path(__file__).parents[2]
PROMETHEUS = ROOT / "deploy/prometheus"


@pytest.fixture(scope="module")
def metrics():
    with serve(monitor()) as url:
        return set(re.findall(r"^# TYPE (\w+)", get(f"{url}metrics"), re.MULTILINE))


def named_in(path):
    return {name.removesuffix("_bucket") for name in re.findall(r"mahalo_[a-z_]+", path.read_text())}


def parses(arguments):
    name, *rest = arguments
    return main.commands[name].make_context(name, rest)


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")
def test_the_committed_dashboard_is_what_its_script_builds():
    script = runpy.run_path(ROOT / "deploy/grafana/dashboard.py")
    assert json.loads(script["TARGET"].read_text()) == json.loads(script["build"]())


def test_promtool_accepts_the_config_and_the_rules_pass_their_tests():
    promtool("check", "config", PROMETHEUS / "prometheus.yml")
    promtool("test", "rules", PROMETHEUS / "rules.test.yml")


def test_amtool_accepts_the_config():
    amtool = shutil.which("amtool") or unavailable("amtool is missing: apt-get install prometheus-alertmanager")
    subprocess.run([amtool, "check-config", PROMETHEUS / "alertmanager.yml"], check=True)


def test_every_alert_has_a_test_and_a_runbook_entry():
    alerts = set(re.findall(r"alert: (\w+)", (PROMETHEUS / "rules.yml").read_text()))
    assert alerts == set(re.findall(r"alertname: (\w+)", (PROMETHEUS / "rules.test.yml").read_text()))
    assert alerts == set(re.findall(r"^## (\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE))


def test_rules_and_docs_name_the_metrics_that_exist(metrics):
    assert named_in(PROMETHEUS / "rules.yml") | named_in(ROOT / "docs/runbook.md") <= metrics
    assert named_in(ROOT / "docs/monitoring.md") == {name for name in metrics if name.startswith("mahalo_")}


def test_the_compose_stack_is_valid_and_on_loopback_only():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(compose[0]) or subprocess.run([*compose, "version"], capture_output=True).returncode:
        unavailable("docker compose is missing: install Docker, or docker-compose from conda-forge")
    services = yaml.safe_load(subprocess.check_output([*compose, "config"], cwd=ROOT))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    mounts = [volume for service in services.values() for volume in service.get("volumes", [])]
    assert all(Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind")
    assert parses(services["producer"]["command"]).params["produce_only"]
    assert parses(services["detector"]["command"]).params["config_file"].name == "demo.toml"


def test_the_compose_detector_has_the_settings_of_the_demo():
    shipped = Config.load(ROOT / "deploy/demo.toml")
    assert shipped.model_copy(update={"notify": []}) == demo_config(Config(), "kafka:19092")


def test_the_kubernetes_manifests_fit_the_schemas_and_the_command(tmp_path):
    resources = {it["kind"]: it for it in yaml.safe_load_all((ROOT / "deploy/kubernetes/mahalo.yaml").read_text())}
    for resource in resources.values():
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)
    (container,) = resources["Deployment"]["spec"]["template"]["spec"]["containers"]
    file = tmp_path / parses(container["args"]).params["config_file"].name
    file.write_text(resources["ConfigMap"]["data"][file.name])
    assert container["ports"][0]["containerPort"] == Config.load(file).http.port
    limit = TypeAdapter(ByteSize).validate_python(container["resources"]["limits"]["memory"] + "B")
    assert 3 * Config.load(file).state.max_memory + 600e6 <= limit
