"""Spectral clustering beside scikit-learn's iterative solvers. Its default, ARPACK, is far slower here."""

import warnings
from functools import partial

from benchmarks.case import Case, Workload
from testkit.generators import make_blobs

_MIN_AGREEMENT = 0.95  # ARI; the two sides' k-means steps end in their own local optima


def create_workload(k):
    def run_covey(client, data):
        import covey

        return client.fit(data, covey.Spectral(k)).labels

    def run_scikit_learn(solver, data):
        from sklearn.cluster import SpectralClustering

        estimator = SpectralClustering(
            k, affinity="nearest_neighbors", n_neighbors=20, eigen_solver=solver, random_state=0, n_jobs=-1
        )
        with warnings.catch_warnings(action="ignore"):
            return estimator.fit(data).labels_

    def check_result(data, labels, peer_labels):
        from sklearn.metrics import adjusted_rand_score

        assert adjusted_rand_score(labels, peer_labels) >= _MIN_AGREEMENT

    peers = {f"scikit-learn, {solver}": partial(run_scikit_learn, solver) for solver in ("lobpcg", "amg")}
    return Workload(run_covey, peers, check_result)


CASES = [Case("spectral/20k-16/f64", create_workload(10), partial(make_blobs, 20_000, 16, 10), 5)]
