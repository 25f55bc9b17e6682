"""Complete and average linkage of Euclidean rows in linear memory.

The distance between two clusters' centers is a lower bound on their mean distance (Jensen's inequality). With
both variances added to its square it is their root mean square distance, a lower bound on the maximum. So a
search finds candidates in the index of centers, and computes the distance from the rows only for those whose
bound is below the best distance so far.
"""

import math
from typing import NamedTuple

import numpy as np

from covey_service.engines.agglomerative import centers, merge_queue, pair_distances
from covey_service.engines.agglomerative.linkages import AVERAGE, COMPLETE
from covey_service.engines.agglomerative.members import (
    Members,
    compact_buffer,
    create_members,
    merge_segments,
)
from covey_service.engines.agglomerative.merge_queue import MergeQueue, Merges
from covey_service.engines.agglomerative.pair_distances import PairCache
from covey_service.neighbors import cluster_index, cluster_tree_search
from covey_service.neighbors.cluster_index import LEAF_SLOTS, ClusterIndex
from covey_service.neighbors.cluster_tree_search import FAN_OUT, TraversalStack
from covey_service.neighbors.neighbor_lists import END_OF_LIST, MAX_NEIGHBORS
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

_CENTER_TOLERANCE = 2.0**-44  # a margin for the rounding error of centers, relative to their coordinates
_BATCH_WORK = 32 * pair_distances.TASK_WORK
_CANDIDATE_WORK = 256
# The results of `_run_merges` other than a cache entry to fill.
_BATCH_DONE, _BUFFER_FULL = -1, -2


class Clusters(NamedTuple):
    members: Members
    sizes: Floats  # by id
    variances: Floats  # by id: the mean squared distance to the center for complete linkage, else 0


class Candidates(NamedTuple):
    """The state of a search, which can span several calls of `_run_merges`.

    Its best result so far is the first entry in the query's neighbor list.
    """

    ids: Ints
    center_distances: Floats  # squared
    counts: Ints  # (2,): the candidates evaluated and listed
    unlisted_distance: Floats  # (1,): a lower bound on the squared center distance of all other clusters


@inline_kernel
def _compute_center_limit(index: ClusterIndex, clusters: Clusters, query_id: int, distance: float) -> float:
    """Return the squared center distance from which no cluster is nearer to the query than `distance`."""
    offset, magnitude = cluster_index.get_slot_offset(index, index.slots[query_id]), distance
    for column in range(index.points.shape[1]):
        magnitude += abs(simd.load_scalar(index.points, offset + column * LEAF_SLOTS))
    distance += _CENTER_TOLERANCE * magnitude
    return distance * distance - clusters.variances[query_id]  # type: ignore[no-any-return]


@inline_kernel
def _list_nearest_centers(
    index: ClusterIndex, queue: MergeQueue, query_id: int, candidates: Candidates, stack: TraversalStack
) -> None:
    lists, count = queue.lists, 0
    cluster_tree_search.search_cluster(index, query_id, np.inf, MAX_NEIGHBORS, lists, stack)
    while lists.ids[query_id, count] != END_OF_LIST:
        candidates.ids[count] = lists.ids[query_id, count]
        candidates.center_distances[count] = lists.distances[query_id, count]
        count += 1
    candidates.counts[0], candidates.counts[1] = 0, count
    candidates.unlisted_distance[0] = lists.distances[query_id, count]
    _store_neighbor(queue, query_id, END_OF_LIST, np.inf)


@subkernel
def _list_remaining_centers(
    index: ClusterIndex, query_id: int, center_limit: float, candidates: Candidates, nodes: Ints
) -> None:
    """List the clusters whose squared center distance is from `unlisted_distance` to `center_limit`."""
    query_offset, first_leaf = (
        cluster_index.get_slot_offset(index, index.slots[query_id]),
        len(index.points) - 1,
    )
    count, stack_size = 0, len(index.points)
    while stack_size >= FAN_OUT:
        stack_size //= FAN_OUT
    for entry in range(stack_size):  # the level from which whole steps reach the leaves
        nodes[entry] = stack_size - 1 + entry
    while stack_size:
        stack_size -= 1
        node = nodes[stack_size]
        if node < first_leaf:
            first = FAN_OUT * node + FAN_OUT - 1
            distances = cluster_index.compute_box_distances(
                index, query_offset, index.lows, index.highs, first
            )
            mask = simd.to_bitmask(distances < center_limit)
            while mask:
                nodes[stack_size] = first + simd.count_trailing_zeros(mask)
                stack_size, mask = stack_size + 1, mask & (mask - 1)
            continue
        for start in range(0, LEAF_SLOTS, simd.get_lane_count(simd.zero_strip(index.points))):
            first = (node - first_leaf) * LEAF_SLOTS + start
            distances = cluster_index.compute_slot_distances(index, query_offset, first)
            mask = simd.to_bitmask(
                (distances < center_limit) & (distances >= candidates.unlisted_distance[0])
            )
            while mask:
                lane, mask = simd.count_trailing_zeros(mask), mask & (mask - 1)
                candidates.ids[count] = index.ids[first + lane]
                candidates.center_distances[count] = simd.extract_lane(distances, lane)
                count += index.ids[first + lane] != query_id
    candidates.counts[0], candidates.counts[1], candidates.unlisted_distance[0] = 0, count, np.inf


@inline_kernel
def _store_neighbor(queue: MergeQueue, query_id: int, neighbor_id: int, distance: float) -> None:
    queue.lists.ids[query_id, 0], queue.lists.ids[query_id, 1] = neighbor_id, END_OF_LIST
    queue.lists.distances[query_id, 0] = queue.lists.distances[query_id, 1] = distance


