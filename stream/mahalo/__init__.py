"""Streaming anomaly detection by Mahalanobis distance."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mahalo.config import Config
    from mahalo.detector import Detector, assemble
    from mahalo.model.result import Result

__all__ = ["Config", "Detector", "Result", "assemble"]

_HOMES = {
    "Config": "mahalo.config",
    "Detector": "mahalo.detector",
    "Result": "mahalo.model.result",
    "assemble": "mahalo.detector",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `mahalo --help` does not wait for Numba.
    if name not in _HOMES:
        raise AttributeError(f"module 'mahalo' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
