"""Sweep and the choice of k, in local mode and over gRPC."""

import numpy as np
import pytest

import covey
from testkit import public_data
from testkit.samples import make_three_blobs


@pytest.mark.parametrize(
    "algorithm",
    [
        covey.KMeans(),
        covey.BisectingKMeans(),
        covey.KMedoids(),
        covey.Agglomerative(),
        covey.GaussianMixture(),
    ],
    ids=lambda algorithm: algorithm.kind,
)
def test_select_k_finds_three_blobs(client, algorithm):
    values, _ = make_three_blobs(300)
    selection = client.select_k(values, algorithm, range(1, 8))
    assert (selection.best_k, selection.has_structure, selection.choices["elbow"]) == (3, True, 3)
    assert selection.criterion == ("bic" if algorithm.kind == "gaussian_mixture" else "silhouette")
    assert list(selection.scores) == list(range(1, 8))
    labels = client.fit(values, type(algorithm)(k=5)).labels
    assert selection.scores[5]["silhouette"] == client.evaluate(values, labels)["silhouette"]


@pytest.mark.parametrize(("name", "k"), [("sipu_s1", 15), ("fcps_hepta", 7)])
def test_select_k_finds_true_k_of_public_data(client, name, k):
    values, _ = public_data.load_matrix(f"shapes/{name}.csv")
    assert client.select_k(values, covey.KMeans(), range(2, 21)).best_k == k


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
def test_unclustered_data_has_no_structure(local, distribution):
    values = getattr(np.random.default_rng(0), distribution)(size=(500, 3))
    selection = local.select_k(values, covey.KMeans(), range(2, 9))
    assert selection.has_structure is False
    assert "no clear structure" in repr(selection)


def test_infeasible_k_is_skipped(client):
    values = np.repeat([[0.0], [1.0], [10.0]], 5, axis=0)
    selection = client.select_k(values, covey.KMeans(), range(2, 6))
    assert list(selection.scores) == [2, 3]
    assert "3 distinct rows" in selection.trials[-1].skipped
    with pytest.raises(covey.InvalidArgument, match="3 distinct rows"):
        client.select_k(values, covey.KMeans(), [4, 5])


def test_score_sample_is_reported_and_optional(local):
    values, _ = make_three_blobs(12_000)
    assert local.select_k(values, covey.KMeans(), [2, 3]).sampled_rows == 10_000
    assert local.select_k(values, covey.KMeans(), [2, 3], score_sample=None).sampled_rows == 0


def test_sweep_scores_mixed_algorithms_on_dataset(client):
    values, truth = make_three_blobs()
    configurations = [covey.KMeans(2), covey.Dbscan(2.0, 4), covey.KMedoids(3, metric="gower")]
    trials = client.sweep(client.upload(values), configurations, truth=truth, metrics=["ari"]).trials
    assert [trial.clusters for trial in trials] == [2, 3, 3]
    assert [trial.scores["ari"] == 1 for trial in trials] == [False, True, True]


def test_invalid_selection_is_rejected(client):
    values, _ = make_three_blobs()
    with pytest.raises(covey.InvalidArgument, match="bic needs"):
        client.select_k(values, covey.KMeans(), [2, 3], criterion="bic")
    with pytest.raises(covey.InvalidArgument, match="has a k"):
        client.select_k(values, covey.Dbscan(1.0), [2, 3])
    with pytest.raises(covey.InvalidArgument, match="nothing to try"):
        client.select_k(values, covey.KMeans(), [])
