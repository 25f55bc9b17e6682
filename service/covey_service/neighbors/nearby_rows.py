"""The rows of a `ClusterIndex` below a distance bound, collected without unpredictable branches.

The queries of one leaf can share a list of nearby leaves, which `find_nearby_leaves` builds.
"""

from typing import NamedTuple

import numpy as np

from covey_service.neighbors.cluster_index import (
    LEAF_SLOTS,
    Box,
    ClusterIndex,
    compute_box_distances,
    compute_box_separations,
    get_slot_offset,
    store_leaf_distances,
)
from covey_service.neighbors.cluster_tree_search import FAN_OUT
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.jit import inline_kernel, subkernel

_LEAF_MASK = (1 << LEAF_SLOTS) - 1
# For each mask of FAN_OUT lanes, the lanes that are set and then the others. AVX2 has no compressing store.
_SET_LANES = np.argsort(~np.arange(1 << FAN_OUT)[:, None] >> np.arange(FAN_OUT) & 1, kind="stable").astype(
    np.int32
)


class NearbyRows(NamedTuple):
    """Scratch buffers. They are sized for the worst case, but a search touches only their beginning."""

    nodes: Ints  # the queue of the breadth-first search for nearby leaves
    first_slots: Ints  # of the nearby leaves
    lows: Floats  # (column_count, capacity): their boxes
    highs: Floats
    scanned_slots: Ints  # the first slot of each leaf that one query scans
    scanned_masks: Ints  # of those with a candidate: the mask, and above it the index in `scanned_slots`
    scanned_distances: Floats  # LEAF_SLOTS for each scanned leaf
    distances: Floats  # of the candidates, in tree order
    ids: Ints

    @classmethod
    def create_empty(cls, index: ClusterIndex) -> "NearbyRows":
        leaf_count, column_count = index.points.shape[:2]
        capacity = leaf_count + 3 * FAN_OUT
        first_slots, scanned_slots = np.empty((2, capacity), np.int32)
        lows, highs = np.empty((2, column_count, capacity))
        scanned_distances, distances = np.empty((2, capacity * LEAF_SLOTS))
        return cls(
            np.empty(2 * capacity, np.int32),
            first_slots,
            lows,
            highs,
            scanned_slots,
            np.empty(capacity, np.int64),
            scanned_distances,
            distances,
            np.empty(capacity * LEAF_SLOTS, np.int64),
        )


@inline_kernel
def _find_leaves(index: ClusterIndex, box: Box, bound: float, nodes: Ints, first_slots: Ints) -> int:
    """Store the first slots of the leaves below `bound` from `box`, in tree order, and return their count."""
    first_leaf, head, tail = len(index.points) - 1, 0, len(index.points)
    while tail >= FAN_OUT:
        tail //= FAN_OUT
    for entry in range(tail):  # the level from which whole steps reach the leaves
        simd.store_scalar(nodes, entry, tail - 1 + entry)
    while head < tail and simd.load_scalar(nodes, head) < first_leaf:
        first = FAN_OUT * simd.load_scalar(nodes, head) + FAN_OUT - 1
        separations = compute_box_separations(index.metric_code, box, index.lows, index.highs, first)
        mask = simd.to_bitmask(separations < bound)
        simd.store_vector(nodes, tail, simd.load_like(_SET_LANES, mask * FAN_OUT, separations) + first)
        head, tail = head + 1, tail + simd.popcount(mask)
    for entry in range(0, tail - head, simd.get_vector_lanes(nodes)):
        simd.store_vector(
            first_slots, entry, (simd.load_vector(nodes, head + entry) - first_leaf) * LEAF_SLOTS
        )
    return tail - head


@subkernel
def find_nearby_leaves(index: ClusterIndex, leaf: int, bound: float, nearby: NearbyRows) -> int:
    """Store the leaves whose boxes are below `bound` from that of `leaf`, and return their count."""
    first_leaf = len(index.points) - 1
    box = (index.lows, index.highs, first_leaf + leaf, index.lows.shape[1])
    leaf_count = _find_leaves(index, box, bound, nearby.nodes, nearby.first_slots)
    for entry in range(leaf_count):
        node = first_leaf + simd.load_scalar(nearby.first_slots, entry) // LEAF_SLOTS
        for column in range(len(index.lows)):
            source, target = column * index.lows.shape[1] + node, column * nearby.lows.shape[1] + entry
            simd.store_scalar(nearby.lows, target, simd.load_scalar(index.lows, source))
            simd.store_scalar(nearby.highs, target, simd.load_scalar(index.highs, source))
    return leaf_count


@inline_kernel
def _filter_nearby_leaves(
    index: ClusterIndex, query_offset: int, bound: float, leaf_count: int, nearby: NearbyRows
) -> int:
    selected_count = 0
    for first in range(0, leaf_count, FAN_OUT):
        distances = compute_box_distances(index, query_offset, nearby.lows, nearby.highs, first)
        mask = simd.to_bitmask(distances < bound) & (1 << min(leaf_count - first, FAN_OUT)) - 1
        entries = simd.load_like(_SET_LANES, mask * FAN_OUT, distances) + first
        simd.store_vector(nearby.scanned_slots, selected_count, entries)
        selected_count += simd.popcount(mask)
    for entry in range(selected_count):
        first_slot = simd.load_scalar(nearby.first_slots, simd.load_scalar(nearby.scanned_slots, entry))
        simd.store_scalar(nearby.scanned_slots, entry, first_slot)
    return selected_count


@inline_kernel
def scan_nearby_leaves(
    index: ClusterIndex, slot: int, bound: float, leaf_count: int, nearby: NearbyRows
) -> int:
    """Fill the `scanned_*` buffers with the rows below `bound` from `slot`, and return their count.

    `leaf_count` is the result of `find_nearby_leaves`, or 0 to search the whole tree.
    """
    query_offset = get_slot_offset(index, slot)
    if leaf_count:
        selected_count = _filter_nearby_leaves(index, query_offset, bound, leaf_count, nearby)
    else:
        box = (index.points, index.points, query_offset, LEAF_SLOTS)
        selected_count = _find_leaves(index, box, bound, nearby.nodes, nearby.scanned_slots)
    scanned_count = candidate_count = 0
    for entry in range(selected_count):
        first_slot = simd.load_scalar(nearby.scanned_slots, entry)
        mask = store_leaf_distances(
            index, query_offset, first_slot, bound, nearby.scanned_distances, entry * LEAF_SLOTS
        )
        simd.store_scalar(nearby.scanned_masks, scanned_count, mask | entry << LEAF_SLOTS)
        scanned_count += mask != 0
        candidate_count += simd.popcount(mask)
    return candidate_count


@inline_kernel
def gather_candidates(index: ClusterIndex, candidate_count: int, nearby: NearbyRows) -> None:
    """Fill `distances` and `ids` with the candidates of the last `scan_nearby_leaves`."""
    position = mask = 0
    for candidate in range(candidate_count):
        is_exhausted = int(mask & _LEAF_MASK == 0)
        next_mask = simd.load_scalar(nearby.scanned_masks, position)
        mask, position = mask ^ (mask ^ next_mask) & -is_exhausted, position + is_exhausted
        entry, lane = mask >> LEAF_SLOTS, simd.count_trailing_zeros(mask)
        mask &= mask - 1
        distance = simd.load_scalar(nearby.scanned_distances, entry * LEAF_SLOTS + lane)
        simd.store_scalar(nearby.distances, candidate, distance)
        slot = simd.load_scalar(nearby.scanned_slots, entry) + lane
        simd.store_scalar(nearby.ids, candidate, simd.load_scalar(index.ids, slot))
