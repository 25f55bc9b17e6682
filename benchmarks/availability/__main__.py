"""python -m benchmarks.availability [SCENARIO ...]: exits with 1 if a target is missed.

The restart, outage and rotation scenarios need `minio` on PATH.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.availability import failures, latency

SCENARIOS = failures.SCENARIOS | latency.SCENARIOS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    names = parser.parse_args().scenarios or list(SCENARIOS)
    if unknown_names := set(names) - SCENARIOS.keys():
        parser.error(f"unknown scenarios {sorted(unknown_names)}: choose from {', '.join(SCENARIOS)}")
    print("| Scenario | Measured | Failures or ratio | At most |\n" + "|---" * 4 + "|")
    has_missed = False
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            for description, value, limit in SCENARIOS[name](Path(directory)):
                has_missed |= value > limit
                suffix = ", missed" if value > limit else ""
                print(f"| {name} | {description} | {round(value, 2):g} | {limit}{suffix} |", flush=True)
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
