"""The SASL mechanisms that need more than a password."""

import threading
import time
from functools import cache
from typing import Any
from urllib.parse import quote_plus

import msgspec
import urllib3
from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from mahalo import web
from mahalo.config.kafka import KafkaSettings
from mahalo.errors import ServiceError, UserError

TOKEN_TIMEOUT = 5
MAX_ANSWER_BYTES = 1 << 20
RENEWED_AT = 0.5
"""The share of a token's life after which a new one is fetched. The rest bridges an outage of the token server."""
ASSUMED_LIFE = 60.0
"""Seconds, where the token server does not say."""


def client_settings(settings: KafkaSettings) -> dict[str, Any]:
    """What kafka-python needs to log in. Raises now, with the cause, what a connection would only retry."""
    if "SASL" not in settings.security_protocol:
        return {}
    chosen: dict[str, Any] = {"sasl_mechanism": settings.sasl_mechanism}
    password = settings.password.get_secret_value() if settings.password else None
    if settings.sasl_mechanism == "AWS_MSK_IAM":
        _require_aws_identity()
    elif settings.token_url:
        extensions = tuple(settings.token_extensions.items())
        provider = _provider(settings.token_url, settings.username, password, settings.token_scope, extensions)
        provider.current()
        chosen["sasl_oauth_token_provider"] = provider
    else:
        chosen |= {"sasl_plain_username": settings.username, "sasl_plain_password": password}
    return chosen


class _Answer(msgspec.Struct):
    """RFC 6749, sections 5.1 and 5.2."""

    access_token: str = ""
    expires_in: float = ASSUMED_LIFE
    error: str = ""
    error_description: str = ""


class _ClientCredentials(AbstractTokenProvider):  # type: ignore[misc]
    """OAuth's client credentials grant (RFC 6749, section 4.4). Any thread may ask for the token."""

    def __init__(
        self, url: str, client_id: str, secret: str, scope: str | None, extensions: tuple[tuple[str, str], ...]
    ) -> None:
        self._url = url
        self._login = quote_plus(client_id), quote_plus(secret)
        self._form = {"grant_type": "client_credentials", "scope": scope}
        self._extensions = dict(extensions)
        self._lock = threading.Lock()
        self._token = ""
        self._renew_at = 0.0
        self._expires_at = 0.0

    def token(self) -> str:
        try:
            return self.current()
        except ServiceError as error:  # The client tries again after errors of its own kind.
            raise errors.KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def current(self) -> str:
        with self._lock:
            now = time.time()
            if now >= self._renew_at:
                try:
                    answer = self._fetch()
                except ServiceError:
                    if now >= self._expires_at:
                        raise
                    life_left = self._expires_at - now
                else:
                    self._token = answer.access_token
                    self._expires_at = now + answer.expires_in
                    life_left = answer.expires_in
                self._renew_at = now + RENEWED_AT * life_left
            return self._token

    def _fetch(self) -> _Answer:
        where = "cannot get a token from kafka.token_url"
        try:
            with web.Session() as session:
                response = session.post(self._url, self._form, auth=self._login, timeout=TOKEN_TIMEOUT, stream=True)
                with response:
                    body = response.raw.read(MAX_ANSWER_BYTES, decode_content=True)
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            raise ServiceError(f"{where}: {web.cause(error)}") from None
        try:
            answer = msgspec.json.decode(body, type=_Answer, strict=False)
        except ValueError:
            answer = _Answer()
        if not answer.access_token:
            reason = f"{answer.error} {answer.error_description}".strip() or "its answer holds no token"
            raise ServiceError(f"{where}: HTTP {response.status_code}, {reason}")
        return answer


_provider = cache(_ClientCredentials)
"""All clients of a process share one token."""


@cache
def _require_aws_identity() -> None:
    try:
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session
    except ImportError:
        raise UserError('sasl_mechanism = "AWS_MSK_IAM" needs the msk extra: pip install ".[msk]"') from None
    try:
        session = Session()
        if not session.get_config_variable("region"):
            raise UserError("AWS_MSK_IAM needs the cluster's region: set AWS_DEFAULT_REGION")
        if session.get_credentials() is None:
            raise UserError("AWS_MSK_IAM finds no AWS credentials: give the process a role, a profile or access keys")
    except BotoCoreError as error:
        raise UserError(f"AWS_MSK_IAM cannot use the AWS settings: {error}") from None
