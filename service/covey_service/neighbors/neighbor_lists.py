"""Short lists of each cluster's nearest neighbors, which save a search when the nearest is merged away.

A cluster's id is the index of one of its rows. A list is one SIMD vector, nearest first. It ends at its first
END_OF_LIST, whose distance is a lower bound for every cluster that the search covered and did not list.
"""

from typing import NamedTuple

import numpy as np

from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, allocate_aligned_zeros
from covey_service.runtime.jit import inline_kernel
from covey_service.runtime.simd import Vector

LIST_LENGTH = simd.VECTOR_BYTES // 8
MAX_NEIGHBORS = LIST_LENGTH - 1
END_OF_LIST = -1
SEARCH_STAGE = "neighbors"  # the progress stage of every search that fills these lists

# A list held in registers: its distances, its ids, and the upper bound that a candidate must be below.
PartialList = tuple[Vector, Vector, float]


class NeighborLists(NamedTuple):
    distances: Floats  # (cluster_count, LIST_LENGTH)
    ids: Ints  # (cluster_count, LIST_LENGTH)

    @classmethod
    def create_empty(cls, cluster_count: int) -> "NeighborLists":
        shape = (cluster_count, LIST_LENGTH)
        return cls(allocate_aligned_zeros(shape, np.float64), allocate_aligned_zeros(shape, np.int32))


@inline_kernel
def create_partial_list(lists: NeighborLists, upper_bound: float) -> PartialList:
    distances = simd.broadcast_like(simd.zero_vector(lists.distances), upper_bound)
    return distances, simd.broadcast_like(simd.load_like(lists.ids, 0, distances), END_OF_LIST), upper_bound


@inline_kernel
def load_list(lists: NeighborLists, cluster_id: int) -> PartialList:
    """Resume a list that was stored with neighbor_count=MAX_NEIGHBORS."""
    distances = simd.load_vector(lists.distances, cluster_id * LIST_LENGTH)
    ids = simd.load_like(lists.ids, cluster_id * LIST_LENGTH, distances)
    return distances, ids, lists.distances[cluster_id, MAX_NEIGHBORS]


@inline_kernel
def insert_candidate(
    partial_list: PartialList, neighbor_count: int, distance: float, cluster_id: int
) -> PartialList:
    """One branchless step of insertion sort. On a tie, the earlier entry stays first."""
    distances, ids, _ = partial_list
    shifted, is_farther = simd.shift_lanes_up(distances), distances > distance
    ids = simd.select_lanes(
        shifted > distance, simd.shift_lanes_up(ids), simd.select_lanes(is_farther, cluster_id, ids)
    )
    distances = simd.select_lanes(is_farther, simd.maximum(shifted, distance), distances)
    return (
        distances,
        ids,
        simd.reduce_min(
            simd.select_lanes(simd.get_lane_indices(shifted) < neighbor_count - 1, np.inf, distances)
        ),
    )


@inline_kernel
def insert_candidates(
    partial_list: PartialList, neighbor_count: int, sums: Vector, divisors: Vector, first_id: int
) -> PartialList:
    """Insert consecutive ids at distances `sums / divisors`, dividing only for those below the bound."""
    candidates = simd.to_bitmask(sums < divisors * partial_list[2])
    while candidates:
        lane = simd.count_trailing_zeros(candidates)
        candidates &= candidates - 1
        partial_list = insert_candidate(
            partial_list,
            neighbor_count,
            simd.extract_lane(sums, lane) / simd.extract_lane(divisors, lane),
            first_id + lane,
        )
    return partial_list


@inline_kernel
def store_list(lists: NeighborLists, cluster_id: int, partial_list: PartialList, neighbor_count: int) -> None:
    distances, ids, upper_bound = partial_list
    simd.store_vector(lists.distances, cluster_id * LIST_LENGTH, simd.minimum(distances, upper_bound))
    simd.store_vector(
        lists.ids,
        cluster_id * LIST_LENGTH,
        simd.select_lanes(simd.get_lane_indices(distances) < neighbor_count, ids, END_OF_LIST),
    )
