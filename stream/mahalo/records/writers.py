"""Result tables into JSON Lines, CSV or Parquet."""

import sys
from collections.abc import Callable, Iterable
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from mahalo.errors import UserError
from mahalo.records.output import replacing

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json", "")


def write(tables: Iterable[pl.DataFrame], path: Path | None, finish: Callable[[], object] = lambda: None) -> None:
    """In the format that the file's name says; without a file, as JSON Lines on standard output.

    `finish` is called once all is written. If it fails, an existing file stays as it was.
    """
    if path is None:
        for table in tables:
            sys.stdout.buffer.write(json_lines(table))
            sys.stdout.buffer.flush()
        finish()
        return
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet", *_JSON_SUFFIXES):
        raise UserError(f"cannot tell the format of {path}; end its name with .jsonl, .csv or .parquet")
    with replacing(path) as draft:
        if suffix == ".parquet":
            _parquet(tables, draft)
        else:
            with draft.open("wb") as file:
                for index, table in enumerate(tables):
                    file.write(_csv(table, header=index == 0) if suffix == ".csv" else json_lines(table))
        finish()


def json_lines(table: pl.DataFrame) -> bytes:
    buffer = BytesIO()
    table.write_ndjson(buffer)
    return buffer.getvalue()


def _csv(table: pl.DataFrame, header: bool) -> bytes:
    # A spreadsheet takes a cell that starts with one of these for a formula, unless an apostrophe comes first.
    harmless = pl.col(pl.String).str.replace(r"^[=+\-@\t\r]", "'$0")
    # Polars writes only structs as JSON, so the list is cut out of one.
    names = pl.struct("top_features").struct.json_encode().str.slice(len('{"top_features":')).str.head(-1)
    table = table.with_columns(harmless, top_features=pl.when(pl.col("top_features").is_not_null()).then(names))
    text = table.write_csv(include_header=header, quote_style="non_numeric", datetime_format="%Y-%m-%dT%H:%M:%S%.f%:z")
    return text.encode()


def _parquet(tables: Iterable[pl.DataFrame], path: Path) -> None:
    """Polars cannot append to Parquet, so the tables wait on disk."""
    with TemporaryDirectory(dir=path.parent) as folder:
        parts: list[Path] = []
        for table in tables:
            parts.append(Path(folder, f"{len(parts)}.arrow"))
            table.write_ipc(parts[-1], compression="lz4")
        pl.scan_ipc(parts, glob=False).sink_parquet(path)
