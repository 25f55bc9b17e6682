"""The minimum spanning tree against SciPy's, computed from the full distance matrix."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist

from covey_service.neighbors import distance_kernels
from covey_service.neighbors.boruvka import EdgeList, build_spanning_tree, sort_edges


@pytest.mark.parametrize("shape", [(2, 1), (600, 2), (600, 30)])
@pytest.mark.parametrize("decimals", [0, 15])  # rounding creates duplicates and ties
@pytest.mark.parametrize(
    ("metric_code", "scipy_metric"),
    [(distance_kernels.SQUARED, "sqeuclidean"), (distance_kernels.MANHATTAN, "cityblock")],
)
def test_sorted_edges_form_a_minimum_spanning_tree(shape, decimals, metric_code, scipy_metric, execution):
    rng, row_count = np.random.default_rng(0), shape[0]
    values = (rng.normal(size=shape) + 20 * rng.integers(3, size=(row_count, 1))).round(decimals)
    distances = cdist(values, values, scipy_metric)
    pairs, weights = build_spanning_tree(metric_code, values, execution)
    # SciPy reads a zero as a missing edge, and a constant offset does not change the tree.
    expected_weights = np.sort(minimum_spanning_tree(distances + 1).data) - 1
    np.testing.assert_allclose(weights, expected_weights, atol=1e-12)
    np.testing.assert_allclose(weights, distances[pairs[:, 0], pairs[:, 1]])
    adjacency = csr_array((np.ones(row_count - 1), pairs.T), shape=distances.shape)
    assert connected_components(adjacency, directed=False)[0] == 1


def test_edges_are_sorted_stably_even_if_only_their_last_bits_differ(execution):
    rng = np.random.default_rng(0)
    weights = rng.integers(3, size=5000) * (1 + rng.integers(50, size=5000) * 2.0**-52)
    pairs, order = np.arange(10_000).reshape(-1, 2), weights.argsort(kind="stable")
    np.testing.assert_equal(sort_edges(EdgeList(pairs, weights), execution), (pairs[order], weights[order]))
