"""DBSCAN beside scikit-learn, its Intel extension, and the `dbscan` package of Wang, Gu and Shun."""

from functools import partial

import numpy as np

from benchmarks.case import Case, Workload
from testkit.generators import DTYPES, make_blobs

# Peers that use float32 or expand the square misjudge a few pairs at almost exactly eps.
_MAX_MISMATCH_FRACTION = 1e-3
_EARTH_RADIUS_KM = 6371.0088


def _run_scikit_learn(eps, min_points, data, metric="euclidean"):
    from sklearn.cluster import DBSCAN

    if metric == "haversine":
        eps, data = eps / _EARTH_RADIUS_KM, np.radians(data)
    estimator = DBSCAN(eps, min_samples=min_points, metric=metric, n_jobs=-1).fit(data)
    return estimator.labels_, estimator.core_sample_indices_


def _run_intelex(eps, min_points, data):
    from sklearnex.cluster import DBSCAN

    estimator = DBSCAN(eps, min_samples=min_points).fit(data)
    return estimator.labels_, estimator.core_sample_indices_


def _run_dbscan_package(eps, min_points, data):
    from dbscan import DBSCAN

    labels, is_core = DBSCAN(data, eps=eps, min_samples=min_points)
    return labels, np.flatnonzero(is_core)


PEERS = {
    "scikit-learn": _run_scikit_learn,
    "scikit-learn-intelex": _run_intelex,
    "dbscan": _run_dbscan_package,
}


def create_workload(eps, min_points, peers=("scikit-learn", "scikit-learn-intelex"), **options):
    def run_covey(client, data):
        import covey

        return client.fit(data, covey.Dbscan(eps=eps, min_points=min_points, **options)).labels

    def check_result(data, labels, peer_answer):
        """The same noise, and the same partition of the core rows: a border row may go either way."""
        peer_labels, cores = peer_answer
        allowed = int(_MAX_MISMATCH_FRACTION * len(data)) if data.dtype == np.float32 else 0
        assert np.count_nonzero((labels < 0) != (peer_labels < 0)) <= allowed
        pairs = np.unique(np.column_stack([labels[cores], peer_labels[cores]]), axis=0)
        assert len(pairs) - min(len(np.unique(side)) for side in pairs.T) <= allowed

    return Workload(
        run_covey, {name: partial(PEERS[name], eps, min_points, **options) for name in peers}, check_result
    )


def make_locations(row_count):
    """Return latitudes and longitudes in degrees, in blobs on the sphere."""
    x, y, z = make_blobs(row_count, 3, 20).T
    return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))


# Each eps leaves many clusters, and a fair share of core, border and noise rows.
CASES = [
    Case("dbscan/1m-2/f64", create_workload(0.02, 10, ["dbscan"]), partial(make_blobs, 1_000_000, 2, 20), 2),
    Case(
        "dbscan/200k-5/f64",
        create_workload(0.6, 10, ["scikit-learn"]),
        partial(make_blobs, 200_000, 5, 20),
        6,
    ),
    *(
        Case(f"dbscan/50k-16/{name}", create_workload(3.0, 10), partial(make_blobs, 50_000, 16, 20, dtype), 3)
        for name, dtype in DTYPES.items()
    ),
    *(
        Case(
            f"dbscan-{metric}/{shape}/f64",
            create_workload(eps, 10, ["scikit-learn"], metric=metric),
            make_data,
            2,
        )
        for metric, shape, eps, make_data in [
            ("haversine", "100k-2", 110.0, partial(make_locations, 100_000)),
            ("cosine", "20k-64", 0.3, partial(make_blobs, 20_000, 64, 20)),
            ("manhattan", "100k-5", 1.3, partial(make_blobs, 100_000, 5, 20)),
        ]
    ),
]
