"""The three passes of `passes` for the Manhattan, Hamming and Gower distances.

The k-d tree only prunes pairs of leaves. Distances come from `distance_kernels`, as in Predict. They are not
squared, and `DbscanState.squared_eps` is unused.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from covey_service.engines.dbscan import passes
from covey_service.engines.dbscan.passes import NO_COMMON_ROOT, DbscanState
from covey_service.neighbors import kdtree, radius
from covey_service.neighbors.disjoint_sets import find_root
from covey_service.neighbors.distance_kernels import HAMMING, MANHATTAN, compute_distances, pack_panels
from covey_service.neighbors.kdtree import LANES, KdTree
from covey_service.neighbors.radius import LEAF_ROWS, WORK_BETWEEN_CHECKS
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel, subkernel


class Tiles(NamedTuple):
    """The metric, and the rows in tree order."""

    metric_code: int
    eps: float
    values: Matrix
    panels: Floats


class TileBuffers(NamedTuple):
    """One thread's scratch buffers."""

    queries: Floats  # (LEAF_ROWS, column_count)
    distances: Floats  # (LEAF_ROWS, 2 * LEAF_ROWS): a leaf need not start or stop at a panel boundary
    min_distances: Floats  # (LEAF_ROWS,)


def build_tiles(
    metric_code: int, values: Matrix, eps: float, execution: ExecutionContext
) -> tuple[KdTree, Tiles]:
    """Index float64 `values`. A column with a missing value is constant in the tree, so it prunes nothing."""
    tree = kdtree.build_tree(np.where(np.isnan(values).any(axis=0), 0.0, values), LEAF_ROWS, execution)
    sorted_values = values.take(tree.rows, axis=0)
    return tree, Tiles(metric_code, eps, sorted_values, pack_panels(sorted_values))


def process_leaves(
    run_pass: Callable[[KdTree, Tiles, DbscanState, TileBuffers, int, int], int],
    tree: KdTree,
    tiles: Tiles,
    state: DbscanState,
    query_leaf: int,
    stop: int,
) -> int:
    """Call `run_pass` with new buffers, and return the first unprocessed leaf."""
    buffers = TileBuffers(
        np.empty((LEAF_ROWS, len(tree.points))), np.zeros((LEAF_ROWS, 2 * LEAF_ROWS)), np.empty(LEAF_ROWS)
    )
    return run_pass(tree, tiles, state, buffers, query_leaf, stop)


@inline_kernel
def _compute_min_box_distance(tree: KdTree, metric_code: int, a: int, b: int) -> float:
    """Return a lower bound on the distances between nodes `a` and `b`, summed in the order of the tiles."""
    total, column_count = 0.0, len(tree.points)
    for column in range(column_count):
        separation = max(
            tree.lows[a, column] - tree.highs[b, column], tree.lows[b, column] - tree.highs[a, column], 0.0
        )
        if metric_code == MANHATTAN:
            total += separation
        elif separation > 0:
            total += 1.0 if metric_code == HAMMING else min(separation, 1.0)
    return total if metric_code == MANHATTAN else total / column_count


@subkernel
def _find_next_leaf(tree: KdTree, tiles: Tiles, query_leaf: int, step: int) -> tuple[int, int]:
    """Return the first leaf from `step` on whose box is within eps, or -1; and the step that follows it."""
    height = simd.count_trailing_zeros(step) if step else 0
    while step < radius.count_leaves(tree):
        node = radius.get_step_node(query_leaf, step, height)
        if _compute_min_box_distance(tree, tiles.metric_code, query_leaf, node) > tiles.eps:
            step, height = radius.skip_subtree(step, height)
        elif height:
            height -= 1
        else:
            return node, step + 1
    return -1, step


@subkernel
def _compute_leaf_distances(
    tree: KdTree, tiles: Tiles, buffers: TileBuffers, query_leaf: int, row_mask: int, leaf: int
) -> int:
    """Fill one row of `buffers.distances` for each row in `row_mask`. Return the first column of `leaf`."""
    query_count, column_count, lane_count = 0, len(tree.points), tiles.panels.shape[2]
    while row_mask:
        position = tree.starts[query_leaf] + simd.count_trailing_zeros(row_mask)
        for column in range(column_count):
            value = simd.load_scalar(tiles.values, position * column_count + column)
            simd.store_scalar(buffers.queries, query_count * column_count + column, value)
        query_count, row_mask = query_count + 1, row_mask & (row_mask - 1)
    panel_start, panel_stop = tree.starts[leaf] // lane_count, (tree.stops[leaf] - 1) // lane_count + 1
    compute_distances(
        tiles.metric_code,
        buffers.queries,
        np.int64(0),  # type: ignore[arg-type]  # a literal 0 would compile a second specialization
        query_count,
        tiles.panels,
        panel_start,
        panel_stop,
        buffers.distances,
    )
    return tree.starts[leaf] % lane_count  # type: ignore[no-any-return]


@inline_kernel
def _filter_within(distances: Floats, query: int, first_column: int, row_mask: int, eps: float) -> int:
    """Return the rows in `row_mask` whose entries in `distances[query, first_column:]` are at most `eps`."""
    result_mask = 0
    for offset in range(0, LEAF_ROWS, LANES):
        vector = simd.load_vector(distances, query * distances.shape[1] + first_column + offset)
        result_mask |= simd.to_bitmask(vector <= eps) << offset
    return result_mask & row_mask


