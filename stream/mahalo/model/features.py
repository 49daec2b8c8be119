"""Feature names, and the ids by which compiled code knows them."""

import hashlib
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.config.input import matches


class Features(NamedTuple):
    """Names in the order of their ids. An id depends on the name alone, so no key's order depends on another's."""

    names: tuple[str, ...]
    ids: Floats
    columns: Ints
    """Where each name stood in the input."""


@lru_cache(maxsize=1 << 16)
def _id(name: str) -> float:
    return float(int.from_bytes(hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=6).digest()))


@lru_cache(maxsize=256)
def identify(names: tuple[str, ...]) -> Features:
    ids = np.array([_id(name) for name in names], np.float64)
    columns = np.argsort(ids)
    return Features(tuple(names[column] for column in columns), ids[columns], columns)


@lru_cache(maxsize=256)
def matching(names: tuple[str, ...], patterns: tuple[str, ...]) -> Floats:
    return np.array([matches(name, patterns) for name in names], np.float64)


def natural(name: str) -> list[tuple[str, int]]:
    """A sort key that puts "2" before "10"."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,18})", name)]
