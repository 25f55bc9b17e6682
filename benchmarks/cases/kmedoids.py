"""k-medoids beside the kmedoids package, distances included."""

from functools import partial

import numpy as np

from benchmarks.case import Case, Workload
from testkit.generators import DTYPES, make_blobs

# Each side ends in a local optimum of its own, reached from its own start.
_MAX_COST_RATIO = 1.02


def create_workload(k, metric="euclidean"):
    def run_covey(client, data):
        import covey

        model = client.fit(data, covey.KMedoids(k=k, metric=metric))
        return np.asarray(model.medoids), model.labels

    def run_fasterpam(data):
        import kmedoids
        from sklearn.metrics import pairwise_distances

        result = kmedoids.fasterpam(pairwise_distances(data, metric=metric), k, random_state=0)
        return result.medoids, result.labels

    def check_result(data, answer, peer_answer):
        from sklearn.metrics import pairwise_distances

        values = data.astype(np.float64)
        cost, peer_cost = (
            pairwise_distances(values, values[medoids], metric=metric)[np.arange(len(data)), labels].sum()
            for medoids, labels in (answer, peer_answer)
        )
        assert len(set(answer[0])) == k
        assert cost <= _MAX_COST_RATIO * peer_cost, (cost, peer_cost)

    return Workload(run_covey, {"kmedoids": run_fasterpam}, check_result)


CASES = [
    Case(f"kmedoids/10k-10/{name}", create_workload(10), partial(make_blobs, 10_000, 10, 10, dtype), 3)
    for name, dtype in DTYPES.items()
]
