"""Numbers as spreadsheets write them: 1.234,5 or 1,234.5 or 1 234,5."""

from collections import Counter

import polars as pl

from mahalo.errors import UserError

_SAMPLE_CELLS = 1000  # Of each column and frame, which is plenty for a vote.
_SPACES = " '\u2019\u00a0\u202f"
_BEFORE = "^ *[-+(\u2212]?"
_AFTER = r"( *%?[-)]?| [^\d\s.,].{0,9}) *$"  # A percent sign, an accountant's minus or a unit.
_GROUPING = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
_BETWEEN_DIGITS = {mark: rf"(\d?){group}(\d)" for mark, group in _GROUPING.items()}
NUMBER = {
    mark: rf"{_BEFORE}([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)([{mark}]\d+)?([eE][-+]?\d+)?{_AFTER}"
    for mark, group in _GROUPING.items()
}
"""What a number looks like under each decimal mark."""


class Numerals:
    """Respells the numbers of one file plainly. Only those like 1,234 depend on which mark is the decimal one."""

    def __init__(self, columns: dict[str, str], separator: str, decimal: str | None) -> None:
        """`columns` gives the header's name for each column of the frames that may hold numbers."""
        self._columns = columns
        self._separator = separator
        self._decimal = decimal
        self._votes: Counter[str] = Counter()
        """By column: cells that only a decimal comma explains, less those that only a point does."""

    def plain(self, frame: pl.DataFrame) -> pl.DataFrame:
        columns = [frame[name] for name in self._columns]
        local = {column.name for column in columns if _has_local_numbers(column)}
        if not local and self._likely_mark() == ".":
            return frame
        for column in columns:
            sample = column.gather_every(1 + len(column) // _SAMPLE_CELLS)
            comma = int(sample.str.contains(NUMBER[","]).sum())
            point = int(sample.str.contains(NUMBER["."]).sum())
            self._votes[column.name] += comma - point
        return frame.with_columns(self._respelled(column, column.name in local) for column in columns)

    def _likely_mark(self) -> str:
        """For the file as a whole, from the frames before this one."""
        if self._decimal:
            return self._decimal
        votes = self._votes.total()
        if votes:
            return "," if votes > 0 else "."
        return "," if self._separator == ";" else "."

    def _mark(self, column: pl.Series) -> str:
        if self._decimal:
            return self._decimal
        votes = self._votes[column.name] or self._votes.total()
        if votes:
            return "," if votes > 0 else "."
        return self._customary_mark(column)

    def _respelled(self, column: pl.Series, local: bool) -> pl.Series:
        mark = self._mark(column)
        if mark == "." and not local:
            return column
        grouped = column.str.contains(_GROUPING[mark])
        if grouped.any():
            rows = grouped.arg_true()
            rows = rows.filter(column.gather(rows).str.contains(NUMBER[mark]))
            column = column.clone().scatter(rows, column.gather(rows).str.replace_all(_BETWEEN_DIGITS[mark], "$1$2"))
        is_array = column.str.starts_with("[")  # Its commas separate elements.
        return column.str.replace(",", ".", literal=True).zip_with(~is_array, column)

    def _customary_mark(self, column: pl.Series) -> str:
        """Where no cell tells: semicolons come with decimal commas, and 1.234 is a decimal unless it is beside 987."""
        points = _like(column, r"[1-9]\d*[.]\d{3}")
        commas = _like(column, r"[1-9]\d*[,]\d{3}")
        if self._separator != ";":
            doubtful = commas
        elif len(commas) or len(_like(column, r"\d{3}")):
            doubtful = points
        else:
            doubtful = points.clear()
        if len(doubtful):
            name = self._columns[column.name]
            raise UserError(f'{doubtful[0]} in {name} can be read in two ways; set input.decimal to "," or "."')
        return "," if len(commas) else "."


def _like(column: pl.Series, digits: str) -> pl.Series:
    return column.filter(column.str.contains(_BEFORE + digits + _AFTER))


def _has_local_numbers(column: pl.Series) -> bool:
    unread = column.filter(column.cast(pl.Float64, strict=False).is_null())
    grouped = unread.filter(unread.str.contains(rf"\d[,.{_SPACES}]\d"))  # A quick test before the full one.
    return bool(grouped.str.contains("|".join(NUMBER.values())).any())
