"""The k nearest rows to rows of a `ClusterIndex`, for queries that arrive in tree order.

A query guesses a distance bound from the queries before it, collects the rows below the bound, and sorts them
by counting. With fewer than k it raises the bound and collects again, so the result is exact.
"""

import numpy as np

from covey_service.neighbors.cluster_index import (
    LEAF_SLOTS,
    ClusterIndex,
    compute_slot_distances,
    get_slot_offset,
)
from covey_service.neighbors.distance_kernels import MANHATTAN
from covey_service.neighbors.kdtree import LANES
from covey_service.neighbors.nearby_rows import (
    NearbyRows,
    find_nearby_leaves,
    gather_candidates,
    scan_nearby_leaves,
)
from covey_service.neighbors.neighbor_graph import NO_NEIGHBOR, NeighborGraph, insert_neighbor
from covey_service.runtime import simd
from covey_service.runtime.arrays import Ints
from covey_service.runtime.jit import inline_kernel, kernel

_MAX_SHARING_COLUMNS = 3  # in more, a leaf has so many nearby leaves that a traversal is faster
_MIN_BOUND = 1e-300
_MAX_SORTED_FACTOR = 5  # with more than this many candidates for each entry, insertion is faster


@inline_kernel
def _sort_candidates(
    candidate_count: int, nearby: NearbyRows, buffers: Ints, graph: NeighborGraph, query: int
) -> None:
    """Write the nearest candidates to `graph`. A candidate's rank is the number of nearer ones."""
    width, ranks, tie_counts = graph.indices.shape[1], buffers[0], buffers[1]
    for first in range(0, candidate_count, LANES):
        distances, counts = simd.load_vector(nearby.distances, first), simd.zero_vector(ranks)
        simd.store_vector(tie_counts, first, counts)
        for other in range(candidate_count):
            counts = simd.select_lanes(
                distances > simd.load_scalar(nearby.distances, other), counts + 1, counts
            )
        simd.store_vector(ranks, first, counts)
    for candidate in range(candidate_count):
        rank = simd.load_scalar(ranks, candidate)
        tie_count = simd.load_scalar(tie_counts, rank)
        simd.store_scalar(tie_counts, rank, tie_count + 1)
        # A rank beyond the width goes to the next query's first entry, which that query overwrites.
        entry = query * width + min(rank + tie_count, width)
        simd.store_scalar(graph.distances, entry, simd.load_scalar(nearby.distances, candidate))
        simd.store_scalar(graph.indices, entry, simd.load_scalar(nearby.ids, candidate))


@kernel
def _search_queries(
    index: ClusterIndex, query_ids: Ints, k: int, graph: NeighborGraph, nearby: NearbyRows, buffers: Ints
) -> None:
    """`graph` has one row more than there are queries."""
    width = graph.indices.shape[1]
    exponent = (1 if index.metric_code == MANHATTAN else 2) / index.points.shape[1]
    # The guess should hold a few standard deviations more rows than k, and a retry twice its volume.
    guess_factor, retry_factor = (1 + 2.5 / k**0.5) ** exponent, 2.0**exponent
    nearby_leaf, nearby_bound, leaf_count, mean_distance = -1, 0.0, 0, 0.0
    for query in range(len(query_ids)):
        slot = index.slots[query_ids[query]]
        leaf = slot // LEAF_SLOTS
        if query == 0:  # any distance within the leaf is of the right order
            distances = compute_slot_distances(index, get_slot_offset(index, slot), leaf * LEAF_SLOTS)
            mean_distance = simd.reduce_min(simd.select_lanes(distances > 0.0, distances, np.inf))
        bound = max(mean_distance * guess_factor, _MIN_BOUND)
        while True:
            if index.points.shape[1] <= _MAX_SHARING_COLUMNS and (
                leaf != nearby_leaf or bound > nearby_bound
            ):
                nearby_leaf, nearby_bound = leaf, bound * retry_factor
                leaf_count = find_nearby_leaves(index, leaf, nearby_bound, nearby)
            candidate_count = scan_nearby_leaves(index, slot, bound, leaf_count, nearby)
            if candidate_count >= k:
                break
            bound *= retry_factor
        gather_candidates(index, candidate_count, nearby)
        for entry in range(query * width, (query + 1) * width):
            simd.store_scalar(graph.indices, entry, NO_NEIGHBOR)
            simd.store_scalar(graph.distances, entry, bound)
        if candidate_count <= _MAX_SORTED_FACTOR * width:
            _sort_candidates(candidate_count, nearby, buffers, graph, query)
        else:
            for candidate in range(candidate_count):
                insert_neighbor(graph, query, nearby.ids[candidate], nearby.distances[candidate])
        distance = graph.distances[query, k - 1]
        mean_distance = min(0.75 * mean_distance + 0.25 * distance, 4 * distance)


def search_rows(index: ClusterIndex, query_ids: Ints, k: int, width: int) -> NeighborGraph:
    """Return the ids of from `k` to `width` nearest rows to each of `query_ids`, itself included.

    The index has at least `k` rows. The padding's distance is a lower bound for the rows that are not listed.
    Distances are those of the index's `metric_code`, and ties are in any order.
    """
    shape = (len(query_ids) + 1, width)
    graph = NeighborGraph(np.empty(shape, np.int64), np.empty(shape))
    buffers = np.empty((2, _MAX_SORTED_FACTOR * width + LANES), np.int64)
    _search_queries(index, query_ids, k, graph, NearbyRows.create_empty(index), buffers)
    return NeighborGraph(graph.indices[:-1], graph.distances[:-1])
