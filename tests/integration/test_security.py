"""TLS, SASL and permissions, and what is said when a connection cannot be made."""

import os
import time

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ACLResourcePatternType, ResourcePattern, ResourceType

from mahalo.kafka import connection
from tests.servers import free_port, wait_until
from tests.servers.kafka import PASSWORD, USER, Kafka
from tests.servers.service import host_records
from tests.servers.tokens import token_server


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
    assert "6: h0" in checked.output


def oauth(broker, server, secret="s3 cret/+"):
    login = {"token_url": server.url, "token_scope": "kafka"}
    return sasl(broker, "OAUTHBEARER", secret) | {f"kafka.{name}": value for name, value in login.items()}


def test_oauth_tokens_are_shared_and_renewed_before_they_expire(deploy, broker):
    with token_server(USER, "s3 cret/+", life=4) as server:
        detector = deploy(oauth(broker, server), Kafka(broker.address))
        began = time.monotonic()
        with detector.running():
            wait_until(lambda: len(server.forms) > 3)  # By now the first token has expired.
            detector.produce(host_records(3))
            detector.settle(18)
        assert len(server.forms) <= (time.monotonic() - began) / 2 + 1
        assert server.forms[0] == {"grant_type": "client_credentials", "scope": "kafka"}

        refused = deploy(oauth(broker, server, "wrong-secret"), Kafka(broker.address)).command("check")
    assert "cannot get a token from kafka.token_url: HTTP 401, invalid_client" in refused.output
    assert "wrong-secret" not in refused.output


def test_msk_iam_names_what_it_lacks_and_reaches_the_handshake(deploy, broker, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")  # So that nothing is asked but the test's broker.
    monkeypatch.setitem(connection._SHARED, "bootstrap_timeout_ms", 2000)
    login = {"sasl_mechanism": "AWS_MSK_IAM", "ca_file": str(broker.cert)}
    detector = deploy(settings(broker.sasl_address, "SASL_SSL", login), Kafka(broker.address))
    assert "set AWS_DEFAULT_REGION" in detector.command("check").output
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    assert "no AWS credentials" in detector.command("check").output
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    # Only Amazon's brokers know the mechanism. Ours hangs up as it refuses, and the client may see either first.
    refused = detector.command("check").output
    assert (
        "UnsupportedSaslMechanism" in refused or "hung up: check security_protocol SASL_SSL, sasl_mechanism" in refused
    )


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
        f"cannot create topic {detector.group}-state",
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
    unseen = [f"cannot see whether topic {detector.group}-{name} is compacted" for name in ("state", "labels")]
    wait_until(lambda: all(map(detector.command("check").output.__contains__, unseen)))
    refused = detector.start()
    assert refused.process.wait(120) == 2
    assert unseen[0] in refused.log
    detector.settings["kafka.assume_compacted"] = True
    with detector.running():
        detector.settle(18)

    detector.settings["kafka.assume_compacted"] = False
    detector.produce(host_records(3, start=3))
    for name in "state", "labels":
        allow(USER, ResourceType.TOPIC, f"{detector.group}-{name}", "DESCRIBE_CONFIGS")
    wait_until(lambda: detector.command("check").exit_code == 0)
    member = detector.start()
    detector.settle(36)
    member.stop()
    assert PASSWORD not in member.log
