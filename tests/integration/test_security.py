"""TLS, SASL and permissions, and what is said when a connection cannot be made."""

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ACLResourcePatternType, ResourcePattern, ResourceType

from mahalo.kafka import connection
from tests.servers import free_port, wait_until
from tests.servers.kafka import PASSWORD, USER, Kafka
from tests.servers.service import host_records


def sasl(broker, mechanism="PLAIN", password=PASSWORD):
    login = {"sasl_mechanism": mechanism, "username": USER, "password": password, "ca_file": str(broker.cert)}
    return settings(broker.sasl_address, "SASL_SSL", login)


def tls(broker, **changes):
    files = {"ca_file": str(broker.cert), "cert_file": str(broker.cert), "key_file": str(broker.key)}
    return settings(broker.tls_address, "SSL", files | changes)


def settings(address, protocol="PLAINTEXT", more=()):
    return {f"kafka.{name}": value for name, value in dict(more, brokers=[address], security_protocol=protocol).items()}


@pytest.mark.parametrize("way", ["certificate", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_each_way_to_log_in(deploy, broker, way):
    detector = deploy(tls(broker) if way == "certificate" else sasl(broker, way), Kafka(broker.address))
    detector.produce(host_records(3))
    checked = detector.command("check")
    assert checked.exit_code == 0, checked.output
    assert "6 keys" in checked.output


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        # The broker hangs up as it refuses, and the client may see either first. Both messages name the password.
        (lambda broker: sasl(broker, password="wrong-secret"), " password"),
        (lambda broker: sasl(broker, "SCRAM-SHA-512", "wrong-secret"), " password"),
        (lambda broker: tls(broker, ca_file=None), "TLS with"),
        (lambda broker: tls(broker, cert_file=None, key_file=None), "cert_file"),
        (lambda broker: tls(broker, key_file=str(broker.cert)), "key_file"),
        (lambda broker: settings(broker.tls_address), "security_protocol PLAINTEXT"),
        (lambda broker: settings(f"127.0.0.1:{free_port()}"), "cannot reach Kafka at 127.0.0.1"),
        (lambda broker: {"kafka.topic": "no-such-topic"}, "topic no-such-topic does not exist"),
        (lambda broker: {"kafka.client.sesion_timeout_ms": 1}, "did you mean session_timeout_ms"),
        (lambda broker: {"kafka.client.enable_auto_commit": True}, "cannot be set"),
    ],
)
def test_a_mistake_is_named(deploy, broker, monkeypatch, mistake, message):
    monkeypatch.setitem(connection._SHARED, "bootstrap_timeout_ms", 4000 if "password" in message else 1500)
    checked = deploy(mistake(broker), Kafka(broker.address)).command("check")
    assert checked.exit_code in (1, 2)
    assert message in checked.output
    assert "wrong-secret" not in checked.output


def test_the_documented_permissions_suffice_and_a_missing_one_is_named(deploy, broker):
    detector = deploy(sasl(broker, "SCRAM-SHA-256") | {"kafka.results_topic": None}, Kafka(broker.address))
    detector.produce(host_records(3))

    def allow(user, kind, name, *operations):
        pattern = ResourcePattern(kind, name, ACLResourcePatternType.PREFIXED)
        acls = [ACL(f"User:{user}", "*", ACLOperation[it], ACLPermissionType.ALLOW, pattern) for it in operations]
        with detector.kafka.admin() as admin:
            assert not admin.create_acls(acls)["failed"]

    # The test broker is open until a resource has a rule.
    for kind in ResourceType.TOPIC, ResourceType.GROUP, ResourceType.TRANSACTIONAL_ID:
        allow("someone-else", kind, detector.topic, "DESCRIBE")
    with detector.kafka.admin() as admin:
        cluster = ResourcePattern(ResourceType.CLUSTER, "kafka-cluster")
        admin.create_acls([ACL("User:someone-else", "*", ACLOperation.DESCRIBE, ACLPermissionType.ALLOW, cluster)])
    allow(USER, ResourceType.TOPIC, detector.topic, "DESCRIBE")
    wait_until(lambda: detector.command("check").exit_code == 1)
    report = detector.command("check").output
    for part in (
        f"Read on topic {detector.topic}",
        "-state does not exist and cannot be created",
        "use group",
        "transactional",
    ):
        assert part in report
    refused = detector.start()
    assert refused.process.wait(120) == 1
    assert "needs the Create permission" in refused.log

    allow(USER, ResourceType.TOPIC, detector.topic, "READ")
    allow(USER, ResourceType.TOPIC, detector.group, "CREATE", "READ", "WRITE")
    allow(USER, ResourceType.GROUP, detector.group, "READ")
    allow(USER, ResourceType.TRANSACTIONAL_ID, detector.group, "WRITE")
    wait_until(lambda: detector.command("check").exit_code == 0)
    member = detector.start()
    detector.settle(18)
    member.stop()
    assert PASSWORD not in member.log
