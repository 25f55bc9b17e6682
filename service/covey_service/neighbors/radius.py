"""Radius queries among the rows of a k-d tree, one leaf at a time.

A leaf holds at most 64 rows, so a set of its rows is one integer mask: bit i is position `starts[leaf] + i`.
No neighbor list is stored. All distances here are squared: a float64 sum of squared differences in column
order. Box bounds are rounded the same way, so pruning never drops a row, and rows at exactly the radius are
treated alike everywhere.

A traversal visits the leaves outward from a query leaf: step t is the leaf whose number is the query leaf's
XOR t. Subtrees are aligned runs of steps, so a traversal needs no stack:

    step = height = 0
    while step < count_leaves(tree):
        node = get_step_node(query_leaf, step, height)
        ...  # to descend: height -= 1, and continue
        step, height = skip_subtree(step, height)
"""

import math
from collections.abc import Callable

from covey_service.neighbors.kdtree import (
    LANES,
    KdTree,
    compute_min_point_distance,
    compute_point_distances,
    sum_squared_separations,
)
from covey_service.runtime import simd
from covey_service.runtime.arrays import Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel

LEAF_ROWS = 64
# Kernels return after about this many distance terms (a few milliseconds), so that work can be cancelled.
WORK_BETWEEN_CHECKS = 1 << 26
_TASK_LEAVES = 2048  # divided by column_count squared: more columns cost more and prune less


def compute_underflow_scale(radius: float) -> float:
    """Return a power of two by which to scale lengths: 1, unless squares near `radius` could underflow."""
    return 2.0 ** max(-400 - math.frexp(radius)[1], 0)


def map_leaves(
    tree: KdTree, process_leaves: Callable[[int, int], int], execution: ExecutionContext, stage: str = ""
) -> None:
    """Call `process_leaves(leaf, stop)`, which returns the next unprocessed leaf, in parallel over all
    leaves.

    Progress is reported only if `stage` is not empty.
    """
    first_leaf, done_count = len(tree.starts) // 2, 0

    def process_block(start: int, stop: int) -> None:
        nonlocal done_count
        while start < stop:
            execution.raise_if_stopped()
            next_start = process_leaves(first_leaf + start, first_leaf + stop) - first_leaf
            done_count, start = done_count + next_start - start, next_start
            if stage:
                execution.report_progress(stage, done_count, first_leaf + 1 - done_count)

    execution.map_blocks(process_block, first_leaf + 1, max(8, _TASK_LEAVES // len(tree.points) ** 2))


@inline_kernel
def count_leaves(tree: KdTree) -> int:
    return (len(tree.starts) + 1) // 2


@inline_kernel
def get_step_node(query_leaf: int, step: int, height: int) -> int:
    """Return the ancestor, `height` levels up, of the leaf at `step` of the traversal."""
    return (((query_leaf + 1) ^ step) >> height) - 1


@inline_kernel
def skip_subtree(step: int, height: int) -> tuple[int, int]:
    """Return the step and height of the largest subtree that follows this one."""
    step += 1 << height
    return step, simd.count_trailing_zeros(step)


@inline_kernel
def get_leaf_mask(tree: KdTree, leaf: int) -> int:
    """Return the mask of all the leaf's rows."""
    return (2 << (tree.stops[leaf] - tree.starts[leaf] - 1)) - 1  # type: ignore[no-any-return]


@inline_kernel
def has_only_duplicates(tree: KdTree, node: int) -> bool:
    """Return whether the node's rows are all equal. If so, they are in ascending order of row index."""
    for column in range(len(tree.points)):
        if tree.lows[node, column] != tree.highs[node, column]:
            return False
    return True


@inline_kernel
def compute_min_row_distance(tree: KdTree, position: int, node: int) -> float:
    """Return a lower bound on the squared distance from `position` to any row of `node`."""
    return compute_min_point_distance(tree, node, tree.points, position, tree.points.shape[1])


@inline_kernel
def compute_min_box_distance(tree: KdTree, a: int, b: int) -> float:
    """Return a lower bound on the squared distance between a row of node `a` and a row of node `b`."""
    column_count = len(tree.points)
    return sum_squared_separations(tree.lows, tree.highs, a * column_count, b * column_count, 1, column_count)


@inline_kernel
def compute_max_box_distance(tree: KdTree, a: int, b: int) -> float:
    """Return an upper bound on the squared distance between a row of node `a` and a row of node `b`."""
    column_count = len(tree.points)
    return sum_squared_separations(tree.highs, tree.lows, a * column_count, b * column_count, 1, column_count)


@inline_kernel
def compute_row_distances(tree: KdTree, position: int, start: int) -> simd.Vector:
    """Return the squared distances from `position` to one vector of positions from `start` on."""
    return compute_point_distances(tree, start, tree.points, position, tree.points.shape[1])


@inline_kernel
def split_first_vector(row_mask: int) -> tuple[int, int]:
    """Return the offset of the lowest row in `row_mask`, and the mask of the rows past one vector from it."""
    offset = simd.count_trailing_zeros(row_mask)
    return offset, row_mask & ~(((1 << LANES) - 1) << offset)


@inline_kernel
def filter_near_row(tree: KdTree, position: int, leaf: int, row_mask: int, squared_radius: float) -> int:
    """Return the mask of the leaf's rows in `row_mask` that are within the radius of `position`."""
    start, result_mask, remaining_mask = simd.load_scalar(tree.starts, leaf), 0, row_mask
    while remaining_mask:
        offset, remaining_mask = split_first_vector(remaining_mask)
        result_mask |= (
            simd.to_bitmask(compute_row_distances(tree, position, start + offset) <= squared_radius) << offset
        )
    return result_mask & row_mask


@inline_kernel
def filter_near_box(tree: KdTree, leaf: int, row_mask: int, node: int, squared_radius: float) -> int:
    """Return the mask of the leaf's rows in `row_mask` that are within the radius of the box of `node`."""
    start = simd.load_scalar(tree.starts, leaf)
    result_mask = 0
    remaining_mask = row_mask
    column_count = len(tree.points)
    while remaining_mask:
        offset, remaining_mask = split_first_vector(remaining_mask)
        sums = simd.zero_vector(tree.points)
        for column in range(column_count):
            values = simd.load_vector(tree.points, column * tree.points.shape[1] + start + offset)
            low = simd.load_scalar(tree.lows, node * column_count + column)
            high = simd.load_scalar(tree.highs, node * column_count + column)
            excess = values - simd.minimum(simd.maximum(values, low), high)
            sums += excess * excess
        result_mask |= simd.to_bitmask(sums <= squared_radius) << offset
    return result_mask & row_mask


@kernel
def propagate_masks(masks: Ints) -> None:
    """Given a row mask for each leaf, make an inner node's entry nonzero if any leaf below it has a row."""
    for node in range(len(masks) // 2 - 1, -1, -1):
        masks[node] = masks[2 * node + 1] | masks[2 * node + 2]
