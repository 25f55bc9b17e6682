"""The exact maximum distance between two rows, without visiting all pairs.

A few farthest-row scans give a lower bound, and a bounding ball and box exclude the rows that cannot be an
endpoint of a longer pair (after Malandain and Boissonnat, 2002). The remaining rows go into a k-d tree, where
two nodes are compared only if their boxes could hold a longer pair.
"""

import math

import numpy as np

from covey_service.neighbors import kdtree, radius
from covey_service.neighbors.kdtree import LANES, KdTree
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel, subkernel

_ROUNDING_FACTOR = 1 - 1e-9  # a margin far above the rounding error of the triangle inequality


@subkernel
def _find_farthest_row(points: Floats, origin: Floats, squared_distances: Floats) -> int:
    """Fill `squared_distances` with each row's from `origin`, and return the farthest row."""
    row_count, max_distance, farthest_row = len(squared_distances), -1.0, 0
    for start in range(0, row_count, LANES):
        sums = simd.zero_vector(points)
        for column in range(len(points)):
            difference = (
                simd.load_masked(points, column * row_count + start, row_count - start) - origin[column]
            )
            sums += difference * difference
        simd.store_masked(squared_distances, start, sums, row_count - start)
        if simd.to_bitmask(sums > max_distance):
            for row in range(start, min(start + LANES, row_count)):
                if squared_distances[row] > max_distance:
                    max_distance, farthest_row = squared_distances[row], row
    return farthest_row


@kernel
def _find_candidates(
    points: Floats, lows: Floats, highs: Floats, origin: Floats, squared_distances: Floats, candidates: Ints
) -> tuple[float, int]:
    """Return a lower bound on the squared diameter, and the number of rows stored in `candidates`.

    They include both endpoints of any longer pair.
    """
    lower_bound, start, end = 0.0, 0, 0
    for _ in range(3):
        start = end
        for column in range(len(points)):
            origin[column] = points[column, start]
        end = _find_farthest_row(points, origin, squared_distances)
        lower_bound = squared_distances[end]  # never decreases
    for column in range(len(points)):
        origin[column] = (points[column, start] + points[column, end]) / 2
    inner_radius = max(
        math.sqrt(lower_bound) * _ROUNDING_FACTOR
        - math.sqrt(squared_distances[_find_farthest_row(points, origin, squared_distances)]),
        0.0,
    )
    candidate_count = 0
    for row in range(len(squared_distances)):
        if squared_distances[row] >= inner_radius * inner_radius:
            corner_distance = 0.0
            for column in range(len(points)):
                extent = max(points[column, row] - lows[column], highs[column] - points[column, row])
                corner_distance += extent * extent
            candidates[candidate_count] = row
            candidate_count += corner_distance > lower_bound
    return lower_bound, candidate_count


@kernel
def _update_max_distances(tree: KdTree, max_distances: Floats, query_leaf: int, stop: int) -> int:
    """Compare leaves `query_leaf:stop` with the leaves before them, and return the next unprocessed leaf.

    `max_distances` is indexed by node; threads share the root's entry as a lower bound.
    """
    work = 0
    while query_leaf < stop and work < radius.WORK_BETWEEN_CHECKS:
        max_distance = max_distances[0]
        step = height = 0
        while step < radius.count_leaves(tree):
            node = radius.get_step_node(query_leaf, step, height)
            if (
                tree.starts[node] <= tree.starts[query_leaf]
                and radius.compute_max_box_distance(tree, query_leaf, node) > max_distance
            ):
                if height:
                    height -= 1
                    continue
                maxima = simd.zero_vector(tree.points)
                for start in range(tree.starts[node], tree.stops[node], LANES):
                    is_valid = simd.get_lane_indices(maxima) < tree.stops[node] - start
                    for position in range(tree.starts[query_leaf], tree.stops[query_leaf]):
                        maxima = simd.maximum(
                            simd.select_lanes(
                                is_valid, radius.compute_row_distances(tree, position, start), 0.0
                            ),
                            maxima,
                        )
                max_distance = max(max_distance, simd.reduce_max(maxima))
                work += radius.LEAF_ROWS**2 * len(tree.points)
            step, height = radius.skip_subtree(step, height)
        max_distances[query_leaf] = max_distances[0] = max_distance
        query_leaf += 1
    return query_leaf


def compute_diameter(points: Floats, lows: Floats, highs: Floats, execution: ExecutionContext) -> float:
    """Return the diameter of `points`, (column_count, row_count), which lie in the box from `lows` to
    `highs`.
    """
    column_count, row_count = points.shape
    candidates = np.empty(row_count, np.int64)
    lower_bound, candidate_count = _find_candidates(
        points, lows, highs, np.empty(column_count), np.empty(row_count), candidates
    )
    if candidate_count < 2:
        return math.sqrt(lower_bound)
    tree = kdtree.build_tree(
        points.take(candidates[:candidate_count], axis=1).T, radius.LEAF_ROWS // 2, execution
    )
    max_distances = np.full(len(tree.starts), lower_bound)
    radius.map_leaves(
        tree, lambda *leaf_range: _update_max_distances(tree, max_distances, *leaf_range), execution
    )
    return math.sqrt(max_distances.max())
