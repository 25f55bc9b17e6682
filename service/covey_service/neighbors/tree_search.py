"""Exact k-nearest-neighbor search in a k-d tree.

Distances are rounded exactly as in `radius`, so Predict gives DBSCAN's training rows the fit's labels even
where they lie at exactly eps, or halfway between two clusters.
"""

import numpy as np

from covey_service.neighbors import kdtree, radius
from covey_service.neighbors.kdtree import LANES, KdTree, compute_min_point_distance, compute_point_distances
from covey_service.neighbors.neighbor_graph import NeighborGraph, insert_neighbor
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel
from covey_service.runtime.validation import require_width

_TASK_VALUES = 1 << 27  # the values that one task reads if no node is pruned
_MAX_TASK_QUERIES = 2048


@inline_kernel
def _find_query_leaf(tree: KdTree, point: Floats) -> int:
    """Descend from the root to a leaf, always into the child whose box is nearer to `point`."""
    node = 0
    while node < len(tree.starts) // 2:
        node = 2 * node + 1
        left_distance = compute_min_point_distance(tree, node, point, 0, 1)
        node += compute_min_point_distance(tree, node + 1, point, 0, 1) < left_distance
    return node


@kernel
def _search_tree(
    tree: KdTree, squared_radii: Floats, queries: Floats, graph: NeighborGraph, first: int, last: int
) -> None:
    """Fill rows `first:last` of `graph`, whose initial distances are upper bounds for the search."""
    k = graph.indices.shape[1]
    for query in range(first, last):
        point, upper_bound = queries[query], graph.distances[query, k - 1]
        query_leaf = _find_query_leaf(tree, point)
        step = height = 0
        while step < radius.count_leaves(tree):
            node = radius.get_step_node(query_leaf, step, height)
            if compute_min_point_distance(tree, node, point, 0, 1) <= upper_bound:
                stop = tree.stops[node]
                if radius.has_only_duplicates(tree, node):
                    stop = min(stop, tree.starts[node] + k)
                elif height:
                    height -= 1
                    continue
                for position in range(tree.starts[node], stop, LANES):
                    distances = compute_point_distances(tree, position, point, 0, 1)
                    candidates = simd.to_bitmask(
                        (distances <= simd.minimum(simd.load_vector(squared_radii, position), upper_bound))
                        & (simd.get_lane_indices(distances) < stop - position)
                    )
                    while candidates:
                        lane = simd.count_trailing_zeros(candidates)
                        candidates &= candidates - 1
                        row = simd.load_scalar(tree.rows, position + lane)
                        upper_bound = insert_neighbor(graph, query, row, simd.extract_lane(distances, lane))
            step, height = radius.skip_subtree(step, height)


class TreeSearch:
    """A k-d tree over `points`, (row_count, column_count) with at least one row. Thread-safe.

    Row i is a neighbor only of queries within `radii[i]`, which may be infinite. Coordinates are multiplied
    by `scale`, and results are squared Euclidean distances between the scaled coordinates.
    """

    def __init__(self, points: Matrix, radii: Floats, scale: float, execution: ExecutionContext) -> None:
        self._scale = scale
        self._tree = kdtree.build_tree(as_float64(points) * scale, radius.LEAF_ROWS, execution)
        with np.errstate(over="ignore"):
            self._squared_radii = np.concatenate([np.square(radii[self._tree.rows] * scale), np.zeros(LANES)])
        self._max_squared_radius = float(self._squared_radii.max())
        self._task_size = max(1, min(_MAX_TASK_QUERIES, _TASK_VALUES // self._tree.points.size))

    def find_k_nearest(self, queries: Matrix, k: int, execution: ExecutionContext) -> NeighborGraph:
        """Return each query's `k` nearest rows. A missing neighbor has the largest squared radius."""
        require_width(queries, len(self._tree.points))
        scaled = as_float64(queries) if self._scale == 1 else as_float64(queries) * self._scale
        graph = NeighborGraph.create_empty(len(queries), k, self._max_squared_radius)
        execution.map_blocks(
            lambda start, stop: _search_tree(self._tree, self._squared_radii, scaled, graph, start, stop),
            len(queries),
            self._task_size,
        )
        return graph

    def find_nearest(self, queries: Matrix, execution: ExecutionContext) -> tuple[Ints, Floats]:
        """Return the indices and distances of `find_k_nearest` with k=1, each of shape (query_count,)."""
        indices, distances = self.find_k_nearest(queries, 1, execution)
        return indices[:, 0], distances[:, 0]
