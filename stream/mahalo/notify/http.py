"""Posting, with failures sorted into those worth another try and the rest. No message holds a URL."""

import re
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import unquote

import requests
import urllib3

from mahalo import web

TIMEOUT = 10.0
_LONGEST_RETRY_AFTER = 3600.0
_MAX_ANSWER_BYTES = 64 << 10
_TEMPORARY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_MENDABLE = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
_MAX_REASON_LENGTH = 300
_SHORTEST_SECRET = 4
"""Shorter parts of a URL, such as "v2", are left in a receiver's words."""


class DeliveryError(Exception):
    """A receiver did not take a message."""

    def __init__(self, reason: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.status = status
        """0 if there was no answer."""
        self.retry_after = retry_after
        self.permanent = 0 < status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _TEMPORARY
        self.mendable = status in _MENDABLE
        """Whether it is a refusal that a proxy also gives for a while, as during a rollout or a change of keys."""


def deliver(session: web.Session, url: str, body: bytes, headers: dict[str, str], secret: str = "") -> None:
    """Post JSON. An error quotes the receiver, but not `secret`."""
    headers = {"content-type": "application/json", **headers}
    try:
        response = session.post(url, body, headers=headers, timeout=TIMEOUT, stream=True)
    except requests.exceptions.SSLError:
        raise DeliveryError("TLS failed; is its certificate trusted?") from None
    except requests.Timeout:
        raise DeliveryError(f"no answer within {TIMEOUT:g} s") from None
    except (OSError, ValueError) as error:
        raise DeliveryError(f"the connection failed ({web.cause(error)})") from None
    answer = b""
    with response, suppress(urllib3.exceptions.HTTPError):
        # Frees the connection after a usual answer, and waits for no endless one.
        answer = response.raw.read1(_MAX_ANSWER_BYTES, decode_content=True)
    status = response.status_code
    if status // 100 != 2:
        hint = "; redirects are not followed" if status // 100 == 3 else ""
        authorization = str(response.request.headers.get("authorization", ""))
        words = _quoted(answer, secrets=[url, response.url, secret, authorization])
        raise DeliveryError(f"HTTP {status}{words}{hint}", status, _retry_after(response))


def is_address(url: str) -> bool:
    try:
        parts = urllib3.util.parse_url(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.host)


def _quoted(answer: bytes, secrets: list[str]) -> str:
    """A receiver's own reason. Error pages often repeat the request, so each part of the secrets is left out."""
    text = " ".join(answer.decode(errors="replace").split())
    parts = {part for secret in secrets for part in re.split(r"[^\w-]+", f"{secret} {unquote(secret)}")}
    for part in sorted(parts, key=len, reverse=True):
        if len(part) >= _SHORTEST_SECRET:
            text = text.replace(part, "...")
    return f" {text[:_MAX_REASON_LENGTH]!r}" if text else ""


def _retry_after(response: requests.Response) -> float:
    try:
        return min(urllib3.Retry().parse_retry_after(response.headers.get("retry-after", "0")), _LONGEST_RETRY_AFTER)
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return 0
