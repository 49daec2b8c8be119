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

ByteStream = io.BufferedReader | gzip.GzipFile

STDIN = Path("-")
_BLOCK_BYTES = limits.MESSAGE_BYTES
_PAUSE_SECONDS = 0.002  # A pipe that is quiet for this long has no more for now.
_GATHER_SECONDS = 0.05  # The longest that a record waits for others to join its block.
_GZIP_MAGIC = b"\x1f\x8b"
_SNIFFED_CHARACTERS = 64


class NotText(UserError):
    def __init__(self, encoding: str) -> None:
        advice = 'save it as UTF-8, or set input.encoding (often "cp1252" or "utf-16"), as `mahalo init` does'
        super().__init__(f"it is not {encoding} text; {advice}")


@contextmanager
def opened(path: Path) -> Iterator[ByteStream]:
    stdin: Any = sys.stdin.buffer if path == STDIN else None
    with nullcontext(stdin) if stdin else path.open("rb") as source:
        stream = source if hasattr(source, "peek") else io.BufferedReader(source)
        if stream.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
            yield gzip.GzipFile(fileobj=stream)
        else:
            yield stream


def is_plain_file(stream: ByteStream, path: Path) -> bool:
    return path != STDIN and stream.seekable() and not isinstance(stream, gzip.GzipFile)


@contextmanager
def on_disk(stream: ByteStream, path: Path) -> Iterator[Path]:
    """The stream as a file, for formats that are not read from start to end."""
    if is_plain_file(stream, path):
        yield path
        return
    with NamedTemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        yield Path(copy.name)


def blocks(stream: ByteStream, encoding: str) -> Iterator[bytes]:
    """UTF-8 with `\\n` line ends. Damaged bytes are passed on, and an overlong line is cut to just past the limit."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    rest = b""
    try:
        for index, text in enumerate(codecs.iterdecode(chunks(stream), encoding, "surrogateescape")):
            if index == 0:
                if _looks_like_utf16(text):
                    raise NotText(encoding)
                text = text.removeprefix("\ufeff")
            text = newlines.decode(text)
            data = rest + text.encode(errors="surrogateescape")
            end = data.rfind(b"\n") + 1
            rest = data[end : end + limits.MESSAGE_BYTES + 1]
            if end:
                yield data[:end]
    except UnicodeError:
        raise NotText(encoding) from None
    if rest:
        yield rest + b"\n"


def _looks_like_utf16(text: str) -> bool:
    """In UTF-16, about every other byte of a table is zero."""
    start = text[:_SNIFFED_CHARACTERS]
    return start.count("\0") > len(start) / 4


def chunks(stream: ByteStream) -> Iterator[bytes]:
    live = os.name == "posix" and not stream.seekable()
    while chunk := _read_until_pause(stream) if live else stream.read(_BLOCK_BYTES):
        yield chunk


def _read_until_pause(pipe: ByteStream) -> bytes:
    """Whatever has come when the pipe pauses, so that a live source gets its results promptly."""
    chunk = bytearray(pipe.read1(_BLOCK_BYTES))
    deadline = time.monotonic() + _GATHER_SECONDS
    while 0 < len(chunk) < _BLOCK_BYTES and time.monotonic() < deadline and _ready(pipe):
        more = pipe.read1(_BLOCK_BYTES - len(chunk))
        if not more:
            break
        chunk += more
    return bytes(chunk)


def _ready(stream: ByteStream) -> bool:
    readable, _, _ = select.select([stream], [], [], _PAUSE_SECONDS)
    return bool(readable)
