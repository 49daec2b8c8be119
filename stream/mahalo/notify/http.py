"""Posting, with failures sorted into those worth another try and the rest. No message holds a URL."""

from contextlib import suppress
from http import HTTPStatus

import requests
import urllib3

from mahalo import web

TIMEOUT = 10.0
_LONGEST_RETRY_AFTER = 3600.0
_MAX_ANSWER_BYTES = 64 << 10
_TEMPORARY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class DeliveryError(Exception):
    """A receiver did not take a message."""

    def __init__(self, reason: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.status = status
        """0 if there was no answer."""
        self.retry_after = retry_after
        self.permanent = 0 < status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _TEMPORARY


def deliver(session: web.Session, url: str, body: bytes, headers: dict[str, str]) -> None:
    """Post JSON."""
    headers = {"content-type": "application/json", **headers}
    try:
        response = session.post(url, body, headers=headers, timeout=TIMEOUT, stream=True)
    except requests.exceptions.SSLError:
        raise DeliveryError("TLS failed; is its certificate trusted?") from None
    except requests.Timeout:
        raise DeliveryError(f"no answer within {TIMEOUT:g} s") from None
    except (OSError, ValueError) as error:
        raise DeliveryError(f"the connection failed ({web.cause(error)})") from None
    with response, suppress(urllib3.exceptions.HTTPError):
        # Frees the connection after a usual answer, and waits for no endless one.
        response.raw.read1(_MAX_ANSWER_BYTES)
    status = response.status_code
    if status // 100 != 2:
        hint = "; redirects are not followed" if status // 100 == 3 else ""
        raise DeliveryError(f"HTTP {status}{hint}", status, _retry_after(response))


def is_address(url: str) -> bool:
    try:
        parts = urllib3.util.parse_url(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.host)


def _retry_after(response: requests.Response) -> float:
    try:
        return min(urllib3.Retry().parse_retry_after(response.headers.get("retry-after", "0")), _LONGEST_RETRY_AFTER)
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return 0
