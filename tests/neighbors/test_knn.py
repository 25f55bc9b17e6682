"""k-nearest-neighbor search against brute force, SciPy and scikit-learn."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from covey.errors import InvalidArgument
from covey_service.neighbors import distance_kernels
from covey_service.neighbors.knn import NearestRowSearch, find_k_nearest
from covey_service.neighbors.neighbor_graph import NO_NEIGHBOR
from covey_service.runtime.execution import ExecutionContext
from tests.reference.dbscan import compute_squared_distances


@pytest.mark.parametrize("shape", [(70, 2), (900, 1), (900, 3), (900, 12)])
@pytest.mark.parametrize("k", [1, 2, 25, 70])
@pytest.mark.parametrize("decimals", [0, 1, 15])  # rounding creates duplicates and ties
def test_graph_equals_brute_force(shape, k, decimals):
    points = np.random.default_rng(k).normal(size=shape).round(decimals)
    squared_distances = compute_squared_distances(points, points)
    expected_indices = squared_distances.argsort(axis=1, kind="stable")[:, :k]
    expected_distances = np.sqrt(np.take_along_axis(squared_distances, expected_indices, axis=1))
    for thread_count in (1, 3):
        graph = find_k_nearest(points, k, ExecutionContext(thread_count=thread_count))
        np.testing.assert_array_equal(graph.indices, expected_indices)
        np.testing.assert_array_equal(graph.distances, expected_distances)


@pytest.mark.parametrize("column_count", [3, 40])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transposed_queries_match_scikit_learn(column_count, dtype, execution):
    rng = np.random.default_rng(0)
    points, queries = (rng.normal(size=(column_count, count)).astype(dtype).T for count in (2500, 300))
    distances, indices = NearestNeighbors(n_neighbors=9, algorithm="kd_tree").fit(points).kneighbors(queries)
    graph = find_k_nearest(points, 9, execution, queries)
    np.testing.assert_array_equal(graph.indices, indices)
    np.testing.assert_allclose(graph.distances, distances, rtol=1e-12)


@pytest.mark.parametrize("row_count", [1, 600])
def test_graph_is_padded_when_k_exceeds_row_count(row_count, execution):
    graph = find_k_nearest(np.arange(float(row_count))[:, None], row_count + 2, execution, np.zeros((1, 1)))
    assert graph.indices.tolist() == [[*range(row_count), NO_NEIGHBOR, NO_NEIGHBOR]]
    assert graph.distances.tolist() == [[*range(row_count), np.inf, np.inf]]


@pytest.mark.parametrize("shape", [(1, 1), (40, 3), (3000, 1), (3000, 3), (700, 20)])
@pytest.mark.parametrize(
    ("metric_code", "scipy_metric"),
    [(distance_kernels.EUCLIDEAN, "euclidean"), (distance_kernels.MANHATTAN, "cityblock")],
)
@pytest.mark.parametrize("scale", [1, 2.0**-330])
def test_search_breaks_ties_by_row_index(shape, metric_code, scipy_metric, scale, execution):
    rng = np.random.default_rng(shape[0])
    points, queries = rng.integers(12, size=shape), rng.integers(-4, 28, (300, shape[1])) / 2
    index = NearestRowSearch(metric_code, points * scale, execution)
    expected = cdist(queries, points, scipy_metric)
    for k in (1, min(5, len(points))):
        graph = index.search(queries * scale, k, execution)
        np.testing.assert_array_equal(graph.indices, expected.argsort(axis=1, kind="stable")[:, :k])
        np.testing.assert_allclose(graph.distances / scale, np.sort(expected)[:, :k])


@pytest.mark.parametrize("column_count", [2, 16])
def test_memory_is_linear(column_count):
    points = np.random.default_rng(0).normal(size=(6000, column_count))
    execution = ExecutionContext(thread_count=2)
    find_k_nearest(points[:600], 4, execution)  # compiles the kernels
    tracemalloc.start()
    find_k_nearest(points, 4, execution)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1000 * len(points)


@pytest.mark.parametrize("row_count", [3, 600])
def test_invalid_arguments_are_rejected(row_count, execution):
    points = np.zeros((row_count, 2))
    with pytest.raises(InvalidArgument, match="k must"):
        find_k_nearest(points, 0, execution)
    with pytest.raises(InvalidArgument, match="2 columns, not 3"):
        find_k_nearest(points, 2, execution, np.zeros((1, 3)))


@pytest.mark.parametrize(("separation", "query_scale"), [(0, 1), (1e4, 1), (1e8, 1), (1, 1e30)])
def test_float32_tiles_lose_no_neighbor(separation, query_scale, execution):
    """The distances within a group are below the float32 resolution of its distance from the center."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(800, 50)) + separation * rng.normal(size=(4, 50)).repeat(200, axis=0)
    queries = (points[::4] + rng.normal(size=(200, 50))) * query_scale
    expected_indices = compute_squared_distances(queries, points).argsort(axis=1, kind="stable")[:, :6]
    np.testing.assert_array_equal(find_k_nearest(points, 6, execution, queries).indices, expected_indices)
