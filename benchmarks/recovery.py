"""How soon `mahalo run` scores again after SIGKILL, and whether its memory stays flat. Needs Linux and a broker.

Uses the broker in MAHALO_TEST_KAFKA, or starts one. Settings are the defaults.
"""

import argparse
import json
import os
import re
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.streams import hosts, names, stream
from tests.servers import wait_until
from tests.servers.kafka import Broker, Kafka
from tests.servers.service import HASTY, Deployment

WIDTH, PARTITIONS = 32, 4
DEFAULTS = dict.fromkeys(["kafka.results_topic", "input.time", *HASTY])


class Fleet:
    """Each host walks through the same long stream, from its own starting point."""

    def __init__(self, keys: int) -> None:
        self.hosts, self.steps = hosts(keys), 0
        rows = stream(20_011, WIDTH).round(2).tolist()
        self._fields = [json.dumps(dict(zip(names(WIDTH), row, strict=True)))[1:] for row in rows]

    def messages(self, steps: int, packed: int = 1) -> list[dict]:
        """`packed` records go in each message."""
        messages = []
        for step in range(self.steps, self.steps + steps):
            fields = (self._fields[(step + 997 * n) % len(self._fields)] for n in range(len(self.hosts)))
            records = [f'{{"host": "{host}", {rest}' for host, rest in zip(self.hosts, fields, strict=True)]
            for partition in range(PARTITIONS):
                own = records[partition::PARTITIONS]
                parts = [",".join(own[start : start + packed]) for start in range(0, len(own), packed)]
                messages += [{"partition": partition, "value": (f"[{p}]" if packed > 1 else p).encode()} for p in parts]
        self.steps += steps
        return messages


def feed(detector: Deployment, member, fleet: Fleet, steps: int, packed: int = 1) -> None:
    goal = member.metric("mahalo_records_total") + steps * len(fleet.hosts)
    detector.produce(fleet.messages(steps, packed), compression_type="zstd")
    wait_until(lambda: member.metric("mahalo_records_total") >= goal, "the records to be scored", 600)


def restart(detector: Deployment, keys: int) -> None:
    fleet, member = Fleet(keys), detector.start().ready()
    while fleet.steps < 3000 and (fleet.steps < 400 or member.metric("mahalo_keys", "warming")):
        feed(detector, member, fleet, 50, packed=50)
    member.stop()
    member = detector.start().ready()
    for _ in range(3):
        feed(detector, member, fleet, 10)  # Three of these are five minutes of hosts that report every ten seconds.
    for _ in range(3):
        time.sleep(2)  # Let it commit, so that the new process has the whole replay to do.
        member.kill()
        killed, member = time.monotonic(), detector.start()
        detector.produce(fleet.messages(1))
        wait_until(lambda member=member: member.metric("mahalo_records_total", '"ok"') >= keys, "every key", 600)
        print(f"{keys:,} keys of {WIDTH} features were scoring again {time.monotonic() - killed:.1f} s after SIGKILL")


def memory(detector: Deployment, keys: int, records: int) -> None:
    fleet, member, resident = Fleet(keys), detector.start().ready(), []
    while fleet.steps * keys < records:
        feed(detector, member, fleet, 40, packed=20)
        status = Path(f"/proc/{member.process.pid}/status").read_text()
        resident.append(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1000)
    half = resident[len(resident) // 2 :]
    print(f"resident memory over the last half of {fleet.steps * keys:,} records, 20 a message:", end=" ")
    print(f"{min(half):.0f} to {max(half):.0f} MB ({max(half) / min(half) - 1:.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recovery", description=__doc__)
    parser.add_argument("figure", nargs="?", choices=["restart", "memory"], help="default: both")
    parser.add_argument("--keys", type=int, default=5000)
    parser.add_argument("--records", type=int, default=20_000_000)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if not (address := os.environ.get("MAHALO_TEST_KAFKA")):
            broker = Broker(folder)
            stack.callback(broker.kill)
            broker.start()
            address = broker.address
        if options.figure != "memory":
            with closing(Deployment(Kafka(address), folder, PARTITIONS, **DEFAULTS)) as detector:
                restart(detector, options.keys)
        if options.figure != "restart":
            with closing(Deployment(Kafka(address), folder, PARTITIONS, **DEFAULTS)) as detector:
                memory(detector, options.keys, options.records)


if __name__ == "__main__":
    main()
