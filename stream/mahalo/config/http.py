"""Settings of the metrics, the probes and the status page."""

from typing import Annotated

from pydantic import Field

from mahalo.config.section import Section


class HttpSettings(Section):
    """Where `/metrics`, `/healthz`, `/readyz` and the status page are served."""

    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    """The address to listen on. There is no login, and the pages show keys and feature values."""
    port: Annotated[int, Field(ge=0, le=65535)] = 9464
    """0 takes any free port."""
    pinned_keys: Annotated[list[str], Field(max_length=100)] = []
    """Up to 100 keys whose score is a metric even while it is not among the highest."""
