"""Connects kafka-python's clients, and names the cause when that fails."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors

from mahalo.config.kafka import KafkaSettings
from mahalo.errors import ServiceError, UserError
from mahalo.kafka import login
from mahalo.kafka.patches import NetClient

CONNECT_MS = 8_000
"""Long enough for a distant broker, and short enough that a wrong address is reported while the user watches."""
REQUEST_MS = 10_000
"""A frozen broker does not hang up, so only this ends a wait for it. Its cluster gives it up after 9 seconds."""

_KINDS = (KafkaConsumer, KafkaProducer, KafkaAdminClient)
_SHARED = {
    "client_id": "mahalo",
    "bootstrap_timeout_ms": CONNECT_MS,
    "request_timeout_ms": REQUEST_MS,
    "kafka_client": NetClient,
    "reconnect_backoff_max_ms": 1000,
    "allow_auto_create_topics": False,
    "metrics_enabled": False,
}
_RESERVED = {
    *("group_id", "group_instance_id", "enable_auto_commit", "auto_offset_reset", "isolation_level"),
    *("transactional_id", "enable_idempotence", "acks"),
    *("key_serializer", "value_serializer", "key_deserializer", "value_deserializer"),
}


class Unavailable(ServiceError):
    """A broker does not answer, or is not ready. The same call may succeed later."""


def connect(kind: Any, settings: KafkaSettings, defaults: dict[str, Any]) -> Any:
    chosen = _SHARED | defaults | _connection(settings) | settings.client
    with _logged_causes() as causes:
        try:
            return kind(**{name: value for name, value in chosen.items() if name in kind.DEFAULT_CONFIG})
        except (errors.KafkaConfigurationError, ValueError, TypeError) as error:
            raise UserError(f"the Kafka settings are wrong: {error}") from error
        except (errors.KafkaError, OSError) as error:
            raise Unavailable(_diagnosis(settings, [*causes, str(error)])) from error


def _connection(settings: KafkaSettings) -> dict[str, Any]:
    if not settings.brokers:
        raise UserError("no brokers are set: pass --brokers, or set kafka.brokers")
    known = {name for kind in _KINDS for name in kind.DEFAULT_CONFIG}
    for name in settings.client:
        if name in _RESERVED:
            raise UserError(f"kafka.client.{name} cannot be set: Mahalo's guarantees depend on it")
        if name not in known:
            similar = get_close_matches(name, known, 1)
            hint = f"; did you mean {similar[0]}?" if similar else ""
            raise UserError(f"kafka.client.{name} is not a kafka-python setting{hint}")
    files = {"ssl_cafile": settings.ca_file, "ssl_certfile": settings.cert_file, "ssl_keyfile": settings.key_file}
    if missing := [path for path in files.values() if path and not path.is_file()]:
        raise UserError(f"{missing[0]} does not exist")
    where = {"bootstrap_servers": settings.brokers, "security_protocol": settings.security_protocol}
    return where | {name: path and str(path) for name, path in files.items()} | login.client_settings(settings)


@contextmanager
def _logged_causes() -> Iterator[list[str]]:
    """The client retries whatever fails and raises a bare timeout. Only its log has the causes."""
    log = logging.getLogger("kafka.net.manager")
    causes: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        causes.extend(str(part) for part in record.args or () if isinstance(part, Exception))
        return logging.getLogger("kafka").isEnabledFor(record.levelno)

    log.setLevel(logging.INFO)
    log.addFilter(note)
    try:
        yield causes
    finally:
        log.removeFilter(note)
        log.setLevel(logging.NOTSET)


def _diagnosis(settings: KafkaSettings, causes: list[str]) -> str:
    brokers = ", ".join(settings.brokers)
    protocol = settings.security_protocol
    for cause in causes:
        if "Sasl" in cause:
            suspect = "the credentials" if settings.token_url or not settings.password else "password"
            user = f" of {settings.username}" if settings.username else ""
            return f"{brokers} refused the login{user}: check {suspect} and sasl_mechanism ({cause})"
        if "SSL" in cause:
            return f"TLS with {brokers} failed: check security_protocol, ca_file, cert_file and key_file ({cause})"
    if "disconnected" in causes[0] or "reset" in causes[0]:
        suspects = [f"security_protocol {protocol}"]
        if "SASL" in protocol:
            suspects += ["sasl_mechanism", "the password"]
        if "SSL" in protocol:
            suspects.append("cert_file")
        return f"{brokers} hung up: check {', '.join(suspects)} ({causes[0]})"
    return f"cannot reach Kafka at {brokers} with security_protocol {protocol} ({causes[0]})"
