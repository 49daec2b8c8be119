"""State kept in a folder between runs over files."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.incidents.similar import Library
from mahalo.pipeline import Action, Pipeline, Sink
from mahalo.state import archive
from mahalo.state.snapshot import UnusableState, with_settings

log = logging.getLogger(__name__)

FILE = "models.mahalo"


@contextmanager
def stored_pipeline(
    folder: Path,
    config: Config,
    source: str,
    sinks: Sequence[Sink] = (),
    library: Library | None = None,
) -> Iterator[Pipeline]:
    """A pipeline that carries on from the folder, and is saved there if the block ends without an error."""
    with locked(folder) as path:
        pipeline = Pipeline(config, source, sinks, library=library)
        if path.exists():
            with explained(folder):
                base, keys = archive.read(path)
                base.check(config)
                pipeline.restore_base(base)
                for key in keys:
                    pipeline.restore(key)
        yield pipeline
        base = pipeline.export_base(pipeline.row_numbers.export())
        archive.write(path, base, map(pipeline.export, pipeline.stored_keys()))


def operate(folder: Path, config: Config, action: Action, key: str | None) -> int:
    """Apply an action to one stored key, or to all. Returns how many there were."""
    with explained(folder):
        if (action, key) == ("reset", None) and (folder / FILE).exists():
            return _set_aside(folder)
        config = with_settings(config, archive.read(folder / FILE)[0].settings)
    with stored_pipeline(folder, config, str(folder)) as pipeline:
        keys = [name for name in pipeline.admission.last_seen if key in (None, name)]
        pipeline.apply(action, keys)
    return len(keys)


def _set_aside(folder: Path) -> int:
    """This must work on state that cannot be read, and may be regretted, so the file is kept."""
    with locked(folder) as path:
        kept = path.rename(path.with_suffix(f".{time.time_ns()}.old"))
    log.info("the old state is kept as %s", kept)
    try:
        return len(archive.read(kept)[0].roster)
    except UnusableState:
        return 0


@contextmanager
def locked(folder: Path) -> Iterator[Path]:
    """The path of the folder's models, for one writer at a time."""
    if folder.is_file():
        raise UserError(f"{folder} is a file; --state takes a folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"another mahalo is using {folder}; wait for it, or choose another folder") from None
    with lock:
        yield folder / FILE


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise UserError(f"{folder} holds no state; `mahalo score --state {folder}` writes it") from None
    except UnusableState as error:
        advice = f"Nothing was changed. To set it aside and learn afresh: mahalo reset --all --state {folder}"
        raise UserError(f"cannot use the state in {folder}: {error}. {advice}") from None
