"""Cluster centers in a k-d tree, laid out so that boxes and leaves are tested one SIMD vector at a time."""

from functools import partial
from typing import NamedTuple

import numpy as np

from covey_service.neighbors import kdtree
from covey_service.neighbors.distance_kernels import MANHATTAN, SQUARED, Tile
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, allocate_aligned_zeros
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel

LEAF_SLOTS = 4 * kdtree.LANES
MIXED_GROUPS = -1
_TASK_SLOTS = 1 << 14
# The arrays of a box's low and high corners, the flat offset of its first column, and the column stride.
Box = tuple[Floats, Floats, int, int]


class ClusterIndex(NamedTuple):
    """Nodes are numbered as in `kdtree`. Leaf i has the slots from i * LEAF_SLOTS; an empty slot is at
    infinity.

    The distance between two clusters is that of `metric_code` between their centers, divided by the sum of
    their inverse weights. With core distances it is instead raised to those of both. A search skips the
    query's own group.
    """

    points: Floats  # (leaf_count, column_count, LEAF_SLOTS)
    lows: Floats  # (column_count, node_count)
    highs: Floats
    ids: Ints  # by slot
    groups: Ints
    inverse_weights: Floats
    node_groups: Ints  # by node: the group of all its clusters, or MIXED_GROUPS
    node_inverse_weights: Floats  # by node: an upper bound on its clusters' inverse weights
    slots: Ints  # by cluster id
    metric_code: int = SQUARED  # or MANHATTAN
    core_distances: Floats = np.empty(0)  # by slot, or empty
    node_core_distances: Floats = np.empty(0)  # by node: the least of its clusters'


def _create_unpartitioned_tree(centers: Matrix) -> kdtree.KdTree:
    """Fill the leaves in row order. A node's box is unbounded, or empty if the node has no row."""
    center_count, column_count = centers.shape
    leaf_count = kdtree.count_nodes(center_count, LEAF_SLOTS) // 2 + 1
    starts = np.concatenate(
        [
            np.arange(0, leaf_count * LEAF_SLOTS, leaf_count * LEAF_SLOTS >> level)
            for level in range(leaf_count.bit_length())
        ]
    )
    lows = np.repeat(np.where(starts < center_count, -np.inf, np.inf)[:, None], column_count, axis=1)
    stops = np.minimum(starts + LEAF_SLOTS, center_count)  # only those of the leaves are read
    return kdtree.KdTree(np.ascontiguousarray(centers.T), np.arange(center_count), starts, stops, lows, -lows)


@kernel
def _fill_leaves(
    tree: kdtree.KdTree,
    ids: Ints,
    inverse_weights: Floats,
    index: ClusterIndex,
    leaf_start: int,
    leaf_stop: int,
) -> None:
    """Fill leaves `leaf_start:leaf_stop`. An empty slot repeats the preceding row, but lies at infinity."""
    for leaf in range(leaf_start, leaf_stop):
        node, max_inverse_weight = len(index.points) - 1 + leaf, 0.0
        start, stop = tree.starts[node], tree.stops[node]
        for lane in range(LEAF_SLOTS - 1, -1, -1):
            position, slot = min(start + lane, stop - 1), leaf * LEAF_SLOTS + lane
            cluster_id = simd.load_scalar(ids, simd.load_scalar(tree.rows, position))
            index.ids[slot] = cluster_id
            index.inverse_weights[slot] = simd.load_scalar(inverse_weights, cluster_id)
            max_inverse_weight = max(max_inverse_weight, simd.load_scalar(inverse_weights, cluster_id))
            if start + lane < stop:
                index.slots[cluster_id] = slot
        for column in range(len(tree.points)):
            source, target = column * tree.points.shape[1], (leaf * len(tree.points) + column) * LEAF_SLOTS
            for lane in range(LEAF_SLOTS):
                value = simd.load_scalar(tree.points, source + min(start + lane, stop - 1))
                is_empty = (column == 0) & (start + lane >= stop)
                simd.store_scalar(index.points, target + lane, np.inf if is_empty else value)
        index.node_inverse_weights[node] = max_inverse_weight


