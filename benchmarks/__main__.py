"""Time Mahalo, its peers and the limits side by side, and print one Markdown table per group."""

import argparse
import os
import platform
import sys
import time
from importlib import import_module
from importlib.metadata import version

GROUPS = {
    "classic": ("library", "Detector.process with the classic preset, against bare BLAS and a NumPy loop"),
    "defaults": ("library", "Detector.process at default settings, against River and Random Cut Forest"),
    "fleet": ("library", "5,000 interleaved keys, against River with a model per key"),
    "river": ("library", "score_one plus learn_one, against HalfSpaceTrees"),
    "cliffs": ("library", "sliding windows, missing values, an alarm storm and 2,048 features"),
    "keys": ("library", "50,000 keys"),
    "scrape": ("monitoring", "a scrape with 50,000 keys"),
    "files": ("commands", "mahalo score and backtest on a CSV file, whole process, against River"),
    "flat": ("commands", "their peak memory as the file grows"),
    "startup": ("commands", "help, a small file, and the first compilation"),
    "kafka": ("service", "mahalo run with a JSON record a message, against plain consumers"),
    "packed": ("service", "mahalo run with many records a message"),
    "latency": ("service", "the results topic, the wait for a result, and an idle consumer"),
    "awkward": ("service", "bad messages and Avro"),
    "snapshots": ("service", "snapshots under load"),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="groups:\n" + "\n".join(f"  {name:11}{about}" for name, (_, about) in GROUPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="default: all")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes: checks the harness and measures nothing")
    options = parser.parse_args()
    if unknown := [name for name in options.groups if name not in GROUPS]:
        parser.error(f"no group {unknown[0]!r}; choose from {', '.join(GROUPS)}")

    # Thread pools read these once, when they are first imported.
    for library in ("OPENBLAS", "OMP", "MKL", "NUMBA", "RAYON"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["POLARS_MAX_THREADS"] = "1"
    from benchmarks.timing import Effort, table

    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "river", "krcf", "kafka-python"))
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {versions}")
    for name in options.groups or GROUPS:
        module, about = GROUPS[name]
        began = time.monotonic()
        print(f"\n### {name}: {about}\n", flush=True)
        group = getattr(import_module(f"benchmarks.{module}"), name)
        for line in table(group(Effort(options.smoke))):
            print(line, flush=True)
        print(f"({name} took {time.monotonic() - began:.0f} s)", file=sys.stderr)


main()
