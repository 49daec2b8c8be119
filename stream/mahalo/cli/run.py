"""`mahalo run`"""

from typing import TYPE_CHECKING

import click

from mahalo.cli.options import KAFKA_FLAGS, LOAD_CONFIG, RECORD_FLAGS, configured

if TYPE_CHECKING:
    from mahalo.config import Config

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3


@click.command()
@configured(*KAFKA_FLAGS, "port", *RECORD_FLAGS)
@click.option("--relearn", is_flag=True, help="Learn again what is stored but damaged, or does not fit the config.")
def run(config: "Config", relearn: bool) -> None:
    """Watch a Kafka topic: score its records, serve metrics and send alerts. SIGHUP reloads the config."""
    import logging
    import signal
    import threading

    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until there is something to reload.

    from mahalo.observe.monitor import Monitor
    from mahalo.observe.server import serve
    from mahalo.service import run as service
    from mahalo.service.reload import Reloader

    stop = threading.Event()
    leave = threading.Event()  # The group, in order to stop or to take a new config.
    reloader = Reloader(config, click.get_current_context().meta[LOAD_CONFIG], on_change=leave.set)
    monitor = Monitor(config)

    def ask_to_stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second signal ends the process at once, which is safe too.
        stop.set()
        leave.set()

    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, ask_to_stop)
    signal.signal(signal.SIGHUP, lambda *_: reloader.request())
    _tune_memory()
    with serve(monitor) as url:
        logging.getLogger(__name__).info("status page and /metrics at %s", url)
        while not stop.is_set():
            monitor.configure(reloader.config)
            service.run(monitor.config, monitor, stop=leave, relearn=relearn)
            leave.clear()


def _tune_memory() -> None:
    import ctypes
    import gc
    import platform

    # A poll makes thousands of short-lived objects. The collections they start need not walk what was imported.
    gc.freeze()
    # And glibc would hand each poll's buffers back to the kernel, only to fault them in again for the next.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        mallopt(_M_TOP_PAD, 64 << 20)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
