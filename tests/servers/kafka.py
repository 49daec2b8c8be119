"""Apache Kafka, from its own jars. `python -m tests.servers.kafka [PORT]` runs one node in the foreground."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from tests.servers import CACHE, free_port, listening, unavailable, wait_until

VERSION = "4.3.1"
USER, PASSWORD = "ada", "correct-horse"
POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>mahalo</groupId><artifactId>test-broker</artifactId><version>1</version>
<dependencies><dependency>
<groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
</dependency></dependencies></project>"""
JAVA = ["java", "-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xshare:auto"]
PROPERTIES = """
process.roles=broker,controller
node.id={node}
log.dirs={folder}/data
controller.quorum.voters={voters}
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
listeners={listeners}
advertised.listeners={listeners}
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
ssl.keystore.type=PEM
ssl.keystore.location={folder}/identity.pem
ssl.truststore.type=PEM
ssl.truststore.location={folder}/cert.pem
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
listener.name.sasl_ssl.plain.sasl.jaas.config={login}.plain.PlainLoginModule required user_{user}="{password}";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={login}.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={login}.scram.ScramLoginModule required;
listener.name.sasl_ssl.oauthbearer.sasl.jaas.config={login}.oauthbearer.OAuthBearerLoginModule required \\
    unsecuredLoginStringClaim_sub="broker";
listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms=3600000
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
allow.everyone.if.no.acl.found=true
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.session.timeout.ms=2000
broker.heartbeat.interval.ms=200
log.cleaner.backoff.ms=500
log.cleaner.dedupe.buffer.size=16777216
"""
THREE_NODES = """
offsets.topic.num.partitions=3
offsets.topic.replication.factor=3
transaction.state.log.num.partitions=6
transaction.state.log.replication.factor=3
transaction.state.log.min.isr=2
broker.session.timeout.ms=9000
broker.heartbeat.interval.ms=2000
leader.imbalance.check.interval.seconds=5
"""
"""A node is given up after Kafka's default time. One that is back soon leads again, so each fault meets a leader."""


def jars():
    """The broker's class path, fetched on first use."""
    home = CACHE / f"kafka-{VERSION}"
    if not shutil.which("java") or not (home.exists() or shutil.which("mvn")):
        unavailable("install Java 17 and Maven (Debian: default-jre-headless maven), or set MAHALO_TEST_KAFKA")
    if not home.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            Path(work, "pom.xml").write_text(POM)
            fetch = ["mvn", "-B", "dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=jars"]
            done = subprocess.run(fetch, cwd=work, capture_output=True, text=True)
            if done.returncode:
                unavailable(f"Maven could not fetch Kafka {VERSION}; set MAHALO_TEST_KAFKA\n{done.stdout[-1000:]}")
            Path(work, "jars").rename(home)
    return f"{home}/*"


class Broker:
    """Listens in plain text at `address`, with client certificates at `tls_address`, with SASL at `sasl_address`."""

    def __init__(self, folder, port=None, node=0, controllers=None):
        """`controllers` has a port for each node of the cluster."""
        self.folder, self.port, controllers = folder, port or free_port(), controllers or [free_port()]
        ports = {"PLAINTEXT": self.port, "SSL": free_port(), "SASL_SSL": free_port(), "CONTROLLER": controllers[node]}
        self.address, self.tls_address, self.sasl_address, _ = (f"127.0.0.1:{port}" for port in ports.values())
        self.java = [*JAVA, "-cp", jars()]
        self.cert, self.key = self._certify()
        self.properties = folder / "kafka.properties"
        self.properties.write_text(
            PROPERTIES.format(
                folder=folder,
                node=node,
                voters=",".join(f"{number}@127.0.0.1:{port}" for number, port in enumerate(controllers)),
                listeners=",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items()),
                login="org.apache.kafka.common.security",
                user=USER,
                password=PASSWORD,
            )
            + (THREE_NODES if len(controllers) > 1 else "")
        )
        users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
        storage = ["kafka.tools.StorageTool", "format", "-t", "bWFoYWxvLXRlc3Qta2Fmaw", *users]
        subprocess.run([*self.java, *storage, "-c", self.properties], check=True, capture_output=True)

    def _certify(self):
        """One self-signed certificate serves as authority, server and client."""
        if not shutil.which("openssl"):
            unavailable("install openssl, or set MAHALO_TEST_KAFKA")
        cert, key = self.folder / "cert.pem", self.folder / "key.pem"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
        (self.folder / "identity.pem").write_text(key.read_text() + cert.read_text())
        return cert, key

    def launch(self):
        with (self.folder / "kafka.log").open("a") as output:
            self.process = subprocess.Popen([*self.java, "kafka.Kafka", self.properties], stdout=output, stderr=output)

    def start(self):
        self.launch()
        self.wait()

    def wait(self):
        log = self.folder / "kafka.log"
        wait_until(lambda: listening(self.port) or self.process.poll() is not None, "Kafka to listen")
        assert self.process.poll() is None, log.read_text()
        KafkaAdminClient(
            bootstrap_servers=self.address, bootstrap_timeout_ms=120_000, reconnect_backoff_max_ms=200
        ).close()

    def kill(self):
        self.process.kill()
        self.process.wait()
        _admin.cache_clear()


