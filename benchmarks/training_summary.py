"""The share of a fit's CPU time that its rules and drift baseline take, on one thread.

COVEY_THREADS=1 python -m benchmarks.training_summary
"""

import time
from unittest import mock

import numpy as np

import covey
from covey_service.operations import training


def make_blobs(row_count, width, cluster_count, dtype=np.float64):
    random = np.random.default_rng(0)
    centers = random.uniform(-10, 10, (cluster_count, width)).astype(dtype)
    return centers[random.integers(0, cluster_count, row_count)] + random.standard_normal(
        (row_count, width), dtype
    )


def make_small_clusters(row_count, side):
    random = np.random.default_rng(0)
    return random.normal(random.integers(0, side, (row_count, 2)), 0.05)


CASES = {
    "k-means, 150 x 4, k=3": (lambda: make_blobs(150, 4, 3), covey.KMeans(3)),
    "k-means, 5,000 x 16, k=8": (lambda: make_blobs(5000, 16, 8), covey.KMeans(8)),
    "k-means, 1,000,000 x 3, k=10": (lambda: make_blobs(10**6, 3, 10), covey.KMeans(10)),
    "k-means, 200,000 x 32, k=20": (lambda: make_blobs(200_000, 32, 20), covey.KMeans(20)),
    "k-means, 25,000 x 1,536 float32, k=20": (
        lambda: make_blobs(25_000, 1536, 20, np.float32),
        covey.KMeans(20),
    ),
    "DBSCAN, 200,000 x 2, 2,500 clusters": (lambda: make_small_clusters(200_000, 50), covey.Dbscan(0.1, 5)),
}


def measure_case(client, values, algorithm):
    """Return the least seconds of a fit without its summary, and of the summary."""
    compute_summary, fit_seconds, summary_seconds = training.compute_training_summary, [], []

    def time_summary(*arguments):
        start_time = time.process_time()
        summary = compute_summary(*arguments)
        summary_seconds.append(time.process_time() - start_time)
        return summary

    with (
        mock.patch.object(training, "compute_training_summary", time_summary),
        mock.patch.object(training, "_MAX_COPY_BYTES", 0),  # as for a stored model, without writing a file
    ):
        for _ in range(3 if values.size > 10**5 else 50):
            start_time = time.process_time()
            model = client.fit(values, algorithm)
            fit_seconds.append(time.process_time() - start_time - summary_seconds[-1])
            client.delete_model(model)
    return min(fit_seconds), min(summary_seconds)


if __name__ == "__main__":
    with covey.Client.local() as local:
        for name, (make_values, case_algorithm) in CASES.items():
            fit, summary = measure_case(local, make_values(), case_algorithm)
            print(f"{name}: fit {1e3 * fit:.2f} ms, summary {1e3 * summary:.2f} ms ({summary / fit:.0%})")