@inline_kernel
def _merge_clusters(
    linkage: int, index: ClusterIndex, clusters: Clusters, surviving_id: int, absorbed_id: int
) -> None:
    sizes, variances = clusters.sizes, clusters.variances
    fraction = sizes[absorbed_id] / (sizes[surviving_id] + sizes[absorbed_id])
    squared_distance = centers.merge_centers(index, sizes, surviving_id, absorbed_id, linkage)
    if linkage == COMPLETE:
        variances[surviving_id] = fraction * variances[absorbed_id] + (1 - fraction) * (
            variances[surviving_id] + fraction * squared_distance
        )


@inline_kernel
def _continue_search(
    linkage: int,
    queue: MergeQueue,
    index: ClusterIndex,
    clusters: Clusters,
    cache: PairCache,
    candidates: Candidates,
    stack: TraversalStack,
    panel: Floats,
) -> tuple[int, int]:
    """Evaluate the candidates of the queue's top. Return the work done, and a cache entry to fill or -1."""
    query_id, counts, members, total_work = queue.ids[0], candidates.counts, clusters.members, 0
    best_distance = queue.lists.distances[query_id, 0]
    center_limit = _compute_center_limit(index, clusters, query_id, best_distance)
    while counts[0] < counts[1] and total_work < _BATCH_WORK:
        other_id = candidates.ids[counts[0]]
        if candidates.center_distances[counts[0]] + clusters.variances[other_id] < center_limit:
            limit = best_distance * best_distance if linkage == COMPLETE else np.inf
            aggregate, work, entry = pair_distances.compute_aggregate(
                linkage,
                members,
                cache,
                members.segment_ids[query_id],
                members.segment_ids[other_id],
                limit,
                panel,
            )
            if entry >= 0:
                return total_work, entry
            total_work += work + _CANDIDATE_WORK
            distance = (
                math.sqrt(aggregate)
                if linkage == COMPLETE
                else aggregate / (clusters.sizes[query_id] * clusters.sizes[other_id])
            )
            if aggregate < limit and distance < best_distance:
                _store_neighbor(queue, query_id, other_id, distance)
                best_distance = distance
                center_limit = _compute_center_limit(index, clusters, query_id, distance)
        counts[0] += 1
        if counts[0] == counts[1] and candidates.unlisted_distance[0] < center_limit:
            _list_remaining_centers(index, query_id, center_limit, candidates, stack.nodes)
    return total_work, -1


@kernel
def _run_merges(
    linkage: int,
    queue: MergeQueue,
    index: ClusterIndex,
    clusters: Clusters,
    cache: PairCache,
    candidates: Candidates,
    merge_count: int,
    search_budget: int,
    stack: TraversalStack,
    panel: Floats,
) -> tuple[int, int]:
    """Return the new `merge_count`, and _BATCH_DONE, _BUFFER_FULL or a cache entry to fill."""
    total_work = 0
    while search_budget and total_work < _BATCH_WORK and merge_count < len(queue.merges.heights):
        if candidates.counts[0] == candidates.counts[1]:  # no search is in progress
            cluster_id, other_id, height = merge_queue.find_closest_pair(queue)
            if other_id != END_OF_LIST:
                if not merge_segments(clusters.members, cluster_id, other_id):
                    return merge_count, _BUFFER_FULL
                merge_queue.record_merge(queue, merge_count, cluster_id, other_id, height)
                _merge_clusters(linkage, index, clusters, cluster_id, other_id)
                merge_count += 1
            _list_nearest_centers(index, queue, cluster_id, candidates, stack)
            queue.search_steps[cluster_id] = merge_count
            search_budget -= 1
        work, entry = _continue_search(linkage, queue, index, clusters, cache, candidates, stack, panel)
        if entry >= 0:
            return merge_count, entry
        total_work += work
    return merge_count, _BATCH_DONE


def compute_merges(linkage: int, values: Matrix, sizes: Floats, execution: ExecutionContext) -> Merges:
    """Return the merges of the rows of `values`, where row i has `sizes[i]` duplicates."""
    row_count, column_count = values.shape
    search = centers.CenterSearch(linkage, values, sizes, execution)
    np.sqrt(search.lists.distances, out=search.lists.distances)
    queue, merge_count = merge_queue.create_queue(search.lists), 0
    clusters = Clusters(create_members(values, sizes), search.sizes, np.zeros(row_count))
    candidates = Candidates(
        np.empty(row_count, np.int64), np.empty(row_count), np.zeros(2, np.int64), np.empty(1)
    )
    cache, panel = pair_distances.create_cache(row_count), pair_distances.create_panel(column_count)
    stack = TraversalStack.create_empty()
    while merge_count < row_count - 1:
        search_budget = search.prepare_batch(queue, merge_count)
        merge_count, status = _run_merges(
            linkage,
            queue,
            search.index,
            clusters,
            cache,
            candidates,
            merge_count,
            search_budget,
            stack,
            panel,
        )
        if status == _BUFFER_FULL:
            compact_buffer(clusters.members)
        elif status != _BATCH_DONE:
            pair_distances.fill_entry(linkage, clusters.members, cache, status, execution)
    return queue.merges


def warm_up(execution: ExecutionContext) -> None:
    """Compile every kernel: two groups this large fill the buffer, and their distance takes several tasks."""
    values = np.r_[0.0:1200, 10_000.0:11_200][:, None].copy()
    for linkage in (COMPLETE, AVERAGE):
        compute_merges(linkage, values, np.ones(len(values)), execution)
