import time

from mahalo.config import Config
from mahalo.notify.alertmanager import Alertmanager as Sender
from mahalo.notify.notifier import Notifier
from tests.incidents.scripted import incident
from tests.servers import wait_until
from tests.servers.prometheus import Alertmanager
from tests.servers.webhook import Webhook


def severities(server):
    return sorted((alert["labels"].get("key", ""), alert["labels"]["severity"]) for alert in server.firing())


def test_alerts_fire_escalate_and_resolve(tmp_path):
    with Webhook() as hook, Alertmanager(tmp_path, hook.url).running() as server:
        notifier = Notifier(Config(notify=[{"format": "alertmanager", "url": server.url}]))
        usual, odd = incident("web"), [incident('a"\n{ü}', started=time.time() + 9e9), incident("", started=None)]
        notifier.send([usual, *odd])
        hook.wait(3)
        assert severities(server) == [("", "warning"), ('a"\\n{ü}', "warning"), ("web", "warning")]
        assert all("disk.await_ms" in alert["annotations"]["description"] for alert in server.firing())

        critical = usual.revised(severity="critical")
        notifier.send([critical, *(each.revised(resolution="recovered") for each in odd)])
        wait_until(lambda: severities(server) == [("web", "critical")], "the escalation")
        hook.wait(lambda requests: any(each.json["commonLabels"]["severity"] == "critical" for each in requests))

        notifier.send([critical.revised(resolution="accepted")])
        hook.wait(lambda requests: sum(each.json["status"] == "resolved" for each in requests) == 4)
        assert server.firing() == []
        notifier.close()
    assert notifier.deliveries()["alertmanager"]["failed"] == 0


def test_a_restarted_alertmanager_is_reminded_even_by_the_next_owner(tmp_path, monkeypatch):
    monkeypatch.setattr(Sender, "REPEAT", 0.2)
    with Webhook() as hook:
        server, opened = Alertmanager(tmp_path, hook.url), incident("web")
        config = Config(notify=[{"format": "alertmanager", "url": f"{server.url}/api/v2/alerts"}])
        first, second = Notifier(config), Notifier(config)
        with server.running():
            first.send([opened])
            wait_until(lambda: not first.deliveries()["alertmanager"]["pending"])
            second.restore(opened.source, first.export(opened.source), [opened])
            first.close()
            wait_until(lambda: second.deliveries()["alertmanager"]["delivered"])
        with server.running():
            wait_until(lambda: severities(server) == [("web", "warning")], "the reminder")
            second.close()


def test_a_keys_labels_are_passed_on_and_never_replace_the_detectors(tmp_path):
    with Webhook() as hook, Alertmanager(tmp_path, hook.url).running() as server:
        notifier = Notifier(Config(notify=[{"format": "alertmanager", "url": server.url}]))
        opened = incident("web").changed(labels={"team": "shop", "k8s.pod-name": "p", "2nd": "x", "severity": "none"})
        notifier.send([opened])
        [alert] = wait_until(server.firing)
        expected = {
            "team": "shop",
            "k8s_pod_name": "p",
            "_2nd": "x",
            "exported_severity": "none",
            "severity": "warning",
        }
        assert alert["labels"].items() >= expected.items()
        notifier.send([opened.revised(labels={"team": "storage"})])
        wait_until(lambda: [each["labels"]["team"] for each in server.firing()] == ["storage"], "the new team")
        notifier.close()
