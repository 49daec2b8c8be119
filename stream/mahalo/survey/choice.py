"""A setting that a sample suggests."""

from typing import Any, NamedTuple


class Choice(NamedTuple):
    value: Any
    reason: str


Layout = dict[str, Choice]
"""Settings of the `[input]` table. Empty for records that are vectors as they are."""
