import json

from click.testing import CliRunner

from mahalo.cli import main
from tests.servers.webhook import Webhook


def run(tmp_path, *receivers, brokers=()):
    tables = ("[[notify]]\n" + "".join(f'{name} = "{value}"\n' for name, value in each.items()) for each in receivers)
    (tmp_path / "mahalo.toml").write_text("".join(tables))
    return CliRunner().invoke(main, ["test-alert", "-c", str(tmp_path / "mahalo.toml"), *brokers])


def test_each_receiver_is_tried_and_a_failure_is_named_without_its_url(tmp_path):
    with Webhook(status=403) as broken, Webhook() as hook:
        done = run(tmp_path, {"format": "slack", "url": f"{broken.url}/hush"}, {"url": hook.url})
    assert (done.exit_code, done.stdout) == (1, "slack: failed: HTTP 403\njson: delivered\n")
    assert "hush" not in done.output
    assert [each.json["type"] for each in hook.requests] == ["incident.opened", "incident.resolved"]


def test_a_config_without_receivers_is_a_mistake(tmp_path):
    done = run(tmp_path)
    assert done.exit_code == 2
    assert "[[notify]]" in done.stderr


def test_a_topic_is_tried(tmp_path, kafka):
    topic = kafka.topic()
    done = run(tmp_path, {"format": "kafka", "topic": topic}, brokers=["--brokers", kafka.address])
    assert (done.exit_code, done.stdout) == (0, "kafka: delivered\n")
    assert [json.loads(each.value)["type"] for each in kafka.read(topic)] == ["incident.opened", "incident.resolved"]
