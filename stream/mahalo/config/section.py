"""What all config sections share."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def seconds(duration: object) -> object:
    """Turn text such as "90s", "2m" or "7d" into seconds. A number is seconds already."""
    if not isinstance(duration, str):
        return duration
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d|w)?", duration.strip())
    if not match:
        raise ValueError(f"{duration!r} is not a duration; write it like 90s, 2m, 12h or 7d")
    return float(match[1]) * _UNIT_SECONDS[match[2] or "s"]


Duration = Annotated[float, BeforeValidator(seconds), Field(ge=0)]


class Section(BaseModel):
    """A table of the config file. Each field's docstring is its entry in the config reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        populate_by_name=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
        defer_build=True,
    )
