"""A spreadsheet's first sheet as CSV, so that titles, units and empty rows are dealt with in one place."""

import logging
import zipfile
from collections.abc import Iterator
from pathlib import Path

import fastexcel
import polars as pl

from mahalo.errors import UserError

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 500 << 20
"""A workbook can only be read whole."""
_BLOCK_ROWS = 10_000


def as_csv(path: Path) -> Iterator[bytes]:
    """In blocks of whole rows."""
    if _unpacked_bytes(path) > MAX_UNPACKED_BYTES:
        raise UserError(f"the workbook holds more than {MAX_UNPACKED_BYTES >> 20} MiB; save the table as CSV")
    try:
        workbook = fastexcel.read_excel(path.read_bytes())
        texts = workbook.load_sheet(0, header_row=None, dtypes="string").to_polars()
        numbers = workbook.load_sheet(0, header_row=None, dtypes="float").to_polars()
    except fastexcel.FastExcelError:
        raise UserError("it is an archive or a damaged workbook; save the table as CSV") from None
    if len(workbook.sheet_names) > 1:
        log.info("reading the first sheet, %r", workbook.sheet_names[0])
    table = pl.DataFrame(list(map(_exact, texts, numbers)))
    return (rows.write_csv(include_header=False).encode() for rows in table.iter_slices(_BLOCK_ROWS))


def _exact(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """As text, a number is cut to nine decimals."""
    rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, texts)


def _unpacked_bytes(path: Path) -> int:
    try:
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    except zipfile.BadZipFile:
        return path.stat().st_size
