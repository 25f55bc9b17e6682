"""HDBSCAN beside hdbscan-rs and quitefastmst, and Lumbermark beside its own package and genieclust."""

from functools import partial

import numpy as np

from benchmarks.case import Case, Workload
from testkit.generators import make_blobs, make_labelled_blobs

_MIN_POINTS = 5
# Peers merge tied edges in turn, which moves about one row for each cluster and changes a few selections.
_MAX_NOISE_MISMATCH = 0.01  # of the rows, besides one for each cluster
_MIN_AGREEMENT = 0.9
_LUMBERMARK_K = 10


def _normalize_rows(metric, data):
    """The peers' fast paths are Euclidean, which on unit rows has the spanning tree of cosine distance."""
    return data / np.linalg.norm(data, axis=1, keepdims=True) if metric == "cosine" else data


def _run_hdbscan_rs(metric, data):
    from hdbscan_rs import HDBSCAN

    return "labels", np.asarray(HDBSCAN(_MIN_POINTS, _MIN_POINTS).fit_predict(_normalize_rows(metric, data)))


def _run_quitefastmst(metric, data):
    """Only the spanning tree. Its M does not count the row itself."""
    import quitefastmst

    return "lengths", quitefastmst.mst_euclid(_normalize_rows(metric, data), _MIN_POINTS - 1)[0]


def _compute_agreement(labels, peer_labels):
    from sklearn.metrics import adjusted_rand_score

    return adjusted_rand_score(labels, peer_labels)


def _check_hdbscan(metric, _data, answer, peer_answer):
    (labels, split_distances), (kind, peer_values) = answer, peer_answer
    if kind == "labels":
        assert np.sum((labels < 0) != (peer_values < 0)) <= _MAX_NOISE_MISMATCH * len(labels) + labels.max()
        is_clustered = (labels >= 0) & (peer_values >= 0)
        assert is_clustered.any()
        assert _compute_agreement(labels[is_clustered], peer_values[is_clustered]) >= _MIN_AGREEMENT
    else:  # every cluster is born and dies at the length of an edge
        lengths = np.sort(peer_values**2 / 2 if metric == "cosine" else peer_values)
        assert len(split_distances) > 2
        indices = lengths.searchsorted(split_distances * (1 - 1e-12))
        np.testing.assert_allclose(lengths.take(indices, mode="clip"), split_distances, rtol=1e-11)


def create_workload(metric="euclidean"):
    def run_covey(client, data):
        import covey

        model = client.fit(data, covey.Hdbscan(min_cluster_size=_MIN_POINTS, metric=metric))
        return model.labels, np.append(model.tree.birth_distances, model.tree.death_distances)

    peers = {
        "hdbscan-rs": partial(_run_hdbscan_rs, metric),
        "quitefastmst": partial(_run_quitefastmst, metric),
    }
    return Workload(run_covey, peers, partial(_check_hdbscan, metric))


def _run_covey_lumbermark(client, data):
    import covey

    return client.fit(data[0], covey.Lumbermark(_LUMBERMARK_K)).labels


def _run_lumbermark(data):
    from lumbermark import Lumbermark

    return Lumbermark(_LUMBERMARK_K).fit_predict(data[0])


def _run_genieclust(data):
    from genieclust import Genie

    return Genie(_LUMBERMARK_K, M=5).fit_predict(data[0])


def _check_lumbermark(data, labels, peer_labels):
    """Genie is another algorithm, so both answers are compared with the true clusters."""
    assert labels.max() + 1 == _LUMBERMARK_K
    assert _compute_agreement(labels, data[1]) >= _compute_agreement(peer_labels, data[1]) - 0.02


_LUMBERMARK = Workload(
    _run_covey_lumbermark, {"lumbermark": _run_lumbermark, "genieclust": _run_genieclust}, _check_lumbermark
)

CASES = [
    *(
        Case(
            f"hdbscan/{rows // 1000}k-{columns}/{metric}",
            create_workload(metric),
            partial(make_blobs, rows, columns, 20),
            target,
        )
        for rows, columns, metric, target in [
            (500_000, 2, "euclidean", 2),
            (100_000, 5, "euclidean", 2),
            (30_000, 16, "euclidean", 4),
            (10_000, 128, "euclidean", 10),
            (10_000, 768, "cosine", 10),
        ]
    ),
    *(
        Case(
            f"lumbermark/{rows // 1000}k-{columns}",
            _LUMBERMARK,
            partial(make_labelled_blobs, rows, columns, _LUMBERMARK_K, separation=separation),
            2,
        )
        for rows, columns, separation in [(500_000, 2, 20.0), (30_000, 16, 2.0)]
    ),
]
