"""File descriptors. Each partition has a producer of its own, so that it can be fenced by itself."""

import resource
from contextlib import suppress

from mahalo.errors import UserError
from mahalo.observe.server import MAX_CONNECTIONS

PER_CLIENT = 3
"""Its selector, and the two sockets that wake it."""
MAX_WRITER_CONNECTIONS = 5
"""To two coordinators, to the leaders of the state and control topics, and to whichever broker gave metadata."""
OTHER_CLIENTS = 12
SPARE = 36
"""For receivers, files and the interpreter."""
WITHOUT_HARD_LIMIT = 1 << 16


def raise_limit() -> int:
    """Raise the process's limit of open files as far as it may, and return it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = WITHOUT_HARD_LIMIT if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def require_room(partitions: int, brokers: int) -> None:
    per_partition = PER_CLIENT + min(2 * brokers, MAX_WRITER_CONNECTIONS)
    needed = partitions * per_partition + OTHER_CLIENTS * (PER_CLIENT + brokers) + MAX_CONNECTIONS + SPARE
    if needed > (limit := raise_limit()):
        raise UserError(
            f"a member with {partitions} partitions needs up to {needed} open files, and this one may have {limit}: "
            "raise the hard limit (ulimit -Hn, or LimitNOFILE)"
        )
