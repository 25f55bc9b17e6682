"""The scores beside genieclust and scikit-learn."""

import math
from functools import partial
from importlib import import_module

import numpy as np

from benchmarks.case import Case, Workload
from testkit.generators import make_labelled_blobs


def _create_peer(module, function, *more, sign=1):
    return lambda pair: sign * getattr(import_module(module), function)(*pair, *more)


_sklearn = partial(_create_peer, "sklearn.metrics")
_validity = partial(_create_peer, "genieclust.cluster_validity")
_partitions = partial(_create_peer, "genieclust.compare_partitions")


def _compute_purity(pair):
    from sklearn.metrics.cluster import contingency_matrix

    return contingency_matrix(*pair).max(axis=1).sum() / len(pair[0])


def _compute_pair_f1(pair):
    from sklearn.metrics.cluster import pair_confusion_matrix

    (_, missed), (wrong, both) = pair_confusion_matrix(*pair)
    return 2 * both / (2 * both + missed + wrong)


_INTERNAL_PEERS = {
    "silhouette": {"genieclust": _validity("silhouette_index"), "scikit-learn": _sklearn("silhouette_score")},
    "dunn": {"genieclust": _validity("generalised_dunn_index", 1, 1)},
    "davies_bouldin": {"scikit-learn": _sklearn("davies_bouldin_score")},
    "calinski_harabasz": {"scikit-learn": _sklearn("calinski_harabasz_score")},
}
_EXTERNAL_PEERS = {
    "ari": {
        "genieclust": _partitions("adjusted_rand_score"),
        "scikit-learn": _sklearn("adjusted_rand_score"),
    },
    "nmi": {"scikit-learn": _sklearn("normalized_mutual_info_score")},
    "ami": {"scikit-learn": _sklearn("adjusted_mutual_info_score")},
    "purity": {"scikit-learn": _compute_purity},
    "pair_f1": {"scikit-learn": _compute_pair_f1},
}


def _check_score(pair, ours, peer_result):
    tolerance = 1e-4 if pair[0].dtype == np.float32 else 1e-7
    assert math.isclose(ours, peer_result, rel_tol=tolerance, abs_tol=tolerance / 100), (ours, peer_result)


def create_workload(name):
    """An internal score's input is the rows and their labels; an external one's, the labels and the truth."""
    if name in _INTERNAL_PEERS:
        return Workload(
            lambda client, pair: client.evaluate(*pair, metrics=[name])[name],
            _INTERNAL_PEERS[name],
            _check_score,
        )
    return Workload(
        lambda client, pair: client.evaluate(None, pair[0], truth=pair[1], metrics=[name])[name],
        _EXTERNAL_PEERS[name],
        _check_score,
    )


def make_labelings(rows, clusters, seed=0):
    """Two labelings that agree on about seven rows in ten."""
    random = np.random.default_rng(seed)
    labels, others = random.integers(clusters, size=(2, rows))
    return labels, np.where(random.random(rows) < 0.7, labels, others)


CASES = [
    Case("silhouette/30k-16", create_workload("silhouette"), partial(make_labelled_blobs, 30_000, 16, 10), 8),
    Case("dunn/30k-16", create_workload("dunn"), partial(make_labelled_blobs, 30_000, 16, 10), 15),
    *(
        Case(f"{name}/1M-16", create_workload(name), partial(make_labelled_blobs, 1_000_000, 16, 100), 2)
        for name in ("davies_bouldin", "calinski_harabasz")
    ),
    *(
        Case(f"{name}/1M-100", create_workload(name), partial(make_labelings, 1_000_000, 100), target)
        for name, target in {"ari": 1, "nmi": 20, "ami": 20, "purity": 2, "pair_f1": 2}.items()
    ),
]
