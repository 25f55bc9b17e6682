"""Invariants of the k-d tree."""

import numpy as np
import pytest

from covey_service.neighbors import kdtree


@pytest.mark.parametrize(
    ("row_count", "column_count", "value_count"), [(1, 1, 9), (37, 2, 3), (500, 5, 1), (40_001, 3, 999)]
)
def test_nodes_are_tight_boxes_split_at_a_median(row_count, column_count, value_count, execution):
    values = (
        np.random.default_rng(row_count).integers(0, value_count, (row_count, column_count)).astype(float)
    )
    tree = kdtree.build_tree(values, 16, execution)
    np.testing.assert_array_equal(np.sort(tree.rows), np.arange(row_count))
    np.testing.assert_array_equal(tree.points[:, :row_count].T, values[tree.rows])
    for node, (start, stop) in enumerate(zip(tree.starts, tree.stops)):
        node_values = values[tree.rows[start:stop]]
        assert (tree.lows[node] == node_values.min(axis=0)).all()
        assert (tree.highs[node] == node_values.max(axis=0)).all()
        if node < len(tree.starts) // 2:
            assert (tree.highs[2 * node + 1] <= tree.lows[2 * node + 2]).any()
        else:
            assert stop - start <= 16
