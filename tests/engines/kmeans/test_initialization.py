"""k-means++, swaps and restarts."""

import numpy as np
import pytest
from sklearn.metrics import silhouette_score

from covey_service.engines.kmeans import KMeansEngine
from covey_service.engines.kmeans.hamerly import HamerlySolver
from covey_service.engines.kmeans.lloyd import IterationOptions
from covey_service.engines.kmeans.plus_plus import KMeansPlusPlus
from covey_service.engines.kmeans.row_view import create_row_view
from covey_service.engines.kmeans.swaps import apply_swaps, propose_swaps
from covey_service.neighbors import distance_kernels
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit import public_data
from testkit.generators import make_labelled_blobs
from tests.reference import kmeans as reference


def fit_kmeans(values, k, **options):
    return KMeansEngine(k, **options).fit(Features.from_numeric(values), ExecutionContext())


def has_center_per_class(values, classes, centers):
    """Whether nearest-neighbor matching between `centers` and the class means is one-to-one both ways."""
    means = np.array([values[classes == name].mean(axis=0) for name in np.unique(classes)])
    return (
        len(set(reference.find_nearest_centers(means, centers)[0]))
        == len(set(reference.find_nearest_centers(centers, means)[0]))
        == len(means)
    )


@pytest.mark.parametrize(("row_count", "column_count", "k"), [(40, 2, 5), (700, 9, 20), (50_000, 8, 4)])
def test_plus_plus_matches_reference(row_count, column_count, k, execution):
    values = np.random.default_rng(1).normal(size=(row_count, column_count))
    centers, potential = KMeansPlusPlus(
        distance_kernels.SQUARED, create_row_view(values), execution
    ).draw_centers(k, np.random.default_rng(2))
    expected_centers, expected_potential = reference.draw_plus_plus_centers(
        values, np.random.default_rng(2).random((k, 8))
    )
    np.testing.assert_array_equal(centers, expected_centers)
    assert potential == pytest.approx(expected_potential)


def test_swap_gain_ratio_matches_the_inertia_changes(execution):
    values = np.array([0.0, 1, 2, 3, 100, 101, 200, 201])[:, None]
    solver = HamerlySolver(create_row_view(values), 3, False, execution)
    local_optimum = solver.solve_from(np.array([[0.5], [2.5], [150.0]]), IterationOptions(0.0, 10), None)
    (swap,) = propose_swaps(solver, 1.0)
    assert swap.gain_ratio == pytest.approx(10_000 / 4)
    assert sorted(apply_swaps(local_optimum.centers, [swap]).ravel()) == [1.5, 100.5, 200.5]


@pytest.mark.parametrize(("name", "k"), [("sipu_a3", 50), ("sipu_unbalance", 8)])
def test_recovers_all_clusters_for_90_percent_of_seeds(name, k):
    values, classes = public_data.load_matrix(f"shapes/{name}.csv")
    successes = [
        has_center_per_class(values, classes, fit_kmeans(values, k, seed=seed).details["centers"])
        for seed in range(30)
    ]
    assert sum(successes) >= 27


def test_silhouette_peaks_at_the_true_k():
    values, _ = public_data.load_matrix("shapes/sipu_s1.csv")
    scores = {k: silhouette_score(values[::5], fit_kmeans(values, k).labels[::5]) for k in range(11, 20)}
    assert max(scores, key=scores.get) == 15


def test_recovers_all_clusters_in_high_dimensions():
    values, classes = make_labelled_blobs(20_000, 64, 40)
    assert has_center_per_class(values, classes, fit_kmeans(values, 40).details["centers"])


@pytest.mark.parametrize("k", [2, 6])
def test_recovers_a_distant_cluster_outside_the_sample(k):
    values = np.random.default_rng(0).normal(size=(100_000, 3))
    values[[5, 70_000]] += 3000
    for seed in range(3):
        labels = fit_kmeans(values, k, seed=seed).labels
        assert list(np.flatnonzero(labels == labels[5])) == [5, 70_000]


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_restarts_select_the_lowest_inertia(init):
    values = np.random.default_rng(0).random((300, 5))
    single_runs, restarted_runs = (
        [fit_kmeans(values, 9, init=init, restarts=restarts, seed=seed) for seed in range(5)]
        for restarts in (1, 12)
    )
    gains = [
        single.details["inertia"] - restarted.details["inertia"]
        for single, restarted in zip(single_runs, restarted_runs)
    ]
    assert min(gains) >= 0 < max(gains)
    for result in restarted_runs:
        np.testing.assert_array_equal(
            result.labels, reference.find_nearest_centers(values, result.details["centers"])[0]
        )
