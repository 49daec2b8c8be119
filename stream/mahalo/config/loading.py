"""From a TOML file, the environment and flags to validated settings, or to an error that a person can act on."""

import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, SecretStr, ValidationError

from mahalo.errors import UserError

Root = TypeVar("Root", bound=BaseModel)
Place = Sequence[str | int]
"""The way to a setting: names of tables, and positions in lists."""
_PREFIX = "MAHALO_"


def load(root: type[Root], path: Path | None, overrides: Mapping[str, object]) -> Root:
    data = _read(root, path) if path else {}
    for name, value in [*_environment(root), *overrides.items()]:
        if value is not None:
            _set(root, data, name.split("."), value)
    try:
        return root.model_validate(data)
    except ValidationError as error:
        raise UserError(describe(root, error)) from None


def describe(root: type[BaseModel], error: ValidationError) -> str:
    """One line for each wrong setting. Values are left out, since they may be secret."""
    problems: dict[str, list[str]] = {}
    for problem in error.errors():
        place, message = _explain(root, problem)
        problems.setdefault(_dotted(place), []).append(message)
    return "\n".join(f"{name}: {', or '.join(dict.fromkeys(messages))}" for name, messages in problems.items())


def _explain(root: type[BaseModel], problem: Mapping[str, Any]) -> tuple[Place, str]:
    """The setting that one of pydantic's problems is about, and what is wrong with it."""
    place = problem["loc"]
    if problem["type"] == "extra_forbidden":
        return place, f"not a setting{_suggestion(root, place)}"
    if problem["type"] == "model_type":
        return place, "should be a table"
    if problem["type"] == "list_type" and settings(_annotation(root, place)):
        return place, f"write each entry under [[{'.'.join(map(str, place))}]]"
    while place and _annotation(root, place) is None:
        place = place[:-1]  # pydantic appends the name of each alternative that it tried.
    return place, problem["msg"].removeprefix("Value error, ").removeprefix("Input ")


def _dotted(place: Place) -> str:
    """A name such as `notify[2].url`. People count entries from 1."""
    parts = [f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place]
    return "".join(parts).removeprefix(".") or "config"


def settings(annotation: Any) -> dict[str, Any]:
    """The names and types of the settings in a table; empty if the annotation is not one of a table."""
    tables = (kind for kind in _kinds(annotation) if isinstance(kind, type) and issubclass(kind, BaseModel))
    return {field.alias or name: field.annotation for table in tables for name, field in table.model_fields.items()}


def _kinds(annotation: Any) -> list[Any]:
    """Every type that an annotation mentions, at any depth."""
    kinds = [get_origin(annotation) or annotation]
    for part in get_args(annotation):
        kinds += _kinds(part)
    return kinds


def _annotation(root: type[BaseModel], place: Place) -> Any:
    annotation: Any = root
    for part in place:
        if isinstance(part, str):
            annotation = settings(annotation).get(part)
    return annotation


def _suggestion(root: type[BaseModel], place: Place) -> str:
    """The nearest name in the same table, or else in any other."""
    wrong = str(place[-1]).lower()
    siblings = list(settings(_annotation(root, place[:-1])))
    full_names = {name: f"{table}.{name}" for table, kind in settings(root).items() for name in settings(kind)}
    full_names |= {name: name for name in siblings}
    if wrong in full_names:
        return f"; did you mean {full_names[wrong]}?"
    if nearest := get_close_matches(wrong, siblings, 1) or get_close_matches(wrong, full_names, 1):
        return f"; did you mean {full_names[nearest[0]]}?"
    return f"; choose from {', '.join(siblings)}"


def _read(root: type[BaseModel], path: Path) -> dict[str, Any]:
    try:
        data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None
    return dict(_anchored(data, root, path.absolute().parent))


def _anchored(value: Any, annotation: Any, folder: Path) -> Any:
    """The value with its paths made relative to the config file's folder."""
    if isinstance(value, dict):
        return {name: _anchored(part, settings(annotation).get(name), folder) for name, part in value.items()}
    if isinstance(value, list):
        return [_anchored(part, annotation, folder) for part in value]
    if isinstance(value, str) and Path in _kinds(annotation):
        return folder / Path(value).expanduser()
    return value


def _environment(root: type[BaseModel]) -> Iterator[tuple[str, str]]:
    for variable, text in sorted(os.environ.items()):
        name = variable.removeprefix(_PREFIX).lower()
        if variable.startswith(_PREFIX) and ("__" in name or name in root.model_fields):
            yield name.replace("__", "."), text


def _set(root: type[BaseModel], table: dict[str, Any], place: list[str], value: object) -> None:
    for name in place[:-1]:
        table = table.setdefault(name, {})
        if not isinstance(table, dict):
            raise UserError(f"cannot set {'.'.join(place)}: {name} is not a single table")
    if isinstance(value, str):
        value = _parsed(value, _kinds(_annotation(root, place)))
    table[place[-1]] = value


def _parsed(text: str, kinds: list[Any]) -> object:
    """Text stays text where the setting takes it. Anything else is a TOML value, and a list may be just `a,b`."""
    if list in kinds and not text.startswith("["):
        return [part.strip() for part in text.split(",") if part.strip()]
    takes_text = any(kind in kinds for kind in (str, SecretStr, Path))
    if takes_text and list not in kinds and dict not in kinds:
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
