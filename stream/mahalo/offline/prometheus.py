"""History from a Prometheus server, page by page."""

import re
import time
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from urllib.parse import unquote_to_bytes, urlsplit

from requests.auth import HTTPBasicAuth
from urllib3.exceptions import HTTPError

from mahalo import web
from mahalo.errors import ServiceError, UserError
from mahalo.records.scrapes import Answer, Scraped

_PAGE_SAMPLES = 300_000  # Far below the 50 million that Prometheus allows a query, and about 60 MB here.
_PAGE_BYTES = 64 << 20
_FIRST_PAGE_MS = 60_000
_GROWTH = 4  # A page is at most this many times as long as the last, since history may begin anywhere.
_TIMEOUT_SECONDS = 130  # Prometheus itself gives up after two minutes.
_TOO_MUCH = re.compile(r"too many samples|exceed|limit|timed out", re.IGNORECASE)


class Prometheus:
    """Asks for the samples as they were scraped. `query_range` would repeat or skip some, and so distort rates."""

    def __init__(self, url: str, selectors: Sequence[str]) -> None:
        parts = urlsplit(url)
        address = parts.netloc.rpartition("@")[2]  # Without credentials, since errors quote the URL.
        self.name = f"{parts.scheme}://{address}{parts.path.rstrip('/')}"
        self._selectors = selectors
        self._session = web.Session()
        if parts.username:
            password = unquote_to_bytes(parts.password or "")
            self._session.auth = HTTPBasicAuth(unquote_to_bytes(parts.username), password)

    def pages(self, since: float, until: float | None = None) -> Iterator[list[Scraped]]:
        """The `since` seconds before `until`, by default now."""
        end = round(1000 * (until or time.time()))
        start = max(end - round(1000 * since), 0)
        length = _FIRST_PAGE_MS
        longest = end - start
        is_empty = True
        while start < end:
            length = min(length, longest, end - start)
            page = self._page(start, start + length)
            if page is None:
                longest = length // 2
                if not longest:
                    raise ServiceError(f"{self.name} refuses even the shortest query; select fewer series")
                continue
            start += length
            samples = sum(len(series.values) for series in page)
            if samples:
                is_empty = False
                yield page
            length = max(int(length * min(_PAGE_SAMPLES / max(samples, 1), _GROWTH)), 1)
        if is_empty:
            raise UserError(f"{self.name} has no samples of {' or '.join(self._selectors)} in that time")

    def _page(self, start_ms: int, end_ms: int) -> list[Scraped] | None:
        """The samples after the start and up to the end; None if they are too many for one query."""
        found = {}
        for selector in self._selectors:
            answer = self._query(f"{selector}[{end_ms - start_ms}ms]", end_ms / 1000)
            if answer is None:
                return None
            for series in answer:
                if series.values and round(1000 * series.values[0][0]) <= start_ms:  # Prometheus 2 includes the start.
                    del series.values[0]
                found[tuple(sorted(series.metric.items()))] = series  # Selectors may overlap.
        return list(found.values())

    def _query(self, query: str, at: float) -> list[Scraped] | None:
        where = f"cannot read from Prometheus at {self.name}"
        url = f"{self.name}/api/v1/query"
        parameters = {"query": query, "time": f"{at:.3f}"}
        try:
            with self._session.get(url, params=parameters, timeout=_TIMEOUT_SECONDS, stream=True) as response:
                body = response.raw.read(_PAGE_BYTES + 1, decode_content=True)
        except (OSError, ValueError, HTTPError) as error:
            raise ServiceError(f"{where}: {web.cause(error)}") from None
        if len(body) > _PAGE_BYTES:
            return None
        try:
            answer = Answer.parse(body)
        except UserError:
            answer = Answer()
        if answer.data and response.status_code == HTTPStatus.OK:
            return answer.data.result
        if _TOO_MUCH.search(answer.error) and "parse error" not in answer.error:
            return None
        if response.status_code == HTTPStatus.BAD_REQUEST:
            example = "'{job=\"node\"}'"
            raise UserError(f"--select takes a selector such as {example}, not an expression: {answer.error}")
        raise ServiceError(f"{where}: HTTP {response.status_code} {answer.error or 'is no answer to a query'}")
