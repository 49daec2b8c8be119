"""Variations of a config, and a config as TOML."""

from typing import Any

import tomli_w
from pydantic import SecretStr

from mahalo.config import Config

_MASK = str(SecretStr("secret"))


def varied(config: Config, section: str, **changes: object) -> Config:
    changed = getattr(config, section).model_copy(update=changes)
    return config.model_copy(update={section: changed})


def as_toml(config: Config, sections: set[str] | None = None) -> str:
    """The settings that were given. A comment stands in for those that are, or may be, secret."""
    data = config.model_dump(mode="json", by_alias=True, include=sections, exclude_unset=True, exclude_none=True)
    if "client" in data.get("kafka", {}):
        data["kafka"]["client"] = _MASK
    withheld = []
    for section, value in data.items():
        tables: list[Any] = value if isinstance(value, list) else [value]
        for table in tables:
            if not isinstance(table, dict):
                continue
            secrets = [name for name in table if table[name] == _MASK]
            for name in secrets:
                withheld.append(f"{section}.{name}")
                del table[name]
    note = f"# Left out as secret, so copy them from your config: {', '.join(withheld)}\n" if withheld else ""
    return note + tomli_w.dumps({section: value for section, value in data.items() if value})
