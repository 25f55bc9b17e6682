"""Makes every kind of call after the warm-up, in a fresh process, and fails if any needs another kernel."""

import gc
import sys

import numpy as np
from numba.core.dispatcher import Dispatcher

import covey
from covey_service.operations.warm_up import warm_up_kernels
from testkit.samples import make_customers

METRICS = ["euclidean", "manhattan", "cosine", "hamming", "gower"]
ALGORITHMS = [
    *(covey.KMeans(5, metric=metric) for metric in ("euclidean", "cosine", "hamming")),
    *(covey.KMeans(70, init=init, restarts=2, max_iterations=5) for init in ("random", "k-means++")),
    covey.BisectingKMeans(5),
    *(covey.KMedoids(3, metric=metric) for metric in METRICS),
    covey.KMedoids(3, sample=50),
    *(
        covey.Agglomerative(name, k=3)
        for name in ("complete", "average", "centroid", "group_average", "ward")
    ),
    *(covey.Agglomerative("single", k=3, metric=metric) for metric in METRICS),
    *(covey.GaussianMixture(3, name, max_iterations=2) for name in ("full", "diag", "tied", "spherical")),
    covey.Dbscan(0.5, 5),
    covey.Cobweb(),
    covey.Hdbscan(),
    covey.Lumbermark(3),
    covey.Spectral(3),
    covey.MixedMixture(3, restarts=1),
]
METHODS = [
    covey.Auto(),
    covey.Subclu(0.1, 10),
    *(covey.DynamicEps(10, name) for name in ("dd", "mdc", "by_spread")),
]


def get_signatures():
    kernels = (
        value for value in gc.get_objects() if isinstance(value, Dispatcher) and "covey" in value.__module__
    )
    return {
        f"{kernel.__module__}.{kernel.__name__}{signature}"
        for kernel in kernels
        for signature in kernel.signatures
    }


def make_calls(client, values):
    for algorithm in ALGORITHMS:
        model = client.fit(values, algorithm)
        for dtype in (np.float32, np.float64):
            for rows in (values[:1], values):
                model.predict(rows.astype(dtype), outlier_scores=True)
    for metric in METRICS:
        client.evaluate(
            values, np.arange(len(values)) % 4 - 1, truth=np.arange(len(values)) % 3, distance=metric
        )
    client.select_k(values, covey.KMeans(), range(2, 5))
    for method in METHODS:
        result = client.search_subspaces(
            values[:, :5], method, truth=values[:, 0] > 0, silhouette=True, store=True, on_provisional=len
        )
        result.predict(values[:, :5])
        client.evaluate_subspaces(result.best(5), result.best(5))


def check_warm_up():
    warm_up_kernels(uses_helper_process=False)
    before = get_signatures()
    rng = np.random.default_rng(0)
    with covey.Client.local() as client:
        for row_count, column_count in ((150, 2), (2500, 3), (600, 70)):
            values = rng.normal(size=(row_count, column_count)) + rng.integers(0, 2, (row_count, 1)) * 6
            for dtype in (np.float32, np.float64):
                make_calls(client, values.astype(dtype))
        client.fit(make_customers()[0], covey.Cobweb(), scale="robust").update(make_customers()[0])
        client.fit(make_customers()[0], covey.Agglomerative()).cut(k=4)
    sys.exit("\n".join(sorted(get_signatures() - before)) or None)
