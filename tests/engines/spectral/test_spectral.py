import tracemalloc

import numpy as np
import pytest
from sklearn.cluster import SpectralClustering
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score

from covey.errors import Cancelled, InvalidArgument
from covey_service.engines.spectral import SpectralEngine, eigensolver, graph
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit.execution import CancelOnProgress
from testkit.generators import make_blobs, make_labelled_blobs
from testkit.samples import is_same_partition
from tests.reference.spectral import compute_normalized_affinities


def fit_spectral(values, k, execution=None, **parameters):
    data = Features.from_numeric(np.array(values, float, order="C"))
    return SpectralEngine(k, **parameters).fit(data, execution or ExecutionContext())


@pytest.mark.parametrize("seed", range(12))
def test_eigenvectors_match_the_dense_reference(seed, execution):
    random = np.random.default_rng(seed)
    row_count, k, neighbor_count = (
        random.choice([20, 150, 500]),
        random.integers(2, 12),
        random.integers(3, 12),
    )
    points = make_labelled_blobs(row_count, random.choice([1, 2, 9]), 4, seed=seed, separation=5)[0]
    matrix, _ = graph.normalize_affinities(graph.build_affinity_graph(points, neighbor_count, execution))
    vectors = eigensolver.find_leading_eigenvectors(matrix, k, seed, execution)
    reference = compute_normalized_affinities(points, neighbor_count)
    expected_values = np.linalg.eigvalsh(reference)[::-1][:k]
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(k), atol=1e-6)
    np.testing.assert_allclose(vectors.T @ reference @ vectors, np.diag(expected_values), atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_labels_match_scikit_learn(seed):
    values, _ = make_labelled_blobs(800, 6, 4, seed=seed, separation=1.5)
    expected = (
        SpectralClustering(4, affinity="nearest_neighbors", n_neighbors=20, random_state=0)
        .fit(values)
        .labels_
    )
    assert adjusted_rand_score(fit_spectral(values, 4).labels, expected) > 0.97


def test_concentric_rings_are_separated():
    values, truth = make_circles(1000, factor=0.4, noise=0.07, random_state=0)
    assert adjusted_rand_score(fit_spectral(values, 2).labels, truth) > 0.99


@pytest.mark.parametrize(("k", "expected"), [(2, [0, 1, 1, 0]), (3, [0, 1, 2, 0]), (4, [0, 1, 2, 3])])
def test_small_components_join_the_nearest_large_one(k, expected):
    components = np.repeat(np.arange(4), [200, 140, 40, 30])
    values = np.random.default_rng(0).random((410, 3)) + np.array([0, 100, 120, -20])[components, None]
    assert is_same_partition(fit_spectral(values, k).labels, np.array(expected)[components])


def test_no_cluster_spans_two_components_when_k_exceeds_their_number():
    components = np.repeat([0, 1], 300)
    labels = fit_spectral(np.random.default_rng(0).random((600, 2)) + 50 * components[:, None], 5).labels
    assert len(set(zip(labels, components))) == len(set(labels)) == 5


def test_duplicate_rows_do_not_change_the_clusters():
    values = make_blobs(300, 3, 3)
    rows = np.concatenate([np.arange(300), np.zeros(50, int)])
    np.testing.assert_array_equal(fit_spectral(values[rows], 3).labels, fit_spectral(values, 3).labels[rows])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_predict_gives_training_rows_their_labels(metric, execution):
    values = make_blobs(700, 4, 5)
    result = fit_spectral(values, 5, metric=metric)
    predict = SpectralEngine(5, metric=metric).create_predictor(result.state)
    np.testing.assert_array_equal(predict(values, execution).labels, result.labels)


def test_results_are_independent_of_thread_count():
    values = make_blobs(12_000, 4, 3)
    first, second = (fit_spectral(values, 3, ExecutionContext(count)).labels for count in (1, 4))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(("values", "k"), [([[0]], 1), ([[0], [1]], 2), ([[0], [1], [5]], 2)])
def test_tiny_tables_have_k_clusters(values, k):
    assert set(fit_spectral(values, k).labels) == set(range(k))


def test_k_above_the_distinct_row_count_is_rejected():
    with pytest.raises(InvalidArgument, match="only 2 distinct rows"):
        fit_spectral([[0.0], [-0.0], [1.0]], 3)


def test_fit_can_be_cancelled_between_iterations():
    with pytest.raises(Cancelled):
        fit_spectral(make_blobs(2000, 2, 1), 4, CancelOnProgress("computing eigenvectors"))


@pytest.mark.parametrize(("shape", "k"), [((5000, 3), 4), ((3000, 40), 30)])
def test_memory_estimate_is_an_upper_bound(shape, k):
    values = make_blobs(*shape, 1)
    fit_spectral(values, k)
    tracemalloc.start()
    fit_spectral(values, k)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes <= SpectralEngine(k).estimate_memory(*shape)
