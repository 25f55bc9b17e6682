"""A balanced k-d tree whose leaves are scanned one SIMD vector at a time.

Node 0 is the root, and node i has children 2i + 1 and 2i + 2. All leaves are at one depth, from node
`len(starts) // 2` on. A position is an index in tree order; a node holds positions
`starts[node]:stops[node]`.
"""

from typing import NamedTuple

import numpy as np

from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

LANES = simd.VECTOR_BYTES // 8
_TASK_ROWS = 16_384  # a subtree this small is built by one task


class KdTree(NamedTuple):
    points: Floats  # (column_count, row_count + LANES), in tree order, padded by one vector
    rows: Ints  # the original row index at each position
    starts: Ints
    stops: Ints
    lows: Floats  # (node_count, column_count): the corners of each node's tight bounding box
    highs: Floats


class SplitBuffers(NamedTuple):
    """Scratch buffers for splitting nodes, indexed by position."""

    destinations: Ints
    temporary: Floats  # padded by one vector
    temporary_rows: Ints


@kernel
def count_nodes(row_count: int, leaf_size: int) -> int:
    leaf_count = 1
    while leaf_count * leaf_size < row_count:
        leaf_count *= 2
    return 2 * leaf_count - 1


@subkernel
def _fit_box(tree: KdTree, node: int) -> int:
    """Compute the node's bounding box, and return its widest column."""
    start, stop = tree.starts[node], tree.stops[node]
    widest_column = 0
    for column in range(len(tree.points)):
        base = column * tree.points.shape[1]
        low = high = simd.broadcast_like(simd.zero_vector(tree.points), tree.points[column, start])
        for position in range(start, stop, LANES):
            values = simd.load_vector(tree.points, base + position)
            values = simd.select_lanes(simd.get_lane_indices(values) < stop - position, values, low)
            low, high = simd.minimum(values, low), simd.maximum(values, high)
        tree.lows[node, column], tree.highs[node, column] = simd.reduce_min(low), simd.reduce_max(high)
        extent = tree.highs[node, column] - tree.lows[node, column]
        if extent > tree.highs[node, widest_column] - tree.lows[node, widest_column]:
            widest_column = column
    return widest_column