def _reduce_children(function: np.ufunc, node_values: Floats) -> None:
    """Set the value of each inner node to `function` of those of its two children."""
    level_size = len(node_values) // 2 + 1
    while level_size := level_size // 2:
        child_values = node_values[2 * level_size - 1 : 4 * level_size - 1]
        function(child_values[::2], child_values[1::2], out=node_values[level_size - 1 : 2 * level_size - 1])


def build_index(
    centers: Matrix, ids: Ints, inverse_weights: Floats, execution: ExecutionContext, use_boxes: bool = True
) -> ClusterIndex:
    """Index `centers`, (len(ids), column_count), each in its own group. `inverse_weights` is indexed by id.

    Where boxes would not prune, `use_boxes=False` gives full leaves, and so fewer to scan.
    """
    tree = (
        kdtree.build_tree(centers, LEAF_SLOTS, execution)
        if use_boxes
        else _create_unpartitioned_tree(centers)
    )
    return _convert_tree(tree, ids, inverse_weights, execution)


def _convert_tree(
    tree: kdtree.KdTree, ids: Ints, inverse_weights: Floats, execution: ExecutionContext
) -> ClusterIndex:
    node_count = len(tree.starts)
    leaf_count = node_count // 2 + 1
    slot_ids = np.empty(leaf_count * LEAF_SLOTS, np.int64)
    index = ClusterIndex(
        allocate_aligned_zeros((leaf_count, len(tree.points), LEAF_SLOTS), np.float64),
        np.ascontiguousarray(tree.lows.T),
        np.ascontiguousarray(tree.highs.T),
        slot_ids,
        slot_ids,
        np.empty(leaf_count * LEAF_SLOTS),
        np.full(node_count, MIXED_GROUPS),
        np.empty(node_count),
        np.zeros(len(inverse_weights), np.int64),
    )
    execution.map_blocks(
        partial(_fill_leaves, tree, ids, inverse_weights, index), leaf_count, _TASK_SLOTS // LEAF_SLOTS
    )
    _reduce_children(np.maximum, index.node_inverse_weights)
    return index


def build_row_index(values: Matrix, execution: ExecutionContext) -> tuple[ClusterIndex, Ints]:
    """Index the rows of `values` with unweighted distances, and return the row of each id too.

    Ids are in tree order, so that neighbors are close in memory. An empty slot repeats the preceding id.
    """
    tree, ids = kdtree.build_tree(values, LEAF_SLOTS, execution), np.arange(len(values))
    return _convert_tree(tree._replace(rows=ids), ids, np.full(len(ids), 0.5), execution), tree.rows


def attach_core_distances(index: ClusterIndex, core_distances: Floats) -> ClusterIndex:
    """Return the index that searches by mutual reachability. `core_distances` is indexed by id."""
    slot_distances, node_distances = core_distances.take(index.ids), np.empty(len(index.node_groups))
    node_distances[len(index.points) - 1 :] = slot_distances.reshape(-1, LEAF_SLOTS).min(axis=1)
    _reduce_children(np.minimum, node_distances)
    return index._replace(core_distances=slot_distances, node_core_distances=node_distances)


@inline_kernel
def get_slot_offset(index: ClusterIndex, slot: int) -> int:
    """Return the flat offset in `points` of a slot's first coordinate; the others follow LEAF_SLOTS apart."""
    column_count: int = index.points.shape[1]
    return (slot & -LEAF_SLOTS) * column_count + (slot & (LEAF_SLOTS - 1))


@inline_kernel
def _add_term(metric_code: int, sums: simd.Vector, difference: simd.Vector) -> simd.Vector:
    """Boxes and slots are rounded alike, so pruning never drops a row."""
    if metric_code == MANHATTAN:
        return sums + simd.absolute(difference)
    return simd.fma(difference, difference, sums)


@inline_kernel
def _sum_box_terms(metric_code: int, query: Box, lows: Floats, highs: Floats, first_box: int) -> simd.Vector:
    query_lows, query_highs, query_offset, query_stride = query
    sums = simd.zero_vector(lows)
    for column in range(len(lows)):
        low = simd.load_scalar(query_lows, query_offset + column * query_stride)
        high = simd.load_scalar(query_highs, query_offset + column * query_stride)
        offset = column * lows.shape[1] + first_box
        excess = simd.maximum(simd.load_vector(lows, offset) - high, low - simd.load_vector(highs, offset))
        sums = _add_term(metric_code, sums, simd.maximum(excess, 0.0))
    return sums


