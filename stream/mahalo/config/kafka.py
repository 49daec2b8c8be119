"""Settings of the connection to Kafka and of stored state."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ByteSize, Field, SecretStr, field_validator, model_validator

from mahalo.config.section import Duration, Section

Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class KafkaSettings(Section):
    """Where records come from, and where results go."""

    brokers: list[str] = []
    """Bootstrap servers, each as `host:port`."""
    topic: Topic | None = None
    """The topic to watch."""
    group: Annotated[str, Field(min_length=1)] | None = None
    """The consumer group. Processes in one group share the partitions. Default: `NAME-TOPIC`."""
    results_topic: Topic | None = None
    """A topic that gets the result of every record."""
    dead_letter_topic: Topic | None = None
    """A topic that gets each rejected message, with its position and the reason."""
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """`SSL` is TLS. The `SASL` ones log in with `username` and `password`."""
    sasl_mechanism: str = "PLAIN"
    """`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`, `OAUTHBEARER`, `AWS_MSK_IAM`, or another that kafka-python knows."""
    username: str | None = None
    """The SASL user, or OAuth's client id."""
    password: SecretStr | None = None
    """The SASL password, or OAuth's client secret. Prefer the variable `MAHALO_KAFKA__PASSWORD` to the file."""
    token_url: Annotated[str, Field(pattern="^https?://")] | None = None
    """For `OAUTHBEARER`: the endpoint that gives tokens for client credentials."""
    token_scope: str | None = None
    """The scope to ask it for."""
    token_extensions: dict[str, str] = {}
    """SASL extensions to send with the token, such as Confluent Cloud's `logicalCluster`."""
    ca_file: Path | None = None
    """PEM certificates of the authorities to trust. Default: the system's."""
    cert_file: Path | None = None
    """A PEM client certificate."""
    key_file: Path | None = None
    """Its private key, unless `cert_file` holds that too."""
    assume_compacted: bool = False
    """Vouches that the state and labels topics are compacted, where their settings may not be described."""
    give_up_after: Annotated[Duration, Field(ge=1)] = 120
    """When reading, joining or storing is stuck this long, the process exits with 1. `/healthz` fails at half of it."""
    client: dict[str, Any] = Field({}, repr=False)
    """Further kafka-python settings, such as `session_timeout_ms`. Each goes to the clients that know it."""

    @field_validator("brokers", mode="before")
    @classmethod
    def _split(cls, brokers: object) -> object:
        return brokers.replace(",", " ").split() if isinstance(brokers, str) else brokers

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        topics = [topic for topic in (self.topic, self.results_topic, self.dead_letter_topic) if topic]
        if len(set(topics)) < len(topics):
            raise ValueError("topic, results_topic and dead_letter_topic must differ")
        if (self.username or self.password) and "SASL" not in self.security_protocol:
            raise ValueError('username and password need security_protocol = "SASL_SSL" (or "SASL_PLAINTEXT")')
        if (self.ca_file or self.cert_file) and "SSL" not in self.security_protocol:
            raise ValueError('ca_file and cert_file need security_protocol = "SSL" or "SASL_SSL"')
        if self.sasl_mechanism == "OAUTHBEARER" and not (self.token_url and self.username and self.password):
            raise ValueError("OAUTHBEARER needs token_url, and the client's id and secret as username and password")
        if self.token_url and self.sasl_mechanism != "OAUTHBEARER":
            raise ValueError('token_url needs sasl_mechanism = "OAUTHBEARER"')
        if self.sasl_mechanism == "AWS_MSK_IAM" and self.security_protocol != "SASL_SSL":
            raise ValueError('AWS_MSK_IAM needs security_protocol = "SASL_SSL"')
        return self


class StateSettings(Section):
    """How many keys are held, and how they are stored."""

    topic: Topic | None = None
    """The compacted topic for snapshots. Mahalo creates it. Default: `GROUP-state`."""
    snapshot_every: Annotated[Duration, Field(gt=0)] = 300
    """A changed key is stored within about this time. After a crash, the records since then are replayed."""
    max_keys: Annotated[int, Field(ge=1)] | None = None
    """The most keys in one partition or file; others are rejected. Default: 50,000."""
    max_memory: Annotated[ByteSize, Field(ge=1)] = ByteSize(4 * 10**9)
    """The memory for the models of all keys, such as `"500MB"`. Each partition of a topic gets an equal share. Records
    that would need more are rejected."""
    idle_expiry: Annotated[Duration, Field(gt=0)] = 30 * 86400
    """A key without records for this long, by the broker's timestamps, is forgotten. In files it goes by event time,
    and only if this or `max_keys` is set."""
