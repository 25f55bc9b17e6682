"""The mutual reachability tree against SciPy's single linkage of the full distance matrix."""

import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from covey_service.neighbors import component_cell_search
from covey_service.neighbors.distance_kernels import MANHATTAN, UNFUSED_SQUARED
from covey_service.neighbors.reachability import build_reachability_tree
from covey_service.runtime.execution import ExecutionContext
from tests.reference import hdbscan as reference

SCIPY_METRICS = {UNFUSED_SQUARED: "sqeuclidean", MANHATTAN: "cityblock"}


def make_groups(rng, shape, separation=8):
    """Return groups of unequal density."""
    labels = rng.integers(7, size=shape[0])
    centers, deviations = rng.normal(0, separation, (7, shape[1])), rng.uniform(0.1, 2, (7, 1))
    return centers[labels] + rng.normal(size=shape) * deviations[labels]


def assert_tree_is_minimal(metric_code, values, min_points, weights=None):
    distances, row_count = cdist(values, values, SCIPY_METRICS[metric_code]), len(values)
    expected_core_distances = reference.compute_core_distances(distances, min_points, weights)
    reachabilities = reference.compute_reachabilities(distances, expected_core_distances)
    (pairs, edge_weights), core_distances = build_reachability_tree(
        metric_code, values, weights, min_points, ExecutionContext()
    )
    np.testing.assert_allclose(core_distances, expected_core_distances, rtol=1e-13)
    np.testing.assert_allclose(edge_weights, reference.compute_tree_weights(reachabilities), rtol=1e-13)
    np.testing.assert_allclose(edge_weights, reachabilities[pairs[:, 0], pairs[:, 1]], rtol=1e-13)
    adjacency = csr_array((np.ones(row_count - 1), pairs.T), shape=distances.shape)
    assert connected_components(adjacency, directed=False)[0] == 1


@pytest.mark.parametrize("metric_code", SCIPY_METRICS)
@pytest.mark.parametrize(
    "shape", [(2, 1), (7, 11), (40, 3), (700, 1), (1100, 2), (700, 6), (700, 11), (700, 37)]
)
@pytest.mark.parametrize("decimals", [0, 15])  # rounding creates duplicates and ties
@pytest.mark.parametrize("min_points", [1, 5, 30])
def test_sorted_edges_form_a_minimum_spanning_tree(metric_code, shape, decimals, min_points):
    values = make_groups(np.random.default_rng(min_points), shape).round(decimals)
    assert_tree_is_minimal(metric_code, values, min_points)


@pytest.mark.parametrize("column_count", [2, 11])
def test_light_rows_extend_the_search(column_count):
    rng = np.random.default_rng(0)
    values = make_groups(rng, (600, column_count))
    weights = np.where(values[:, 0] > np.median(values[:, 0]), 2.0**-7, rng.integers(1, 9, 600))
    assert_tree_is_minimal(UNFUSED_SQUARED, values, 6, weights)


@pytest.mark.parametrize("metric_code", SCIPY_METRICS)
@pytest.mark.parametrize("column_count", [3, 20])
@pytest.mark.parametrize(
    ("scale", "separation", "offset", "outlier"),
    [(1e-90, 8, 0, 0), (1e90, 8, 0, 0), (1, 1e7, 0, 0), (1, 8, 1e12, 0), (1, 8, 0, 1e60)],
)
def test_tree_is_exact_beyond_float32(metric_code, column_count, scale, separation, offset, outlier):
    values = make_groups(np.random.default_rng(0), (500, column_count), separation) * scale + offset
    values[0] += outlier
    assert_tree_is_minimal(metric_code, values, 4)


def test_cells_may_share_recorded_bounds(monkeypatch):
    monkeypatch.setattr(component_cell_search, "MAX_BUCKETS", 3)
    assert_tree_is_minimal(UNFUSED_SQUARED, make_groups(np.random.default_rng(0), (1200, 11)), 5)


@pytest.mark.parametrize("column_count", [2, 16])
def test_memory_does_not_grow_with_min_points(column_count):
    values = np.random.default_rng(0).normal(size=(3000, column_count))
    execution = ExecutionContext(thread_count=1)
    build_reachability_tree(
        UNFUSED_SQUARED, make_groups(np.random.default_rng(0), values.shape), None, 5, execution
    )
    tracemalloc.start()
    build_reachability_tree(UNFUSED_SQUARED, values, None, 400, execution)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2000 * len(values)  # the whole neighbor graph takes 6,400 bytes a row