@inline_kernel
def compute_box_separations(
    metric_code: int, query: Box, lows: Floats, highs: Floats, first_box: int
) -> simd.Vector:
    """Return the distances from `query` to one vector of boxes from `first_box`."""
    # Each metric gets a loop of its own, in which `metric_code` is a constant.
    if metric_code == MANHATTAN:
        return _sum_box_terms(MANHATTAN, query, lows, highs, first_box)
    return _sum_box_terms(SQUARED, query, lows, highs, first_box)


@inline_kernel
def compute_box_distances(
    index: ClusterIndex, query_offset: int, lows: Floats, highs: Floats, first_box: int
) -> simd.Vector:
    """Return the distances from the center at `query_offset` to one vector of boxes from `first_box`.

    `lows` and `highs` are (column_count, box_count).
    """
    query = (index.points, index.points, query_offset, LEAF_SLOTS)
    return compute_box_separations(index.metric_code, query, lows, highs, first_box)


@inline_kernel
def _sum_slot_terms(metric_code: int, points: Floats, query_offset: int, strip_offset: int) -> simd.Vector:
    sums = simd.zero_strip(points)
    for offset in range(0, points.shape[1] * LEAF_SLOTS, LEAF_SLOTS):
        strip = simd.load_strip(points, strip_offset + offset)
        sums = _add_term(metric_code, sums, strip - simd.load_scalar(points, query_offset + offset))
    return sums


@inline_kernel
def compute_slot_distances(index: ClusterIndex, query_offset: int, first_slot: int) -> simd.Vector:
    """Return the distances from the center at `query_offset` to one strip of slots from `first_slot`."""
    strip_offset = get_slot_offset(index, first_slot)
    if index.metric_code == MANHATTAN:
        return _sum_slot_terms(MANHATTAN, index.points, query_offset, strip_offset)
    return _sum_slot_terms(SQUARED, index.points, query_offset, strip_offset)


@inline_kernel
def _sum_leaf_terms(metric_code: int, points: Floats, query_offset: int, leaf_offset: int) -> Tile:
    a = b = c = d = simd.zero_vector(points)
    for offset in range(0, points.shape[1] * LEAF_SLOTS, LEAF_SLOTS):
        value, first = simd.load_scalar(points, query_offset + offset), leaf_offset + offset
        a = _add_term(metric_code, a, simd.load_vector(points, first) - value)
        b = _add_term(metric_code, b, simd.load_vector(points, first + kdtree.LANES) - value)
        c = _add_term(metric_code, c, simd.load_vector(points, first + 2 * kdtree.LANES) - value)
        d = _add_term(metric_code, d, simd.load_vector(points, first + 3 * kdtree.LANES) - value)
    return a, b, c, d


@inline_kernel
def _store_and_compare(distances: simd.Vector, bound: float, out: Floats, offset: int, lane: int) -> int:
    simd.store_vector(out, offset + lane, distances)
    return simd.to_bitmask(distances < bound) << lane  # type: ignore[no-any-return]


@inline_kernel
def store_leaf_distances(
    index: ClusterIndex, query_offset: int, first_slot: int, bound: float, out: Floats, offset: int
) -> int:
    """Store from `out[offset]` the distances to a leaf's slots. Return the mask of those below `bound`."""
    leaf_offset = first_slot * index.points.shape[1]
    if index.metric_code == MANHATTAN:
        a, b, c, d = _sum_leaf_terms(MANHATTAN, index.points, query_offset, leaf_offset)
    else:
        a, b, c, d = _sum_leaf_terms(SQUARED, index.points, query_offset, leaf_offset)
    return (
        _store_and_compare(a, bound, out, offset, 0)
        | _store_and_compare(b, bound, out, offset, kdtree.LANES)
        | _store_and_compare(c, bound, out, offset, 2 * kdtree.LANES)
        | _store_and_compare(d, bound, out, offset, 3 * kdtree.LANES)
    )
