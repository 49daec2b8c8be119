"""Where in a message its records are."""

from typing import Any

from mahalo.records.json_parser import flattened, parse_plainly
from mahalo.survey import names
from mahalo.survey.choice import Choice, Layout

_MAX_DEPTH = 3


def guess(examples: list[bytes]) -> Layout:
    message = next((each for each in flattened(list(map(parse_plainly, examples[:1]))) if isinstance(each, dict)), {})
    path = []
    around = []
    if "schema" in message and isinstance(message.get("payload"), dict):  # Kafka Connect's envelope.
        path.append("payload")
        around.append("schema")
        message = message["payload"]
    if "op" in message and isinstance(message.get("after"), dict):  # Debezium's change event.
        path.append("after")
        around += [name for name in message if name not in ("after", "ts_ms") and name not in message["after"]]
        message = message["after"]
    for _ in range(_MAX_DEPTH):
        field = next((name for name, cell in message.items() if _holds_records(name, cell, message)), None)
        if field is None:
            break
        path.append(field)
        message = message[field][0] if isinstance(message[field][0], dict) else {}
    layout = {}
    if path:
        layout["records"] = Choice(".".join(path), "Each message wraps its records in this.")
    if around:
        layout["ignore"] = Choice(around, "The envelope.")
    return layout


def _holds_records(name: str, cell: Any, message: dict[str, Any]) -> bool:
    """An array of objects that have the message's numbers, or of pairs of a time and a value."""
    if not isinstance(cell, list) or not cell:
        return False
    if isinstance(cell[0], list):
        return len(cell[0]) == 2 and names.holds_values(f"{name}.0")
    if not isinstance(cell[0], dict):
        return False
    has_name_or_time = any(isinstance(part, str) or names.time(field) for field, part in cell[0].items())
    beside = sum(_numbers(other) for field, other in message.items() if field != name and not names.time(field))
    is_samples = any(map(names.value, cell[0])) and _numbers(cell[0]) > 0
    return (has_name_or_time and _numbers(cell) > 2 * beside) or is_samples


def _numbers(cell: Any) -> int:
    if isinstance(cell, dict | list):
        return sum(map(_numbers, cell.values() if isinstance(cell, dict) else cell))
    return isinstance(cell, int | float)