@cache
def _admin(address):
    """Tests ask the broker many times a second, and connecting costs more than asking."""
    return KafkaAdminClient(bootstrap_servers=address, reconnect_backoff_max_ms=200)


class Kafka:
    """What tests do with a broker."""

    def __init__(self, address):
        self.address = address

    @contextmanager
    def admin(self):
        yield _admin(self.address)

    def afresh(self):
        """Use a new admin client. The old one never learns that a group's coordinator has moved."""
        _admin.cache_clear()

    def topic(self, partitions=1, configs=None, replicas=1, name=None):
        """Create a topic with a fresh name, unless one is given."""
        name = name or f"test-{uuid.uuid4().hex[:12]}"
        with self.admin() as admin:
            wanted = {"num_partitions": partitions, "replication_factor": replicas, "configs": configs or {}}
            admin.create_topics({name: wanted})
            admin.wait_for_topics([name], timeout_ms=60_000)
        return name

    def produce(self, topic, messages, **settings):
        """Send each message: the value's bytes, or a dict of `KafkaProducer.send` arguments."""
        settings = {"linger_ms": 20, "batch_size": 1 << 18} | settings
        with KafkaProducer(bootstrap_servers=self.address, **settings) as producer:
            sent = [producer.send(topic, **(m if isinstance(m, dict) else {"value": m})) for m in messages]
        assert all(future.succeeded() for future in sent)

    def read(self, topic):
        """All committed messages that the topic holds now."""
        settings = {"isolation_level": "read_committed", "allow_auto_create_topics": False, "fetch_max_wait_ms": 50}
        with KafkaConsumer(bootstrap_servers=self.address, auto_offset_reset="earliest", **settings) as consumer:
            partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
            if not partitions:
                return []
            consumer.assign(partitions)
            ends, messages = consumer.end_offsets(partitions), []
            while any(consumer.position(partition) < end for partition, end in ends.items()):
                messages += [message for part in consumer.poll(100, 100_000).values() for message in part]
        return messages


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """A broker of the tests' own, for those that need its secure listeners or restart it."""
    broker = Broker(tmp_path_factory.mktemp("kafka"))
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()


@pytest.fixture
def three_brokers(tmp_path_factory):
    """Each is a controller too."""
    controllers = [free_port() for _ in range(3)]
    brokers = [Broker(tmp_path_factory.mktemp("kafka"), node=node, controllers=controllers) for node in range(3)]
    with ExitStack() as stack:
        for broker in brokers:
            broker.launch()
            stack.callback(broker.kill)
        for broker in brokers:
            broker.wait()
        yield brokers


@pytest.fixture(scope="session")
def kafka(request):
    """The broker named in MAHALO_TEST_KAFKA, or else `broker`."""
    return Kafka(os.environ.get("MAHALO_TEST_KAFKA") or request.getfixturevalue("broker").address)


def main(port=9092):
    if listening(port):
        sys.exit(f"port {port} is in use")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="mahalo-kafka-") as folder:
        try:
            broker = Broker(Path(folder), port)
        except (pytest.skip.Exception, pytest.fail.Exception) as advice:
            sys.exit(advice.msg)
        try:
            broker.start()
            print(f"Kafka {VERSION} is at {broker.address}. Ctrl-C stops it and deletes its data.", flush=True)
            sys.exit(broker.process.wait())
        except KeyboardInterrupt:
            pass
        finally:
            broker.kill()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
