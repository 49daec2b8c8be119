"""Records out of the messages that wrap them."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from mahalo.records import limits
from mahalo.records.batch import Reject
from mahalo.records.json_parser import Many, flattened


def unwrap(message: Any, path: str) -> Any:
    """The records at `path`, as `Many` or a `Reject`. Each also gets the fields that stand around it.

    >>> unwrap({"host": "a", "readings": [{"v": 1}, {"v": 2}]}, "readings")
    [{'host': 'a', 'v': 1}, {'host': 'a', 'v': 2}]
    >>> unwrap({"series": [{"name": "x", "points": [[60, 0.5]]}]}, "series.points")
    [{'name': 'x', 'points': [60, 0.5]}]
    """
    steps = path.split(".")
    records = Many()
    cells = 0
    for outer in flattened([message]):
        before = len(records)
        for record in islice(_inner(outer, steps), limits.MESSAGE_RECORDS + 1):
            records.append(record)
            cells += len(record)
            if cells > limits.MESSAGE_CELLS:
                return limits.TOO_MANY_CELLS
        if len(records) == before:
            records.append(outer if type(outer) is Reject else Reject("malformed", f"the message has no {path}"))
    return records


def _inner(outer: Any, steps: list[str]) -> Iterator[dict[str, Any]]:
    if not isinstance(outer, dict):
        return
    if not steps:
        yield outer
        return
    step = steps[0]
    content = outer.get(step)
    around = {name: cell for name, cell in outer.items() if name != step}
    for item in content if isinstance(content, list) else [content]:
        if isinstance(item, dict):
            yield from _inner(around | item, steps[1:])
        elif isinstance(item, list):
            yield around | {step: item}
