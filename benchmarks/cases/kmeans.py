"""k-means with seeding, on a small table, and its Predict."""

from functools import partial

import numpy as np

from benchmarks.case import Case, Workload
from testkit.generators import DTYPES, make_blobs


def compute_inertia(data, labels):
    """About the clusters' means, in float64, whatever an implementation says of itself."""
    clusters = (data[labels == label].astype(float) for label in np.unique(labels))
    return sum(np.square(rows - rows.mean(axis=0)).sum() for rows in clusters)


def _create_scikit_learn(k, **options):
    from sklearn.cluster import KMeans

    return KMeans(k, random_state=0, **options)


def _create_intelex(k, **options):
    from sklearnex.cluster import KMeans

    return KMeans(k, random_state=0, **options)


ESTIMATORS = {"scikit-learn": _create_scikit_learn, "scikit-learn-intelex": _create_intelex}


def create_seeded_workload(k, restarts=1, max_cost_ratio=1 + 1e-9):
    """Everyone's default seeding and stop."""

    def run_covey(client, data):
        import covey

        return client.fit(data, covey.KMeans(k, restarts=restarts)).labels

    def run_estimator(create_estimator, data):
        return create_estimator(k, n_init=restarts).fit(data).labels_

    def check_result(data, labels, peer_result):
        assert len(np.unique(labels)) == k
        assert compute_inertia(data, labels) <= compute_inertia(data, peer_result) * max_cost_ratio

    return Workload(
        run_covey,
        {name: partial(run_estimator, create_estimator) for name, create_estimator in ESTIMATORS.items()},
        check_result,
    )


def create_predict_workload(k):
    """The centers are the first k distinct rows. Each implementation fits once, in its untimed first call."""
    models = {}

    def select_centers(data):
        return data[np.sort(np.unique(data[: 20 * k], axis=0, return_index=True)[1])[:k]]

    def run_covey(client, data):
        import covey

        if "covey" not in models:
            models["covey"] = client.fit(select_centers(data), covey.KMeans(k, init=select_centers(data)))
        return client.predict(models["covey"], data).labels

    def run_estimator(create_estimator, data):
        if create_estimator not in models:
            twice = select_centers(data).repeat(2, axis=0)  # intelex cannot predict after a fit to k rows
            models[create_estimator] = create_estimator(k, init=select_centers(data), n_init=1).fit(twice)
        return models[create_estimator].predict(data)

    def check_result(data, labels, peer_result):
        differing_rows = np.flatnonzero(labels != peer_result)
        assert len(differing_rows) <= len(data) * 1e-4
        rows = data[differing_rows].astype(float)
        ours, peers = (
            np.square(rows - select_centers(data)[choice[differing_rows]]).sum(axis=1)
            for choice in (labels, peer_result)
        )
        assert (ours <= peers).all()

    return Workload(
        run_covey,
        {name: partial(run_estimator, create_estimator) for name, create_estimator in ESTIMATORS.items()},
        check_result,
    )


def _iter_cases():
    sizes = {"1M-3": (1_000_000, 3, 50), "200k-32": (200_000, 32, 64), "50k-384": (50_000, 384, 256)}
    for dtype_name, dtype in DTYPES.items():
        for size, shape in sizes.items():
            data = partial(make_blobs, *shape, dtype)
            yield Case(f"kmeans-seeded/{size}/{dtype_name}", create_seeded_workload(shape[2]), data, 3)
        yield Case(
            f"kmeans-predict/1M-32/{dtype_name}",
            create_predict_workload(64),
            partial(make_blobs, 1_000_000, 32, 64, dtype),
            1.2,
        )
    yield Case(
        "kmeans-small/150-4/f64", create_seeded_workload(3, restarts=10), partial(make_blobs, 150, 4, 3), 3
    )


CASES = sorted(_iter_cases(), key=lambda case: case.name)
