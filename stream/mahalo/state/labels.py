"""Labels as stored entries, and their place in a state folder.

An entry is versioned JSON under the name `label/ID`, `case/ID` or `weights`. Operators write labels and the detector
refreshes cases, so neither overwrites the other. The cases of recent incidents wait apart, by id, to be labelled.
"""

import logging
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.incidents.incident import Incident
from mahalo.incidents.similar import CLOSE, Case, Example, Label, LabelIndex, Library, Stored, Weights

FILE = "labels.sqlite"
MAX_LABELS = 10_000
"""Every member holds all labelled incidents in memory."""
MAX_RECENT = 10_000
"""How many of the latest incidents can still be labelled."""
_LOCK_WAIT_SECONDS = 30

Entries = Mapping[str, Stored | None]
"""By name. None deletes."""

_KINDS: dict[str, type[Stored]] = {"label": Label, "case": Case, "weights": Weights}
log = logging.getLogger(__name__)


class LabelStore(ABC):
    """What a folder and a topic have in common."""

    def __init__(self, config: Config) -> None:
        self.library = Library(config.labels)
        self._entries: dict[str, Any] = {}

    @abstractmethod
    def write(self, entries: Entries) -> None:
        """Store these durably, in order."""

    @abstractmethod
    def _keep(self, recent: list[Case], entries: Entries) -> None:
        """Store what the detector has to add."""

    @abstractmethod
    def _recent(self, id: str) -> bytes | None:
        """The stored case of a recent incident."""

    def find(self, id: str) -> Case:
        """A recent or labelled incident."""
        case: Case | None = _parse(_case_name(id), self._recent(id)) or self._entries.get(_case_name(id))
        if case is None:
            raise UserError(f"{self} has no recent incident with the id {id!r}; an alert or the status page shows it")
        return case

    def label(self, examples: Sequence[Example]) -> None:
        labelled = self.library.index.examples.keys() | {case.id for case, _ in examples}
        if len(labelled) > MAX_LABELS:
            raise UserError(f"at most {MAX_LABELS:,} incidents can be labelled; none was added")
        entries: dict[str, Stored] = {}
        for case, label in examples:
            entries[_case_name(case.id)] = case
            entries[_label_name(case.id)] = label
        self.write(entries)

    def unlabel(self, id: str) -> None:
        if id not in self.library.index.examples:
            raise UserError(f"{self} has no label for {id!r}; `mahalo label --list` shows those it has")
        self.write({_case_name(id): None, _label_name(id): None})

    def remember(self, incidents: Iterable[Incident]) -> None:
        """Keep incidents for labelling, and complete those that were labelled while open."""
        if cases := [Case.of(incident) for incident in incidents if incident.signature]:
            self._keep(cases, {_case_name(case.id): case for case in cases if self._completes(case)})

    def _completes(self, case: Case) -> bool:
        """Whether this is a later view of a labelled incident, and should replace the stored one."""
        known = self.library.index.examples.get(case.id)
        if known is None or case.alarms <= known.case.alarms:
            return False
        if not known.label.normal:
            return True
        # What was called normal must not come to stand for an outage that followed it.
        alike = Weights().similarity(known.case.signature.terms, case.signature.terms) >= CLOSE
        return alike and known.case.reaches(case)

    def _absorb(self, stored: Iterable[tuple[str, bytes | None]]) -> None:
        """Take in stored entries by name, and index the labels anew."""
        merged = self._entries | {name: _parse(name, data) for name, data in stored}
        entries = {name: entry for name, entry in merged.items() if entry}
        examples = [
            Example(case, entries[_label_name(case.id)])
            for case in entries.values()
            if isinstance(case, Case) and _label_name(case.id) in entries
        ]
        self._entries = entries
        self.library.index = LabelIndex(examples, entries.get("weights"))


class LabelFolder(LabelStore):
    """An SQLite file, so that writes are atomic and `mahalo label` can run beside `mahalo score`."""

    def __init__(self, folder: Path, config: Config) -> None:
        super().__init__(config)
        self._path = folder / FILE
        if self._path.exists():
            with self._transaction() as db:
                self._absorb(db.execute("SELECT name, data FROM entries"))

    def __str__(self) -> str:
        return str(self._path.parent)

    def write(self, entries: Entries) -> None:
        self._keep([], entries)

    def _keep(self, recent: list[Case], entries: Entries) -> None:
        stored = [(name, encode(entry)) for name, entry in entries.items()]
        self._path.parent.mkdir(parents=True, exist_ok=True)
        cases = [(case.id, encode(case)) for case in recent[-MAX_RECENT:]]
        with self._transaction() as db:
            db.executemany("REPLACE INTO entries VALUES (?, ?)", stored)
            db.executemany("REPLACE INTO recent VALUES (?, ?)", cases)
            db.execute("DELETE FROM entries WHERE data IS NULL")
            db.execute("DELETE FROM recent WHERE rowid <= (SELECT max(rowid) FROM recent) - ?", [MAX_RECENT])
        if stored:
            self._absorb(stored)

    def _recent(self, id: str) -> bytes | None:
        if not self._path.exists():
            return None
        with self._transaction() as db:
            row = db.execute("SELECT data FROM recent WHERE name = ?", [id]).fetchone()
        return row[0] if row else None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=_LOCK_WAIT_SECONDS)) as db, db:
                for table in ("entries", "recent"):
                    db.execute(f"CREATE TABLE IF NOT EXISTS {table} (name TEXT PRIMARY KEY, data BLOB)")
                yield db
        except sqlite3.Error as error:
            raise UserError(f"cannot use the labels in {self._path}: {error}") from None


def encode(entry: Stored | None) -> bytes | None:
    return entry.model_dump_json().encode() if entry else None


def _parse(name: str, data: bytes | None) -> Any:
    if not data:
        return None
    kind, _, _ = name.partition("/")
    try:
        return _KINDS[kind].model_validate_json(data)
    except (KeyError, ValidationError):
        log.warning("the stored entry %.80r is damaged or from a newer Mahalo; it is left as it is and not used", name)
        return None


def _case_name(id: str) -> str:
    return f"case/{id}"


def _label_name(id: str) -> str:
    return f"label/{id}"
