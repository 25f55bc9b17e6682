"""python -m benchmarks.growth: what ten times the rows costs, beside what the algorithm should."""

from functools import partial

import covey
from benchmarks.subjects import SUBJECTS, K
from benchmarks.timing import TimedProcess
from testkit.generators import make_blobs

# The smaller table's rows and columns, and the powers of the rows that time and memory should follow.
CASES = {
    "kmeans": (100_000, 10, 1, 1),
    "kmeans-predict": (100_000, 10, 1, 1),
    "kmeans-hamming": (100_000, 10, 1, 1),
    "bisecting": (100_000, 10, 1, 1),
    "kmedoids-euclidean": (3000, 10, 2, 1),
    "linkage-single": (100_000, 3, 1, 1),
    "linkage-ward": (50_000, 3, 1, 1),
    "linkage-centroid": (50_000, 3, 1, 1),
    "linkage-average": (2000, 10, 2, 2),
    "mixture-full": (100_000, 10, 1, 1),
    "dbscan": (100_000, 3, 1, 1),
    "cobweb": (20_000, 10, 1, 1),
    "silhouette": (6000, 10, 2, 1),
    "ami": (1_000_000, 2, 1, 1),
}


def create_call(kind, rows, columns):
    subject, values = SUBJECTS[kind], make_blobs(rows, columns, K)
    return partial(subject.workload(values).covey, covey.Client.local(), subject.prepare(values))


if __name__ == "__main__":
    print("| Job | Rows | Seconds | Growth | Expected | MB | Expected |\n" + "|---" * 7 + "|")
    for kind, (rows, columns, time_power, memory_power) in CASES.items():
        with TimedProcess() as timed_process:
            small, large = (
                timed_process.time_calls(partial(create_call, kind, n, columns), budget=0.3)
                for n in (rows, 10 * rows)
            )
        growth = large.seconds / small.seconds
        times = f"{small.seconds:.3g} to {large.seconds:.3g} | {growth:.0f}x | {10**time_power}x"
        memory = f"{small.megabytes:.0f} to {large.megabytes:.0f} | {10**memory_power}x"
        print(f"| {kind} | {rows:,} to {10 * rows:,} x {columns} | {times} | {memory} |", flush=True)
