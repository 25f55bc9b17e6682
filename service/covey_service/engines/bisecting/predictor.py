"""Predict for bisecting k-means: descent to the nearer child at each node."""

import math

import numpy as np

from covey.errors import Reason
from covey_service.engines.base import EnginePrediction, State, get_state_array
from covey_service.engines.kmeans.row_view import (
    RowView,
    compute_squared_distance,
    create_row_view,
    get_matrix_row,
    pad_columns,
)
from covey_service.engines.kmeans.validation import get_state_centers
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel
from covey_service.runtime.validation import require, require_width

_VALUES_PER_TASK = 1 << 22


@kernel
def _descend_tree(
    view: RowView,
    first_children: Ints,
    centers: Floats,
    start: int,
    stop: int,
    leaves: Ints,
    distances: Floats,
) -> None:
    """Store the leaf of each row in `start:stop`, and the distance to its center.

    `first_children` is 0 for a leaf. A tie goes to the first child, as in the fit.
    """
    for row in range(start, stop):
        matrix_row, node = get_matrix_row(view, row), 0
        squared_distance = (
            0.0 if first_children[0] else compute_squared_distance(view, matrix_row, centers, 0)
        )
        while simd.load_scalar(first_children, node):
            node = simd.load_scalar(first_children, node)
            first_squared = compute_squared_distance(view, matrix_row, centers, node)
            second_squared = compute_squared_distance(view, matrix_row, centers, node + 1)
            node += second_squared < first_squared
            squared_distance = min(first_squared, second_squared)
        leaves[row], distances[row] = node, math.sqrt(squared_distance)


def _find_first_children(parents: Ints) -> Ints:
    """Validate the tree `parents`, and return each node's first child, or 0 for a leaf."""
    inner_nodes, child_nodes = parents[1::2], np.arange(1, len(parents), 2)
    require(
        np.array_equal(inner_nodes, parents[2::2])
        and ((inner_nodes >= 0) & (inner_nodes < child_nodes)).all()
        and len(np.unique(inner_nodes)) == len(inner_nodes),
        "the model's tree_parents array is not a binary tree",
        reason=Reason.INVALID_MODEL,
    )
    first_children = np.zeros(len(parents), np.int64)
    first_children[inner_nodes] = child_nodes
    return first_children


class BisectionPredictor:
    """Assigns rows to the leaves of the tree in a fitted `state`."""

    def __init__(self, state: State) -> None:
        centers = get_state_centers(state, "tree_centers")
        parents = get_state_array(state, "tree_parents", "i", len(centers), within=range(-1, len(centers)))
        self._first_children = _find_first_children(parents)
        self._leaf_labels = np.cumsum(self._first_children == 0) - 1  # leaves are labeled in node order
        self._column_count, self._centers = centers.shape[1], pad_columns(centers)
        depths = [1]
        for parent in parents[1:].tolist():
            depths.append(depths[parent] + 1)
        self._block_size = _VALUES_PER_TASK // (max(depths) * self._centers.shape[1]) + 1

    def __call__(self, values: Matrix, execution: ExecutionContext) -> EnginePrediction:
        require_width(values, self._column_count)
        view = create_row_view(values)
        leaves, distances = np.empty(view.row_count, np.int64), np.empty(view.row_count)

        def descend_block(start: int, stop: int) -> None:
            _descend_tree(view, self._first_children, self._centers, start, stop, leaves, distances)

        execution.map_blocks(descend_block, view.row_count, self._block_size)
        return EnginePrediction(self._leaf_labels[leaves], distances)