@kernel
def count_neighbors(
    tree: KdTree, tiles: Tiles, state: DbscanState, buffers: TileBuffers, query_leaf: int, stop: int
) -> int:
    """Sum the weights of each row's neighbors, until the row is core."""
    work = 0
    while query_leaf < stop and work < WORK_BETWEEN_CHECKS:
        start, non_core_mask = tree.starts[query_leaf], radius.get_leaf_mask(tree, query_leaf)
        leaf, step = query_leaf, 1
        while non_core_mask and leaf >= 0:
            row_mask, target_mask = non_core_mask, radius.get_leaf_mask(tree, leaf)
            first_column = _compute_leaf_distances(tree, tiles, buffers, query_leaf, row_mask, leaf)
            work += LEAF_ROWS * len(tree.points) * simd.popcount(row_mask)
            for query in range(simd.popcount(row_mask)):
                offset, row_mask = simd.count_trailing_zeros(row_mask), row_mask & (row_mask - 1)
                neighbor_mask = _filter_within(buffers.distances, query, first_column, target_mask, tiles.eps)
                if neighbor_mask:
                    state.leaf_filters[start + offset] |= passes.compute_bloom_bits(leaf)
                    state.counts[start + offset] += passes.sum_row_weights(
                        state, tree.starts[leaf], neighbor_mask
                    )
                    non_core_mask ^= int(state.counts[start + offset] >= state.min_points) << offset
            leaf, step = _find_next_leaf(tree, tiles, query_leaf, step)
        state.core_masks[query_leaf] = radius.get_leaf_mask(tree, query_leaf) & ~non_core_mask
        query_leaf += 1
    return query_leaf


@inline_kernel
def _filter_unlinked_rows(tree: KdTree, state: DbscanState, query_leaf: int, leaf: int) -> int:
    """Return the core rows of `query_leaf`, except those known to share one set with all those of `leaf`."""
    row_mask = state.core_masks[query_leaf]
    passes.update_common_root(tree, state, leaf, 0)
    if state.common_roots[leaf] != NO_COMMON_ROOT:
        root = find_root(state.parents, state.common_roots[leaf])
        row_mask &= ~passes.filter_by_parent(tree, state.parents, query_leaf, row_mask, root)
    return row_mask  # type: ignore[no-any-return]


@kernel
def link_cores(
    tree: KdTree, tiles: Tiles, state: DbscanState, buffers: TileBuffers, query_leaf: int, stop: int
) -> int:
    """Link each leaf with itself and the leaves before it."""
    work = 0
    while query_leaf < stop and work < WORK_BETWEEN_CHECKS:
        leaf, step = query_leaf, 1
        while state.core_masks[query_leaf] and leaf >= 0:
            target_mask = state.core_masks[leaf] if leaf <= query_leaf else 0
            row_mask = _filter_unlinked_rows(tree, state, query_leaf, leaf) if target_mask else 0
            work += len(tree.points) * (1 + LEAF_ROWS * simd.popcount(row_mask))
            if row_mask:
                first_column = _compute_leaf_distances(tree, tiles, buffers, query_leaf, row_mask, leaf)
                for query in range(simd.popcount(row_mask)):
                    position = tree.starts[query_leaf] + simd.count_trailing_zeros(row_mask)
                    row_mask &= row_mask - 1
                    neighbor_mask = _filter_within(
                        buffers.distances, query, first_column, target_mask, tiles.eps
                    )
                    passes.union_neighbors(
                        tree, state.parents, find_root(state.parents, position), leaf, neighbor_mask
                    )
            leaf, step = _find_next_leaf(tree, tiles, query_leaf, step)
        query_leaf += 1
    return query_leaf


@kernel
def attach_borders(
    tree: KdTree, tiles: Tiles, state: DbscanState, buffers: TileBuffers, query_leaf: int, stop: int
) -> int:
    """Set each non-core row's parent to its nearest core row within eps: the lowest row index on a tie."""
    work, min_distances = 0, buffers.min_distances
    while query_leaf < stop and work < WORK_BETWEEN_CHECKS:
        start = tree.starts[query_leaf]
        non_core_mask = radius.get_leaf_mask(tree, query_leaf) & ~state.core_masks[query_leaf]
        for offset in range(LEAF_ROWS):
            min_distances[offset] = tiles.eps
        leaf, step = query_leaf, 1
        while non_core_mask and leaf >= 0:
            core_mask = state.core_masks[leaf]
            row_mask = (
                passes.filter_by_bloom_bits(tree, state, query_leaf, non_core_mask, leaf) if core_mask else 0
            )
            work += len(tree.points) * (1 + LEAF_ROWS * simd.popcount(row_mask))
            first_column = (
                _compute_leaf_distances(tree, tiles, buffers, query_leaf, row_mask, leaf) if row_mask else 0
            )
            for query in range(simd.popcount(row_mask)):
                offset, row_mask = simd.count_trailing_zeros(row_mask), row_mask & (row_mask - 1)
                neighbor_mask = _filter_within(
                    buffers.distances, query, first_column, core_mask, min_distances[offset]
                )
                while neighbor_mask:
                    core_offset = simd.count_trailing_zeros(neighbor_mask)
                    neighbor_mask &= neighbor_mask - 1
                    core, distance = (
                        tree.starts[leaf] + core_offset,
                        buffers.distances[query, first_column + core_offset],
                    )
                    if passes.is_nearer_core(
                        tree, state, start + offset, core, distance, min_distances[offset]
                    ):
                        state.parents[start + offset], min_distances[offset] = core, distance
            leaf, step = _find_next_leaf(tree, tiles, query_leaf, step)
        query_leaf += 1
    return query_leaf
