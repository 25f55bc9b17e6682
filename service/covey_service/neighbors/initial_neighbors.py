"""The spanning tree's initial neighbor lists, computed one leaf at a time.

A few probe queries set one distance bound for all rows of a leaf. The rows then share one list of leaves to
scan, and collect their candidates without a branch. A list with too few entries still has a valid lower
bound.
"""

import numpy as np

from covey_service.neighbors import cluster_tree_search, neighbor_lists
from covey_service.neighbors.cluster_index import LEAF_SLOTS, ClusterIndex
from covey_service.neighbors.cluster_tree_search import TraversalStack, search_cluster
from covey_service.neighbors.nearby_rows import (
    NearbyRows,
    find_nearby_leaves,
    gather_candidates,
    scan_nearby_leaves,
)
from covey_service.neighbors.neighbor_lists import MAX_NEIGHBORS, SEARCH_STAGE, NeighborLists
from covey_service.runtime import simd
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_MAX_NEARBY_LEAVES = 64  # a leaf with more is searched row by row
_PROBE_COUNT = 2


@kernel
def _search_leaves(
    index: ClusterIndex,
    start: int,
    stop: int,
    lists: NeighborLists,
    stack: TraversalStack,
    nearby: NearbyRows,
) -> None:
    for leaf in range(start, stop):
        first_id, last_id = index.ids[leaf * LEAF_SLOTS], index.ids[leaf * LEAF_SLOTS + LEAF_SLOTS - 1]
        probe_stop, upper_bound = min(first_id + _PROBE_COUNT, last_id + 1), 0.0
        for query_id in range(first_id, probe_stop):
            search_cluster(index, query_id, np.inf, MAX_NEIGHBORS, lists, stack)
            upper_bound += lists.distances[query_id, MAX_NEIGHBORS] / _PROBE_COUNT
        nearby_count = find_nearby_leaves(index, leaf, upper_bound, nearby)
        for query_id in range(probe_stop, last_id + 1):
            if not 0 < nearby_count <= _MAX_NEARBY_LEAVES:
                search_cluster(index, query_id, np.inf, MAX_NEIGHBORS, lists, stack)
                continue
            partial_list = neighbor_lists.create_partial_list(lists, upper_bound)
            candidate_count = scan_nearby_leaves(
                index, index.slots[query_id], upper_bound, nearby_count, nearby
            )
            gather_candidates(index, candidate_count, nearby)
            for candidate in range(candidate_count):
                other_id = simd.load_scalar(nearby.ids, candidate)
                distance = np.inf if other_id == query_id else simd.load_scalar(nearby.distances, candidate)
                partial_list = neighbor_lists.insert_candidate(
                    partial_list, MAX_NEIGHBORS, distance, other_id
                )
            neighbor_lists.store_list(lists, query_id, partial_list, MAX_NEIGHBORS)


def find_initial_neighbors(index: ClusterIndex, lists: NeighborLists, execution: ExecutionContext) -> None:
    """Fill every row's list. Ids must be in tree order, with an empty slot repeating the preceding id."""
    leaf_count = len(index.points)

    def search_block(start: int, stop: int) -> None:
        execution.report_progress(SEARCH_STAGE, start * LEAF_SLOTS, (leaf_count - start) * LEAF_SLOTS)
        _search_leaves(
            index, start, stop, lists, TraversalStack.create_empty(), NearbyRows.create_empty(index)
        )

    execution.map_blocks(
        search_block, leaf_count, cluster_tree_search.compute_task_size(index) // LEAF_SLOTS + 1
    )
