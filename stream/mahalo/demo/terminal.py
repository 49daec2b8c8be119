"""A sink that prints alerts."""

import click

from mahalo.config import Config
from mahalo.incidents.incident import Incident
from mahalo.incidents.text import headline, render
from mahalo.pipeline import Outcome


class Terminal:
    """Prints an incident when it opens and when it resolves, unless it was over before the event time `live_from`."""

    def __init__(self, config: Config, live_from: float) -> None:
        self._config = config
        self._live_from = live_from
        self._open: dict[str, Incident] = {}
        self._shown: set[str] = set()

    def __call__(self, outcome: Outcome) -> None:
        for incident in outcome.incidents:
            if not incident.resolution:
                self._open[incident.id] = incident
                continue
            self._open.pop(incident.id, None)
            if incident.id in self._shown:
                self._shown.remove(incident.id)
                click.secho(f"\n{headline(incident, self._config)}", fg="green")
        if (outcome.batch.times >= self._live_from).any():
            self._show_open(outcome.source)

    def _show_open(self, source: str) -> None:
        for incident in self._open.values():
            if incident.source == source and incident.id not in self._shown:
                self._shown.add(incident.id)
                first, _, rest = render(incident, self._config).partition("\n")
                click.echo(f"\n{click.style(first, fg='red', bold=True)}\n{rest}")
