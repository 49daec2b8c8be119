"""Avro messages in the Schema Registry's framing: a zero byte, a big-endian schema id, the value."""

import json
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from io import BytesIO
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlsplit

from requests.auth import HTTPBasicAuth
from urllib3.exceptions import HTTPError

from mahalo import web
from mahalo.config.input import InputSettings
from mahalo.errors import ServiceError, UserError
from mahalo.records import limits
from mahalo.records.batch import Reject
from mahalo.records.json_parser import records_of

try:
    import fastavro
    from fastavro.read import LOGICAL_READERS
except ImportError:
    raise UserError('format = "avro" needs the avro extra: pip install ".[avro]"') from None

_TIMEOUT_SECONDS = 5
_RECHECK_SECONDS = 60
_CACHED_LOOKUPS = 1024
_NO_SUCH_SCHEMA = b"40403"  # The registry's own error code.
_HEADER_BYTES = 5
_ENVELOPE = "_mahalo_message"
_LENIENT = "lenient-"


class AvroParser:
    def __init__(self, settings: InputSettings) -> None:
        assert settings.schema_registry
        url = urlsplit(settings.schema_registry.get_secret_value())
        address = url.netloc.rpartition("@")[2]  # Without credentials, since errors quote the URL.
        self._url = f"{url.scheme}://{address}{url.path.rstrip('/')}"
        self._session = web.Session()
        if url.username:
            self._session.auth = HTTPBasicAuth(unquote_to_bytes(url.username), unquote_to_bytes(url.password or ""))
        self._known: dict[bytes, Any] = {}
        self._look_up = lru_cache(maxsize=_CACHED_LOOKUPS)(self._schema)

    def parse(self, values: list[bytes]) -> list[Any]:
        """For each value a record, `Many` or a `Reject`."""
        return list(map(self._read, values))

    def _read(self, value: bytes) -> Any:
        if len(value) < _HEADER_BYTES or value[0] != 0:
            return Reject("malformed", "the message does not start with a zero byte and a schema id")
        header = value[:_HEADER_BYTES]
        schema = self._known.get(header)
        if schema is None:
            # An id that is unknown now may be given out later, so that answer is only kept for a while.
            schema = self._look_up(int.from_bytes(header[1:]), time.monotonic() // _RECHECK_SECONDS)
            if isinstance(schema, Reject):
                return schema
            self._known[header] = schema
        body = BytesIO(value[_HEADER_BYTES:])
        try:
            envelope: Any = fastavro.schemaless_reader(body, schema)
        except Exception as error:  # fastavro has no exception of its own for damaged data.
            return Reject("malformed", f"the message does not fit its schema ({type(error).__name__})")
        if body.read(1):
            return Reject("malformed", "the message is longer than its schema")
        return records_of(envelope[_ENVELOPE])

    def _schema(self, number: int, _period: float) -> Any:
        entry = self._get(f"schemas/ids/{number}")
        if entry is None:
            return Reject("unknown_schema", f"the registry has no schema {number}")
        if (kind := entry.get("schemaType", "AVRO")) != "AVRO":
            problem = f"schema {number} is {kind!s:.20}; registry-framed messages are supported only in Avro"
            return Reject("unknown_schema", problem)
        named: dict[str, Any] = {}
        try:
            # Only a record keeps hold of the types that it refers to. One of a single field adds no byte.
            field = {"name": _ENVELOPE, "type": self._definition(entry, named, set())}
            schema: Any = fastavro.parse_schema({"type": "record", "name": _ENVELOPE, "fields": [field]}, named)
            _least_bytes(schema["fields"][0]["type"], named, 0)
        except limits.Exceeded as error:
            return error.reject
        except (ValueError, KeyError, TypeError, fastavro.schema.SchemaParseException):
            return Reject("unknown_schema", f"schema {number} is not valid Avro")
        return schema

    def _definition(self, entry: Any, named: dict[str, Any], seen: set[str]) -> Any:
        """The entry's schema as JSON data. The types that it refers to are parsed into `named`."""
        for reference in entry.get("references") or []:
            path = f"subjects/{quote(reference['subject'], safe='')}/versions/{int(reference['version'])}"
            if path not in seen:
                seen.add(path)
                fastavro.parse_schema(self._definition(self._get(path) or {}, named, seen), named)
        return json.loads(entry["schema"], object_hook=_for_reading)

    def _get(self, path: str) -> Any:
        """The registry's answer; None if it has no such schema. No other failure may cost a record."""
        where = f"cannot read from the Schema Registry at {self._url}"
        try:
            with self._session.get(f"{self._url}/{path}", timeout=_TIMEOUT_SECONDS, stream=True) as response:
                body = response.raw.read(limits.MESSAGE_BYTES, decode_content=True)
        except (OSError, ValueError, HTTPError) as error:
            raise ServiceError(f"{where}: {web.cause(error)}") from None
        # A proxy or a wrong URL answers 404 too, but without the registry's own code.
        if response.status_code == HTTPStatus.NOT_FOUND and _NO_SUCH_SCHEMA in body:
            return None
        if response.status_code == HTTPStatus.OK:
            with suppress(ValueError):
                entry = json.loads(body)
                if isinstance(entry, dict) and "schema" in entry:
                    return entry
        raise ServiceError(f"{where}: its answer (HTTP {response.status_code}) holds no schema")


def _for_reading(part: dict[str, Any]) -> dict[str, Any]:
    """A part of a schema, without what could refuse a good record."""
    part.pop("default", None)  # Reading needs none, and registries keep serving invalid ones.
    if (logical := part.get("logicalType")) and (name := f"{part.get('type')}-{logical}") in LOGICAL_READERS:
        part["logicalType"] = f"{_LENIENT}{logical}"
        LOGICAL_READERS[f"{part['type']}-{part['logicalType']}"] = _lenient(LOGICAL_READERS[name])
    return part


def _lenient(read: Callable[..., Any]) -> Callable[..., Any]:
    """A value that is not of its logical type stays text if it is text, and is otherwise missing."""

    def read_leniently(value: Any, writer_schema: Any, reader_schema: Any) -> Any:
        try:
            return read(value, writer_schema, reader_schema)
        except (ValueError, ArithmeticError, LookupError, TypeError, struct.error):
            return value if isinstance(value, str) else None

    return read_leniently


def _least_bytes(schema: Any, named: dict[str, Any], depth: int) -> int:
    """Zero for a type that takes no bytes. Refuses schemas by which a short message can ask for unbounded work."""
    if isinstance(schema, list):
        return 1 + sum(_least_bytes(branch, named, depth) for branch in schema)
    if isinstance(schema, str):
        if schema in named:
            return _least_bytes(named[schema], named, depth)
        return 0 if schema == "null" else 1
    kind = schema["type"]
    if kind not in ("record", "error", "array", "map"):
        return int(schema.get("size", 0 if kind == "null" else 1))
    if depth >= limits.DEPTH:
        raise limits.Exceeded(limits.TOO_DEEP)
    if kind in ("record", "error"):
        return sum(_least_bytes(field["type"], named, depth + 1) for field in schema["fields"])
    if not _least_bytes(schema["items" if kind == "array" else "values"], named, depth + 1):
        raise ValueError("items that take no bytes")
    return 1
