"""`mahalo label` and `mahalo learn`."""

from pathlib import Path
from typing import TYPE_CHECKING
from unicodedata import category

import click

from mahalo.cli.options import KAFKA_FLAGS, RECORD_FLAGS, configured
from mahalo.errors import UserError

if TYPE_CHECKING:
    from mahalo.config import Config
    from mahalo.incidents.similar import Example, Label
    from mahalo.state.labels import LabelStore

MAX_TEXT = 200  # A label is quoted in every alert that matches it.
_QUOTED_LENGTH = 40
_LISTED_TERMS = 3
_UNPRINTABLE = ("Cc", "Cs")  # Unicode's categories of control characters and lone surrogates.

_file = click.Path(exists=True, dir_okay=False, path_type=Path)
_state = click.option(
    "--state", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), help="Use this folder, not Kafka."
)


@click.command()
@click.argument("incident", required=False)
@click.argument("text", required=False)
@click.option("--normal", is_flag=True, help="It needed no action: close matches get a lower severity.")
@click.option("--remove", is_flag=True, help="Take the incident's label away.")
@click.option("--list", "show", is_flag=True, help="List the labelled incidents.")
@click.option("--from", "history", type=_file, help="Import the incidents that a column of this file names.")
@click.option("--column", metavar="FIELD", default="label", show_default=True, help="That column.")
@click.option("--baseline", type=_file, help="Healthy records to learn from before the imported file.")
@_state
@configured(*RECORD_FLAGS, *KAFKA_FLAGS)
def label(
    config: "Config",
    incident: str | None,
    text: str | None,
    normal: bool,
    remove: bool,
    show: bool,
    history: Path | None,
    column: str,
    baseline: Path | None,
    state: Path | None,
) -> None:
    """Name an incident, so that later ones like it are recognised.

    \b
    mahalo label 3f9c1e07a2b45d68 "disk degraded"
    mahalo label 81d07be54c9a3f20 "nightly backup" --normal
    """
    from mahalo.incidents.similar import Example

    naming = bool(text or normal)
    one_subject = sum(map(bool, (incident, show, history))) == 1
    one_action = (naming != remove) if incident else not remove
    if not one_subject or not one_action:
        raise click.UsageError("give INCIDENT with TEXT, --normal or --remove; or --list; or --from FILE")
    store = _open(config, state, create=bool(history))
    if show:
        _list(sorted(store.library.index.examples.values(), key=lambda known: (known.label.text, known.case.id)))
    elif history:
        examples = _import(config, history, column, baseline, normal)
        store.label(examples)
        _list(examples)
    elif incident and remove:
        store.unlabel(incident)
        click.echo(f"Removed the label of {incident}.")
    elif incident:
        example = Example(store.find(incident), _label(text or "normal", normal))
        if not example.case.signature.terms:
            raise UserError(f"no feature stood out in incident {incident}, so no other can be compared with it")
        store.label([example])
        _list([example])


@click.command()
@click.option("--reset", is_flag=True, help="Go back to the plain metric.")
@_state
@configured(*KAFKA_FLAGS)
def learn(config: "Config", reset: bool, state: Path | None) -> None:
    """Learn from the labels which features tell incidents apart.

    The learned metric is adopted only if it does better than the plain one on incidents held out from learning.
    """
    from mahalo.metric import weighting

    store = _open(config, state, create=False)
    if reset:
        store.write({"weights": None})
        click.echo("The plain metric is in use.")
        return
    examples = [example for _, example in sorted(store.library.index.examples.items())]
    validation = weighting.cross_validate(examples, config.labels.min_similarity)
    click.echo(f"Of {len(examples)} held-out incidents:  named rightly  not taken for another label")
    for name, answers in (("plain metric", validation.plain), ("learned metric", validation.learned)):
        named_rightly = sum(answer.named_rightly for answer in answers)
        not_mistaken = sum(answer.not_mistaken for answer in answers)
        click.echo(f"  {name:22}{named_rightly:>16}{not_mistaken:>29}")
    if validation.better:
        store.write({"weights": weighting.learn(examples)})
        click.echo("Adopted the learned metric.")
    else:
        click.echo("It is not clearly better, so nothing was changed.")


def _open(config: "Config", state: Path | None, create: bool) -> "LabelStore":
    if state:
        from mahalo.state.labels import LabelFolder

        if not create and not state.is_dir():
            raise UserError(f"there is no folder {state}; `mahalo score --state {state}` makes it")
        return LabelFolder(state, config)
    if not config.kafka.brokers:
        raise UserError("say where the labels are: --state DIR, or the service's -c FILE (or --brokers and --topic)")
    from mahalo.kafka.labels import LabelTopic

    store = LabelTopic(config)
    store.load()
    return store


def _import(config: "Config", path: Path, column: str, baseline: Path | None, normal: bool) -> list["Example"]:
    from mahalo.incidents.similar import Example
    from mahalo.offline.label.spans import spans

    examples = []
    unscored = 0
    unseen = 0
    for span in spans(config, path, column, baseline):
        case = span.case()
        if case.signature.terms:
            examples.append(Example(case, _label(span.text, normal)))
        elif span.scored:
            unseen += 1
        else:
            unscored += 1
    if unscored:
        advice = "put healthy records first, or pass --baseline FILE"
        click.echo(f"Periods left out as their key was still warming: {unscored:,}; {advice}", err=True)
    if unseen:
        click.echo(f"Periods left out as the detector saw nothing in them: {unseen:,}", err=True)
    if not examples:
        raise UserError(f"column {column} of {path} names no incident that can be imported")
    return examples


def _label(text: str, normal: bool) -> "Label":
    from mahalo.incidents.similar import Label

    text = " ".join(text.split())
    if not 0 < len(text) <= MAX_TEXT or any(category(character) in _UNPRINTABLE for character in text):
        raise UserError(f"a label is 1 to {MAX_TEXT} printable characters, which {text[:_QUOTED_LENGTH]!r} is not")
    return Label(text=text, normal=normal)


def _list(examples: list["Example"]) -> None:
    for case, known in examples:
        about = [f"{case.alarms} alarms"]
        if case.key:
            about.insert(0, repr(case.key))
        if known.normal:
            about.append("normal")
        leading = ", ".join(map(repr, list(case.signature.terms)[:_LISTED_TERMS]))
        click.echo(f"{case.id}  {known.text!r} ({', '.join(about)}): {leading}")
    if not examples:
        click.echo("No incident is labelled.")
