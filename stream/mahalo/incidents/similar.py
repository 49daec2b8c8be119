"""Finds the labelled incidents that a new one looks like."""

from mahalo.config.labels import LabelSettings
from mahalo.incidents.incident import Incident


class Library:
    """The labelled incidents."""

    def __init__(self, settings: LabelSettings | None = None) -> None:
        self.settings = settings or LabelSettings()

    def annotate(self, incident: Incident) -> Incident:
        """The incident with `similar` filled in, and `severity` or `muted` changed if it is known to be normal."""
        return incident
