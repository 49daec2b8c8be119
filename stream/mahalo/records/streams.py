"""A file or a pipe as blocks of whole lines."""

import codecs
import gzip
import io
import os
import select
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from mahalo.errors import UserError
from mahalo.records import limits

Stream = io.BufferedReader | gzip.GzipFile

STDIN = Path("-")
_BLOCK_BYTES = limits.MESSAGE_BYTES
_PAUSE_SECONDS = 0.002
_GATHER_SECONDS = 0.05
NOT_TEXT = 'it is not {} text; save it as UTF-8, or set input.encoding (often "cp1252" or "utf-16")'


@contextmanager
def opened(path: Path) -> Iterator[Stream]:
    stdin: Any = sys.stdin.buffer if path == STDIN else None
    with nullcontext(stdin) if stdin else path.open("rb") as source:
        stream = source if hasattr(source, "peek") else io.BufferedReader(source)
        yield gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(b"\x1f\x8b") else stream


def is_plain_file(stream: Stream, path: Path) -> bool:
    return path != STDIN and stream.seekable() and not isinstance(stream, gzip.GzipFile)


@contextmanager
def on_disk(stream: Stream, path: Path) -> Iterator[Path]:
    """The stream as a file, for formats that are not read from start to end."""
    if is_plain_file(stream, path):
        yield path
        return
    with NamedTemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        yield Path(copy.name)


def blocks(stream: Stream, encoding: str) -> Iterator[bytes]:
    """UTF-8 with `\\n` line ends. Damaged bytes are passed on, and an overlong line is cut to just past the limit."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    rest = b""
    try:
        for index, text in enumerate(codecs.iterdecode(_chunks(stream), encoding, "surrogateescape")):
            if index == 0 and 4 * text.count("\0", 0, 64) > len(text[:64]):  # As UTF-16 has.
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


def _chunks(stream: Stream) -> Iterator[bytes]:
    """From a pipe, whatever has come when it pauses, so that a live source gets its results promptly."""
    live = os.name == "posix" and not stream.seekable()
    while chunk := bytearray(stream.read1(_BLOCK_BYTES) if live else stream.read(_BLOCK_BYTES)):
        deadline = time.monotonic() + _GATHER_SECONDS
        while live and len(chunk) < _BLOCK_BYTES and time.monotonic() < deadline and _ready(stream):
            if not (more := stream.read1(_BLOCK_BYTES - len(chunk))):
                break
            chunk += more
        yield bytes(chunk)


def _ready(stream: Stream) -> bool:
    return bool(select.select([stream], [], [], _PAUSE_SECONDS)[0])
