"""Nearest clusters by their centers, in a `ClusterIndex`."""

import math
from typing import NamedTuple

import numpy as np

from covey_service.neighbors import kdtree, neighbor_lists
from covey_service.neighbors.cluster_index import (
    LEAF_SLOTS,
    MIXED_GROUPS,
    ClusterIndex,
    compute_box_distances,
    compute_slot_distances,
    get_slot_offset,
)
from covey_service.neighbors.distance_kernels import MANHATTAN
from covey_service.neighbors.neighbor_lists import SEARCH_STAGE, NeighborLists
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

FAN_OUT = kdtree.LANES  # one traversal step descends to FAN_OUT adjacent descendants
_STACK_SIZE = 128
_PROBE_COUNT = 32
# A search's squared bound is multiplied by a factor in this range, so that more queries are skipped.
_MIN_BOUND_FACTOR, _MAX_BOUND_FACTOR = 1.3, 256.0
_ROUNDING_MARGIN = 1e-10
_TASK_VALUES = 1 << 28


class TraversalStack(NamedTuple):
    """Nodes to visit and their distances. The last LEAF_SLOTS of `lower_bounds` are a scratch buffer."""

    nodes: Ints
    lower_bounds: Floats

    @classmethod
    def create_empty(cls) -> "TraversalStack":
        return cls(np.empty(_STACK_SIZE, np.int64), np.empty(_STACK_SIZE))


@subkernel
def search_cluster(
    index: ClusterIndex,
    query_id: int,
    upper_bound: float,
    neighbor_count: int,
    lists: NeighborLists,
    stack: TraversalStack,
) -> int:
    """List the `neighbor_count` nearest clusters below `upper_bound`. Return the number of leaves scanned."""
    points, (nodes, lower_bounds) = index.points, stack
    slot, first_leaf = index.slots[query_id], len(points) - 1
    query_offset = get_slot_offset(index, slot)
    group = index.groups[slot]
    inverse_weight = index.inverse_weights[slot]
    has_core_distances = len(index.core_distances) > 0
    core_distance = index.core_distances[slot] if has_core_distances else 0.0
    partial_list, scanned_count = neighbor_lists.create_partial_list(lists, upper_bound), 0
    stack_size = len(points)
    while stack_size >= FAN_OUT:
        stack_size //= FAN_OUT
    for entry in range(stack_size):  # the level from which whole steps reach the leaves
        nodes[entry], lower_bounds[entry] = stack_size - 1 + entry, 0.0
    # The query's own leaf is scanned first: it gives a bound that keeps most nodes off the stack.
    query_leaf = first_leaf + slot // LEAF_SLOTS
    nodes[stack_size], lower_bounds[stack_size] = query_leaf, 0.0
    stack_size += index.node_groups[query_leaf] != group
    while stack_size:
        stack_size -= 1
        node = simd.load_scalar(nodes, stack_size)
        if simd.load_scalar(lower_bounds, stack_size) >= partial_list[2] or (
            node == query_leaf and scanned_count
        ):
            continue
        if node < first_leaf:
            first = FAN_OUT * node + FAN_OUT - 1
            sums = compute_box_distances(index, query_offset, index.lows, index.highs, first)
            if has_core_distances:
                sums = simd.maximum(sums, simd.load_vector(index.node_core_distances, first))
                sums = simd.maximum(sums, core_distance)
            else:
                sums = sums / (simd.load_vector(index.node_inverse_weights, first) + inverse_weight)
            sums = simd.select_lanes(simd.load_vector(index.node_groups, first) == group, np.inf, sums)
            is_candidate = sums < partial_list[2]
            children = simd.convert_like(simd.get_lane_indices(sums), nodes) + first
            if simd.to_bitmask(is_candidate):  # the nearest goes on top of the stack
                min_distance = simd.reduce_min(sums)
                nearest_child = first + simd.count_trailing_zeros(simd.to_bitmask(sums == min_distance))
                is_other_candidate = is_candidate & (children != nearest_child)
                simd.compress_store(nodes, stack_size, children, is_other_candidate)
                simd.compress_store(lower_bounds, stack_size, sums, is_other_candidate)
                stack_size += simd.popcount(simd.to_bitmask(is_candidate))
                nodes[stack_size - 1], lower_bounds[stack_size - 1] = nearest_child, min_distance
            continue
        scanned_count += 1
        for start in range(0, LEAF_SLOTS, simd.get_lane_count(simd.zero_strip(points))):
            first = (node - first_leaf) * LEAF_SLOTS + start
            squared_distances = compute_slot_distances(index, query_offset, first)
            if has_core_distances:
                squared_distances = simd.maximum(
                    simd.maximum(squared_distances, core_distance),
                    simd.load_strip(index.core_distances, first),
                )
            divisors = simd.load_strip(index.inverse_weights, first) + inverse_weight
            candidates = simd.to_bitmask(
                (squared_distances < divisors * partial_list[2])
                & (simd.load_strip(index.groups, first) != group)
            )
            if candidates:
                simd.store_vector(lower_bounds, _STACK_SIZE - LEAF_SLOTS, squared_distances)
            while candidates:
                lane = simd.count_trailing_zeros(candidates)
                candidates &= candidates - 1
                distance = simd.load_scalar(lower_bounds, _STACK_SIZE - LEAF_SLOTS + lane) / (
                    simd.load_scalar(index.inverse_weights, first + lane) + inverse_weight
                )
                partial_list = neighbor_lists.insert_candidate(
                    partial_list, neighbor_count, distance, simd.load_scalar(index.ids, first + lane)
                )
    neighbor_lists.store_list(lists, query_id, partial_list, neighbor_count)
    return scanned_count


