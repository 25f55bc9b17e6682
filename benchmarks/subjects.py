"""What the grid runs: each algorithm, metric and score as a job for any table."""

import string
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import covey
from benchmarks.case import Workload
from benchmarks.cases import agglomerative, bisecting, cobweb, dbscan, kmeans, kmedoids, mixture, scores

K = 10
_MAX_COST_RATIO = 1.05  # between two local optima


@dataclass(frozen=True)
class Subject:
    workload: Callable[[np.ndarray], Workload]
    prepare: Callable = np.asarray  # from a table to the job's input
    max_rows: int = 20_000  # beyond this, the algorithm or its peers are not practical
    max_narrow_rows: int = 0  # the same for three columns or fewer, if it is more
    takes_categories: bool = False

    def is_applicable(self, rows, columns):
        return rows <= max(self.max_rows, self.max_narrow_rows * (columns <= 3))


def _create_dbscan_workload(values):
    """eps is the median distance to the tenth neighbor, moved off any grid that the values lie on."""
    probes = values[:: len(values) // 40].astype(float)
    tenth = [np.partition(np.linalg.norm(values - probe, axis=1), 10)[10] for probe in probes]
    peers = (
        ["dbscan"] * (values.shape[1] <= 3)
        + ["scikit-learn"]
        + ["scikit-learn-intelex"] * (len(values) < 10**5)
    )
    return dbscan.create_workload(float(f"{max(np.median(tenth), 1e-3) * 1.003:.4g}"), 10, peers)


def _discretize_columns(values):
    """At most 26 categories a column."""
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in values.T])
    return (ranks * 26 // np.maximum(ranks.max(axis=0) + 1, 26)).astype(values.dtype)


def _make_nominal_table(values):
    names = tuple(string.ascii_lowercase)
    return covey.Table(
        _discretize_columns(values),
        tuple(covey.Column(f"c{index}", names) for index in range(values.shape[1])),
    )


def _scale_to_unit_range(values):
    return (values - values.min(axis=0)) / np.maximum(np.ptp(values, axis=0), 1e-9)


def _attach_labels(values):
    """Slabs of the first column."""
    return values, np.argsort(np.argsort(values[:, 0], kind="stable")) * K // len(values)


def _make_two_labelings(values):
    return _attach_labels(values)[1], _attach_labels(values[:, :1] + values[:, 1:2])[1]


def _create_kmeans_workload(metric, peer_name, peer, cost):
    def check_result(values, labels, peer_result):
        assert cost(values, labels) <= _MAX_COST_RATIO * cost(values, peer_result)

    def run_covey(client, values):
        return client.fit(values, covey.KMeans(K, metric=metric)).labels

    return Workload(run_covey, {peer_name: peer}, check_result)


def _run_normalized_kmeans(values):
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    return KMeans(K, random_state=0).fit(normalize(values)).labels_


def _compute_cosine_cost(values, labels):
    units = values / np.linalg.norm(values.astype(float), axis=1, keepdims=True)
    return len(values) - sum(np.linalg.norm(units[labels == label].sum(axis=0)) for label in range(K))


def _run_kmodes(values):
    from kmodes.kmodes import KModes

    return KModes(K, init="Huang", n_init=1, random_state=0).fit(values).labels_


def _count_mismatches(values, labels):
    groups = (values[labels == label].astype(int) for label in np.unique(labels))
    return sum(len(column) - np.bincount(column).max() for group in groups for column in group.T)


def _iter_subjects():
    tall, tall_if_narrow = {"max_rows": 10**6}, {"max_narrow_rows": 10**6}
    coded = {"prepare": _discretize_columns, "takes_categories": True}
    yield (
        "kmeans",
        Subject(lambda _: kmeans.create_seeded_workload(K, max_cost_ratio=_MAX_COST_RATIO), **tall),
    )
    yield "kmeans-predict", Subject(lambda _: kmeans.create_predict_workload(K), **tall)
    yield (
        "kmeans-cosine",
        Subject(
            lambda _: _create_kmeans_workload(
                "cosine", "scikit-learn", _run_normalized_kmeans, _compute_cosine_cost
            ),
            **tall,
        ),
    )
    yield (
        "kmeans-hamming",
        Subject(
            lambda _: _create_kmeans_workload("hamming", "kmodes", _run_kmodes, _count_mismatches), **coded
        ),
    )
    yield "bisecting", Subject(lambda _: bisecting.create_workload(K), **tall)
    for metric in ("euclidean", "manhattan", "cosine"):
        yield f"kmedoids-{metric}", Subject(lambda _, metric=metric: kmedoids.create_workload(K, metric))
    yield "kmedoids-hamming", Subject(lambda _: kmedoids.create_workload(K, "hamming"), **coded)
    # On numeric columns, Gower's distance is Manhattan's over the ranges, which is its quickest peer.
    gower = replace(
        kmedoids.create_workload(K, "manhattan"), covey=kmedoids.create_workload(K, "gower").covey
    )
    yield "kmedoids-gower", Subject(lambda _: gower, _scale_to_unit_range)
    yield "linkage-single", Subject(lambda _: agglomerative.create_workload("single"), **tall_if_narrow)
    for linkage in ("complete", "average", "group_average", "centroid", "ward"):
        yield f"linkage-{linkage}", Subject(lambda _, linkage=linkage: agglomerative.create_workload(linkage))
    for form in ("full", "diag", "tied", "spherical"):
        yield (
            f"mixture-{form}",
            Subject(lambda _, form=form: mixture.create_workload(K, form, iterations=5), **tall_if_narrow),
        )
    yield "dbscan", Subject(_create_dbscan_workload, **tall_if_narrow)
    yield "cobweb", Subject(lambda _: cobweb.create_workload(), _make_nominal_table, takes_categories=True)
    for name in ("silhouette", "dunn"):
        yield name, Subject(lambda _, name=name: scores.create_workload(name), _attach_labels)
    for name in ("davies_bouldin", "calinski_harabasz"):
        yield name, Subject(lambda _, name=name: scores.create_workload(name), _attach_labels, **tall)
    for name in ("ari", "nmi", "ami", "purity", "pair_f1"):
        yield (
            name,
            Subject(lambda _, name=name: scores.create_workload(name), _make_two_labelings, **tall_if_narrow),
        )


SUBJECTS = dict(_iter_subjects())
