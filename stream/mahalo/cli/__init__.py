"""The `mahalo` command. Every click command in a module of this package is one of its subcommands."""

import atexit
import gc
import logging
import os
import pkgutil
import sys
from importlib import import_module
from typing import Any

import click

from mahalo.errors import ServiceError, UserError
from mahalo.escaping import escape_controls

_EXIT_FAILURE = 1
_EXIT_USAGE = 2
# A shell reports 128 plus the signal's number: SIGINT is 2 and SIGPIPE is 13.
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141
_ALLOCATIONS_PER_COLLECTION = 50_000
_BLAS_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class _Commands(click.Group):
    """Shows expected failures as one message and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(_EXIT_INTERRUPTED)
        except BrokenPipeError:
            # The reader has seen enough. Python flushes once more on exit, which must not fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(_EXIT_BROKEN_PIPE)
        except (UserError, ServiceError, OSError) as error:
            click.echo(f"Error: {_printable(str(error))}", err=True)
            ctx.exit(_EXIT_USAGE if isinstance(error, UserError) else _EXIT_FAILURE)


class _LogFormat(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return _printable(super().formatMessage(record)).replace("\n", "\n  ")


def _printable(text: str) -> str:
    """Messages quote keys and field names, which must not act on a terminal."""
    return "\n".join(map(escape_controls, text.split("\n")))


@click.group(cls=_Commands, name="mahalo", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mahalo")
@click.option("-v", "--verbose", is_flag=True, help="Log more, the Kafka client's messages included.")
def main(verbose: bool) -> None:
    """Streaming anomaly detection by Mahalanobis distance. Try `mahalo demo` first."""
    # The matrices are small: more threads only fight the consumer, or a container's CPU limit.
    if not any(name in os.environ for name in _BLAS_THREADS):
        os.environ.update(dict.fromkeys(_BLAS_THREADS, "1"))
    # Imports and batches make many objects and few cycles. Collecting often, and again on exit, only takes time.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormat("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("mahalo").setLevel(logging.DEBUG if verbose else logging.INFO)
    logging.getLogger("kafka").setLevel(logging.INFO if verbose else logging.CRITICAL)


for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    for _name, _value in vars(import_module(_module.name)).items():
        if isinstance(_value, click.Command) and _value is not main and not _name.startswith("_"):
            main.add_command(_value)
