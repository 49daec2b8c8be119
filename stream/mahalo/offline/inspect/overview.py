"""What `inspect` prints: a list of the keys, and a diagnosis of the one that has learned most."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mahalo.errors import UserError
from mahalo.offline.inspect.diagnosis import diagnose, status
from mahalo.offline.inspect.stored import NamedBaseline
from mahalo.offline.wording import columns, counted

_LISTED = 20  # Keys that fit on a screen beside the diagnosis.


class _Row(NamedTuple):
    key: str
    status: str
    records: str
    features: str
    modes: str


def describe(baselines: Iterable[NamedBaseline], key: str | None) -> Iterator[str]:
    rows = []
    largest = None
    for named in baselines:
        baseline = named.baseline
        sizes = (baseline.records, len(baseline.features), len(baseline.modes))
        rows.append(_Row(named.name, status(baseline), *(f"{size:,}" for size in sizes)))
        if largest is None or baseline.records > largest.baseline.records:
            largest = named
    if largest is None:
        if key is None:
            raise UserError("no model is stored yet")
        raise UserError(f"no model is stored for {key!r}; leave KEY out for a list")
    if len(rows) > 1:
        yield from _listing(rows)
    yield largest.name
    yield from diagnose(largest.baseline)


def _listing(rows: list[_Row]) -> Iterator[str]:
    statuses = Counter(row.status for row in rows)
    by_status = ", ".join(f"{count:,} {name}" for name, count in sorted(statuses.items()))
    yield f"{counted(len(rows), 'model')}: {by_status}. Name a key to see its model.\n"
    ready_last = sorted(rows, key=lambda row: (row.status == "ready", row.key))
    yield from columns([_Row._fields, *ready_last[:_LISTED]])
    yield f"and {len(rows) - _LISTED:,} more\n" if len(rows) > _LISTED else ""
