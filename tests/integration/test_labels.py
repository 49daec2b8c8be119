from contextlib import closing

from mahalo.incidents.similar import Weights
from mahalo.kafka import topics
from mahalo.kafka.cluster import Cluster
from mahalo.kafka.labels import LabelTopic
from tests.metric.plant import DISK, table
from tests.servers import wait_until
from tests.servers.service import host_records
from tests.servers.webhook import Webhook


def events(hook, event, count):
    def found(requests):
        return [request.json["data"] for request in requests if request.json["type"] == f"incident.{event}"]

    return found(hook.wait(lambda requests: len(found(requests)) >= count))


def test_a_label_outlives_the_service_and_reaches_the_alert_and_the_page(deploy):
    deployment = deploy({"incident.silent_after": "off"})
    with Webhook() as deployment.hook:
        first = deployment.start().ready()
        deployment.produce(host_records(400, hosts=2))
        deployment.settle(800)
        deployment.produce(host_records(100, hosts=2, start=400, faults=[(0, 410, 430)]))
        (past,) = events(deployment.hook, "resolved", 1)
        assert past["alarms"] >= 21  # Each record of the fault, and the filters' echo of it.
        first.stop()

        done = deployment.command("label", past["id"], "disk degraded")
        assert (done.exit_code, f"{past['alarms']} alarms" in done.output) == (0, True), done.output

        second = deployment.start().ready()
        deployment.produce(host_records(30, hosts=2, start=500, faults=[(1, 510, 530)]))
        new = events(deployment.hook, "opened", 2)[1]
        assert (new["key"], new["similar"][0]["incident"]) == ("h1", past["id"])
        assert 'Looks like: "disk degraded" (h0' in new["text"]
        wait_until(lambda: "disk degraded" in second.get("/status.json")[1], "the page to name the label")


def test_every_member_follows_changes(deploy, tmp_path):
    deployment = deploy()
    assert "No incident is labelled" in deployment.command("label", "--list").output
    assert deployment.command("label", "0123", "text").exit_code == 2
    with deployment.kafka.admin() as admin:
        assert not [topic for topic in admin.list_topics() if topic.startswith(deployment.group)]

    with closing(LabelTopic(deployment.config)) as one, closing(LabelTopic(deployment.config)) as other:

        def everywhere(condition):
            wait_until(lambda: condition(one.library.index) and condition(other.library.index), "both to follow")

        for topic in topics.own(deployment.config, 1):
            topics.prepare(Cluster(deployment.config.kafka), deployment.config, topic)
        one.follow()
        other.follow()
        history = tmp_path / "history.csv"
        table([("disk", DISK)]).with_row_index("ts", 1_700_000_000).write_csv(history)
        deployment.kafka.produce(f"{deployment.group}-labels", [{"key": b"\xff", "value": b"stray"}])
        id = deployment.command("label", "--from", str(history), "--column", "fault").stdout.split()[0]
        everywhere(lambda index: id in index.examples)
        LabelTopic(deployment.config).write({"weights": Weights(terms={"high:cpu": 0.5})})
        everywhere(lambda index: index.weights.terms)
        assert deployment.command("label", id, "--remove").exit_code == 0
        everywhere(lambda index: not index.examples)
