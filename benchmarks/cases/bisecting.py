"""Bisecting k-means."""

from functools import partial
from itertools import chain

import numpy as np

from benchmarks.case import Case, Workload
from benchmarks.cases.kmeans import compute_inertia
from testkit.generators import DTYPES, make_blobs


def create_workload(k):
    def run_covey(client, data):
        import covey

        return client.fit(data, covey.BisectingKMeans(k)).labels

    def run_scikit_learn(data, seed=0):
        from sklearn.cluster import BisectingKMeans

        return BisectingKMeans(k, random_state=seed).fit(data).labels_

    def check_result(data, labels, peer_result):
        assert len(np.unique(labels)) == k
        # Both sides end in a local optimum, so Covey's must be as good as one that the peer's seeds reach.
        optima = chain([peer_result], (run_scikit_learn(data, seed) for seed in range(1, 8)))
        assert any(
            compute_inertia(data, labels) <= 1.02 * compute_inertia(data, optimum) for optimum in optima
        )

    return Workload(run_covey, {"scikit-learn": run_scikit_learn}, check_result)


CASES = [
    Case(f"bisecting/200k-32/{kind}", create_workload(64), partial(make_blobs, 200_000, 32, 64, dtype), 3)
    for kind, dtype in DTYPES.items()
]
