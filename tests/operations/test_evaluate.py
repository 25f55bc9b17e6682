"""Evaluate, in local mode and over gRPC."""

import numpy as np
import pytest
from sklearn import metrics

import covey
from testkit.samples import make_three_blobs


def test_scores_match_scikit_learn(client):
    values, truth = make_three_blobs()
    labels = np.random.default_rng(0).integers(0, 4, 150) * 2**40
    class_names = np.array(["ant", "bee", "cat"])[truth]
    scores = client.evaluate(values, labels, truth=class_names)
    assert len(scores) == 10
    assert scores["silhouette"] == pytest.approx(metrics.silhouette_score(values, labels))
    assert scores["ami"] == pytest.approx(metrics.adjusted_mutual_info_score(class_names, labels))
    np.testing.assert_allclose(scores.row_silhouettes, metrics.silhouette_samples(values, labels))
    assert set(scores.cluster_silhouettes) == set(labels)
    assert scores.contingency.classes.tolist() == ["ant", "bee", "cat"]
    np.testing.assert_array_equal(
        scores.contingency.counts, metrics.cluster.contingency_matrix(labels, class_names)
    )
    assert dict(client.evaluate(None, labels, truth=class_names, metrics=["ami"])) == {"ami": scores["ami"]}


def test_noise_and_skipped_rows_are_excluded(client):
    expected = metrics.silhouette_score([[0], [1], [10], [11]], [0, 0, 1, 1])
    for last_value, label, missing in ((500, -1, None), (np.nan, 1, "skip")):
        scores = client.evaluate([[0], [1], [10], [11], [last_value]], [0, 0, 1, 1, label], missing=missing)
        assert (scores["silhouette"], scores.noise_share) == pytest.approx((expected, 0.2))
        assert np.isnan(scores.row_silhouettes).tolist() == [False] * 4 + [True]


def test_undefined_score_has_reason(client):
    scores = client.evaluate([[0], [1]], [0, 0], metrics=["silhouette"])
    assert np.isnan(scores["silhouette"])
    assert "cluster" in scores.undefined["silhouette"]


def test_subspace_clusterings_are_compared_by_e4sc(client):
    truth = [((0, 1), range(10))]
    assert client.evaluate_subspaces(truth, truth)["e4sc"] == 1
    assert client.evaluate_subspaces([((0,), range(10))], truth)["e4sc"] == pytest.approx(2 / 3)
    with pytest.raises(covey.InvalidArgument, match="count from 0"):
        client.evaluate_subspaces([((0,), [-1])], truth)


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (([[0], [1]], [0]), {}, "labels has 1 entries for 2 rows"),
        ((None, []), {"truth": []}, "no rows"),
        (([[0], [1]], [0, None]), {}, "row 1"),
        (([[0], [1]], [0, 1]), {"metrics": ["best"]}, "best"),
        ((None, [0, 1]), {"metrics": ["dunn"], "truth": [0, 1]}, "dunn"),
    ],
)
def test_invalid_input_error_names_cause(client, arguments, options, cause):
    with pytest.raises(covey.InvalidArgument, match=cause):
        client.evaluate(*arguments, **options)