@inline_kernel
def _convert_to_length(index: ClusterIndex, distance: float) -> float:
    """Return `distance` in the units that obey the triangle inequality."""
    return distance if index.metric_code == MANHATTAN else math.sqrt(distance)


@inline_kernel
def _convert_from_length(index: ClusterIndex, length: float) -> float:
    return length if index.metric_code == MANHATTAN else length * length


@inline_kernel
def _compute_center_distance(index: ClusterIndex, query_id: int, other_id: int) -> float:
    query_offset = get_slot_offset(index, index.slots[query_id])
    other_offset = get_slot_offset(index, index.slots[other_id])
    total = 0.0
    for column_offset in range(0, index.points.shape[1] * LEAF_SLOTS, LEAF_SLOTS):
        difference = simd.load_scalar(index.points, query_offset + column_offset) - simd.load_scalar(
            index.points, other_offset + column_offset
        )
        total += abs(difference) if index.metric_code == MANHATTAN else difference * difference
    return _convert_to_length(index, total)


@kernel
def _search_queries(
    index: ClusterIndex,
    query_ids: Ints,
    upper_bounds: Floats,
    neighbor_count: int,
    lists: NeighborLists,
    stack: TraversalStack,
) -> int:
    """Search for each query in turn. Return the number of leaves scanned.

    No other group is within `empty_radius` of the previous query, so the triangle inequality lets the queries
    near it skip their search. That holds for mutual reachability too, because the core distances of two rows
    differ by no more than their distance.
    """
    scanned_count = 0
    group = MIXED_GROUPS
    upper_bound = np.inf
    previous_id = 0
    empty_radius = 0.0
    bound_factor = _MIN_BOUND_FACTOR
    for query in range(len(query_ids)):
        query_id = query_ids[query]
        if index.groups[index.slots[query_id]] != group:
            group, upper_bound, empty_radius = index.groups[index.slots[query_id]], upper_bounds[query], 0.0
        if _convert_from_length(index, empty_radius) > upper_bound:
            radius = max(empty_radius - _compute_center_distance(index, query_id, previous_id), 0.0)
            lower_bound = _convert_from_length(index, radius)
            if lower_bound >= upper_bound:
                neighbor_lists.store_list(
                    lists, query_id, neighbor_lists.create_partial_list(lists, lower_bound), neighbor_count
                )
                continue
        leaf_count = search_cluster(index, query_id, bound_factor * upper_bound, neighbor_count, lists, stack)
        # Inside a large group nearly every leaf is pruned, so a larger bound costs almost nothing.
        bound_factor = (
            min(2 * bound_factor, _MAX_BOUND_FACTOR)
            if leaf_count <= 1
            else max(bound_factor / 2, _MIN_BOUND_FACTOR)
        )
        scanned_count += leaf_count
        upper_bound = min(upper_bound, lists.distances[query_id, 0])
        previous_id = query_id
        empty_radius = _convert_to_length(index, lists.distances[query_id, 0]) * (1 - _ROUNDING_MARGIN)
    return scanned_count


def search_clusters(
    index: ClusterIndex,
    query_ids: Ints,
    upper_bounds: Floats,
    neighbor_count: int,
    lists: NeighborLists,
    execution: ExecutionContext,
) -> int:
    """Fill the lists of `query_ids`, each up to its `upper_bounds` entry. Return the scanned leaf count.

    The queries of one group must be adjacent, and their lists extend only to the best distance that the group
    finds. Groups of several clusters require unweighted distances: inverse weights of 0.5.
    """

    def search_block(start: int, stop: int) -> int:
        execution.report_progress(SEARCH_STAGE, start, len(query_ids) - start)
        return _search_queries(
            index,
            query_ids[start:stop],
            upper_bounds[start:stop],
            neighbor_count,
            lists,
            TraversalStack.create_empty(),
        )

    return sum(execution.map_blocks(search_block, len(query_ids), compute_task_size(index)))


def compute_task_size(index: ClusterIndex) -> int:
    """Return the searches per task that keep cancellation prompt.

    It assumes that each search scans every leaf that a hyperplane can intersect.
    """
    leaf_count, column_count = index.points.shape[:2]
    scanned_count = min(leaf_count, 4 * leaf_count ** (1 - 1 / column_count))
    return max(4, min(2048, int(_TASK_VALUES / (scanned_count * column_count * LEAF_SLOTS))))


def estimate_scanned_fraction(
    index: ClusterIndex, lists: NeighborLists, execution: ExecutionContext
) -> float:
    """Return the mean fraction of the leaves that sample searches scan. Overwrites their lists."""
    if index.points.shape[1] <= 8:  # the tree always prunes well
        return 0.0
    query_ids = np.unique(index.ids[:: len(index.ids) // _PROBE_COUNT])
    scanned_count = search_clusters(
        index, query_ids, np.full(len(query_ids), np.inf), neighbor_lists.MAX_NEIGHBORS, lists, execution
    )
    return scanned_count / len(query_ids) / len(index.points)


def is_faster_than_tiles(scanned_fraction: float, column_count: int) -> bool:
    # With few columns the index stays in the cache, where a leaf costs little more than a tile.
    return scanned_fraction <= (0.7 if column_count <= 24 else 0.25)
