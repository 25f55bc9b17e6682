"""Agglomerative clustering beside fastcluster, genieclust and quitefastmst."""

from functools import partial

import numpy as np

from benchmarks.case import Case, Workload
from testkit.generators import make_blobs

_MAX_REPLAYED_ROWS = 20_000  # rows, whose distances take 3.2 GB


def _run_covey(linkage, client, data):
    import covey

    return np.asarray(client.fit(data, covey.Agglomerative(linkage, k=10)).linkage)


def _run_fastcluster(function, linkage, data):
    import fastcluster

    return getattr(fastcluster, function)(data, linkage)[:, 2]


def _run_genieclust(data):
    import genieclust

    return genieclust.Genie(n_clusters=10, gini_threshold=1.0).fit(data).distances_


def _run_quitefastmst(data):
    import quitefastmst

    return quitefastmst.mst_euclid(data)[0]


def _check_heights(data, tree, heights):
    # Some peers round their input to float32.
    np.testing.assert_allclose(np.sort(tree[:, 2]), np.sort(heights), rtol=1e-5, atol=1e-5)


def _update_distances(linkage, to_a, to_b, height, a, b, others):
    """Lance and Williams's distances to the union of two clusters of `a` and `b` rows."""
    if linkage == "complete":
        return np.maximum(to_a, to_b)
    if linkage == "average":
        return (a * to_a + b * to_b) / (a + b)
    if linkage == "ward":
        squares = ((a + others) * to_a**2 + (b + others) * to_b**2 - others * height**2) / (a + b + others)
    else:
        squares = (a * to_a**2 + b * to_b**2 - a * b / (a + b) * height**2) / (a + b)
    return np.sqrt(np.maximum(squares, 0))


def _check_merge_order(linkage, data, tree):
    from scipy.spatial.distance import cdist

    assert np.array_equal(np.sort(tree[:, :2], axis=None), np.arange(2 * len(data) - 2))  # each merges once
    distances, sizes, slots = cdist(data, data), np.ones(len(data)), list(range(len(data)))
    max_later_height = np.zeros(len(data))  # the highest merge since each cluster formed
    for left, right, height, _ in tree:
        a, b = slots[int(left)], slots[int(right)]
        assert np.isclose(distances[a, b], height, atol=1e-6)
        np.maximum(max_later_height, height, out=max_later_height)
        for slot in (a, b):
            is_closer = distances[slot] + 1e-6 < np.minimum(max_later_height[slot], max_later_height)
            is_closer[slot] = False
            assert not is_closer[sizes > 0].any()
        merged_distances = _update_distances(
            linkage, distances[a], distances[b], height, sizes[a], sizes[b], sizes
        )
        distances[a] = distances[:, a] = merged_distances
        sizes[a], sizes[b], max_later_height[a] = sizes[a] + sizes[b], 0, 0
        slots.append(a)


def _check_up_to_ties(linkage, data, tree, heights):
    """Tied distances allow several trees, so one that differs from the peer's is held to the definition."""
    try:
        _check_heights(data, tree, heights)
    except AssertionError:
        if len(data) > _MAX_REPLAYED_ROWS:
            raise
        _check_merge_order(linkage, data, tree)


def _check_group_average(data, tree, _):
    """No peer has group-average linkage, so a sample of merges is held to its definition."""
    from scipy.spatial.distance import pdist

    for merge in np.flatnonzero(tree[:, 3] <= 3000)[::-50]:
        nodes = [len(data) + merge]
        for node in nodes:
            if node >= len(data):
                nodes.extend(tree[node - len(data), :2].astype(int))
        members = data[[node for node in nodes if node < len(data)]]
        np.testing.assert_allclose(tree[merge, 2], pdist(members).mean(), rtol=1e-9)


def create_workload(linkage) -> Workload:
    run_covey = partial(_run_covey, linkage)
    if linkage == "single":
        return Workload(
            run_covey, {"genieclust": _run_genieclust, "quitefastmst": _run_quitefastmst}, _check_heights
        )
    if linkage == "group_average":
        return Workload(
            run_covey,
            {"fastcluster, average": partial(_run_fastcluster, "linkage", "average")},
            _check_group_average,
        )
    function = "linkage_vector" if linkage in ("ward", "centroid") else "linkage"
    peers = {"fastcluster": partial(_run_fastcluster, function, linkage)}
    return Workload(run_covey, peers, partial(_check_up_to_ties, linkage))


CASES: list[Case] = [
    Case(
        f"linkage-{linkage}/{rows // 1000}k-{columns}/f64",
        create_workload(linkage),
        partial(make_blobs, rows, columns, 10),
        target,
    )
    for linkage, rows, columns, target in [
        ("single", 15_000, 10, 2),
        ("single", 100_000, 3, 2),
        ("complete", 15_000, 10, 3),
        ("complete", 20_000, 3, 3),
        ("average", 15_000, 10, 3),
        ("average", 20_000, 3, 3),
        ("group_average", 15_000, 10, 2),
        ("ward", 15_000, 10, 4),
        ("ward", 100_000, 3, 20),
        ("centroid", 15_000, 10, 4),
        ("centroid", 100_000, 3, 20),
    ]
]