@subkernel
def _select_rank(source: Floats, start: int, stop: int, rank: int, scratch: Floats) -> tuple[float, int]:
    """Quickselect: return the value of `rank` in `source[start:stop]`, and the number of smaller values.

    Both arrays must be readable for one vector past `stop`.
    """
    count, discarded_count, rng_state = stop - start, 0, stop
    while True:
        rng_state = (rng_state * 1_103_515_245 + 12_345) & 0x7FFF_FFFF
        a = simd.load_scalar(source, start + (rng_state * count >> 31))
        b, c = simd.load_scalar(source, start + count // 2), simd.load_scalar(source, start + count - 1)
        pivot = max(min(a, b), min(max(a, b), c))
        below_count = above_count = 0
        for offset in range(0, count, LANES):
            values = simd.load_vector(source, start + offset)
            valid_mask = (1 << min(count - offset, LANES)) - 1
            below_count += simd.popcount(simd.to_bitmask(values < pivot) & valid_mask)
            above_count += simd.popcount(simd.to_bitmask(values > pivot) & valid_mask)
        if discarded_count + below_count <= rank < discarded_count + count - above_count:
            return pivot, discarded_count + below_count
        is_above = rank >= discarded_count + below_count
        sign, target = 1.0 - 2.0 * is_above, start
        for position in range(start, start + count):  # `source` may be `scratch`: writes never pass reads
            value = simd.load_scalar(source, position)
            simd.store_scalar(scratch, target, value)
            target += value * sign < pivot * sign
        source, discarded_count, count = (
            scratch,
            discarded_count + (count - above_count) * is_above,
            target - start,
        )


@inline_kernel
def _permute_range(
    target: Floats | Ints, offset: int, temporary: Floats | Ints, destinations: Ints, start: int, stop: int
) -> None:
    """Move the entry at flat index `offset + position` of `target` to its destination, for `start:stop`."""
    for position in range(start, stop):
        value = simd.load_scalar(target, offset + position)
        simd.store_scalar(temporary, simd.load_scalar(destinations, position), value)
    for position in range(start, stop):
        simd.store_scalar(target, offset + position, simd.load_scalar(temporary, position))


@subkernel
def _split_node(tree: KdTree, node: int, column: int, buffers: SplitBuffers) -> None:
    """Partition stably. Scalar stores without branches outrun compressing stores, which AVX2 lacks."""
    start, stop = tree.starts[node], tree.stops[node]
    left_size, keys = (stop - start) // 2, tree.points[column]
    median, below_count = _select_rank(keys, start, stop, left_size, buffers.temporary)
    left_count, tie_quota = 0, left_size - below_count  # values equal to the median fill up the left half
    for position in range(start, stop):
        key = simd.load_scalar(keys, position)
        goes_left = int((key < median) | ((key == median) & (tie_quota > 0)))
        tie_quota -= key == median
        right = position + left_size - left_count
        simd.store_scalar(buffers.destinations, position, right + ((start + left_count - right) & -goes_left))
        left_count += goes_left
    for offset in range(0, tree.points.size, tree.points.shape[1]):
        _permute_range(tree.points, offset, buffers.temporary, buffers.destinations, start, stop)
    _permute_range(tree.rows, 0, buffers.temporary_rows, buffers.destinations, start, stop)
    tree.starts[2 * node + 1], tree.stops[2 * node + 1] = start, start + left_size
    tree.starts[2 * node + 2], tree.stops[2 * node + 2] = start + left_size, stop


@kernel
def _build_levels(tree: KdTree, root: int, level_count: int, buffers: SplitBuffers) -> None:
    """Build `level_count` levels from `root` down. The root's `starts` and `stops` must be set."""
    first_node, level_size = root, 1
    while level_count and first_node < len(tree.starts):
        for node in range(first_node, first_node + level_size):
            widest_column = _fit_box(tree, node)
            if node < len(tree.starts) // 2:
                _split_node(tree, node, widest_column, buffers)
        first_node, level_size, level_count = 2 * first_node + 1, 2 * level_size, level_count - 1


def build_tree(values: Matrix, leaf_size: int, execution: ExecutionContext) -> KdTree:
    """Build a tree over finite `values`, (row_count, column_count) with at least one row.

    Leaves hold from half of `leaf_size` (2 or more) up to `leaf_size` rows.
    """
    row_count, column_count = values.shape
    node_count = count_nodes(row_count, leaf_size)
    points = np.zeros((column_count, row_count + LANES))
    points[:, :row_count] = as_float64(values).T
    starts, stops = np.zeros(node_count, np.int64), np.full(node_count, row_count)
    tree = KdTree(
        points,
        np.arange(row_count),
        starts,
        stops,
        np.empty((node_count, column_count)),
        np.empty((node_count, column_count)),
    )
    buffers = SplitBuffers(
        np.empty(row_count, np.int64), np.empty(row_count + LANES), np.empty(row_count, np.int64)
    )
    level = range(1)
    while row_count > _TASK_ROWS * len(level) and 2 * level.start + 1 < node_count:
        execution.map_tasks(lambda node: _build_levels(tree, node, 1, buffers), level)
        level = range(2 * level.start + 1, 2 * level.stop + 1)
    execution.map_tasks(lambda node: _build_levels(tree, node, node_count, buffers), level)
    return tree


@inline_kernel
def compute_min_point_distance(
    tree: KdTree, node: int, source: Floats, source_offset: int, stride: int
) -> float:
    """Return the squared distance from a point to the node's box.

    The point's coordinates are `stride` elements apart in `source`, from `source_offset` on.
    """
    total, column_count = 0.0, len(tree.points)
    for column in range(column_count):
        value = simd.load_scalar(source, source_offset + column * stride)
        offset = node * column_count + column
        excess = max(
            simd.load_scalar(tree.lows, offset) - value, value - simd.load_scalar(tree.highs, offset), 0.0
        )
        total += excess * excess
    return total


@inline_kernel
def compute_point_distances(
    tree: KdTree, position: int, source: Floats, source_offset: int, stride: int
) -> simd.Vector:
    """Return the squared distances from a point to one vector of positions from `position` on.

    The point is given as in `compute_min_point_distance`. The caller must mask the lanes past a leaf's stop.
    """
    sums = simd.zero_vector(tree.points)
    for column in range(len(tree.points)):
        value = simd.load_scalar(source, source_offset + column * stride)
        difference = simd.load_vector(tree.points, column * tree.points.shape[1] + position) - value
        sums += difference * difference  # the same rounding as for boxes, so pruning never drops a row
    return sums


@inline_kernel
def sum_squared_separations(
    lows: Floats, highs: Floats, offset_a: int, offset_b: int, stride: int, column_count: int
) -> float:
    """Return the squared distance between two boxes, each from `lows` to `highs` at its flat offset.

    A box's columns are `stride` elements apart. With `lows` and `highs` exchanged, the result is the squared
    distance between the boxes' farthest corners.
    """
    total = 0.0
    for column in range(column_count):
        a, b = offset_a + column * stride, offset_b + column * stride
        above = simd.load_scalar(lows, a) - simd.load_scalar(highs, b)
        separation = max(above, simd.load_scalar(lows, b) - simd.load_scalar(highs, a), 0.0)
        total += separation * separation
    return total
