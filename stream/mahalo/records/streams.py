"""A file or a pipe as blocks of whole lines."""

import codecs
import io
import os
import select
import time
from collections.abc import Iterator

from mahalo.errors import UserError
from mahalo.records import limits

_BLOCK_BYTES = limits.MESSAGE_BYTES
_PAUSE_SECONDS, _GATHER_SECONDS = 0.002, 0.05
NOT_TEXT = 'it is not {} text; save it as UTF-8, or set input.encoding (often "cp1252" or "utf-16")'


def blocks(stream: io.BufferedIOBase, encoding: str) -> Iterator[bytes]:
    """UTF-8 with `\\n` line ends. Damaged bytes are passed on, and an overlong line is cut to just past the limit."""
    newlines, rest = io.IncrementalNewlineDecoder(None, translate=True), b""
    try:
        for index, text in enumerate(codecs.iterdecode(_chunks(stream), encoding, "surrogateescape")):
            if index == 0 and "\0" in text[:64]:
                raise UserError(NOT_TEXT.format(encoding))
            text = newlines.decode(text if index else text.removeprefix("\ufeff"))
            data = rest + text.encode(errors="surrogateescape")
            end = data.rfind(b"\n") + 1
            rest = data[end : end + limits.MESSAGE_BYTES + 1]
            if end:
                yield data[:end]
    except UnicodeError:
        raise UserError(NOT_TEXT.format(encoding)) from None
    if rest:
        yield rest + b"\n"


def _chunks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """From a pipe, whatever has come when it pauses, so that a live source gets its results promptly."""
    live = os.name == "posix" and not stream.seekable()
    while chunk := bytearray(stream.read1(_BLOCK_BYTES) if live else stream.read(_BLOCK_BYTES)):
        deadline = time.monotonic() + _GATHER_SECONDS
        while live and len(chunk) < _BLOCK_BYTES and time.monotonic() < deadline and _ready(stream):
            if not (more := stream.read1(_BLOCK_BYTES - len(chunk))):
                break
            chunk += more
        yield bytes(chunk)


def _ready(stream: io.BufferedIOBase) -> bool:
    return bool(select.select([stream], [], [], _PAUSE_SECONDS)[0])
