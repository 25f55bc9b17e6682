"""Complete, average and group-average linkage, on rows of the distance matrix.

A cluster's row holds, for every other cluster, the sum of the distances between their members (for complete
linkage, the maximum). Updating a column at each merge would miss the CPU cache at every entry. Instead a row
is updated lazily: when it is next read, it replays the merges since its last update. A singleton's row is
computed only shortly before it is needed, so at most about half of the rows are cached.
"""

from typing import NamedTuple

import numpy as np

from covey_service.engines.agglomerative import merge_queue
from covey_service.engines.agglomerative.linkages import AVERAGE, COMPLETE, GROUP_AVERAGE
from covey_service.engines.agglomerative.merge_queue import ABSORBED, MergeQueue, Merges
from covey_service.neighbors import neighbor_lists
from covey_service.neighbors.cluster_tile_search import UNION_MEAN_WEIGHTING, UNWEIGHTED, ClusterTileSearch
from covey_service.neighbors.neighbor_lists import END_OF_LIST, LIST_LENGTH, NeighborLists
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, allocate_aligned_zeros
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

_BATCH_SIZE = 256
_TASK_VALUES = 1 << 24
_PREFETCH_DISTANCE = 512  # in values; the hardware prefetcher does not cross a page boundary
_NOT_CACHED = -1


class DistanceRowCache(NamedTuple):
    sums: Floats  # (slot_count, padded_row_count)
    slots: Ints  # by id, or _NOT_CACHED
    replayed_counts: Ints  # by id: the number of merges applied to its row
    initial_sizes: Floats  # by id
    sizes: Floats
    internal_sums: Floats  # by id: the sum over its own pairs for group average, else 0; inf once absorbed


def compute_cache_capacity(row_count: int) -> int:
    """Return the number of matrix rows that the cache holds."""
    return min(row_count, row_count // 2 + 2 * _BATCH_SIZE)


@subkernel
def _replay_merges(linkage: int, row: Floats, pairs: Ints, start: int, stop: int) -> None:
    for offset in range(2 * start, 2 * stop, 2):
        surviving_id = simd.load_scalar(pairs, offset)
        a, b = simd.load_scalar(row, surviving_id), simd.load_scalar(row, simd.load_scalar(pairs, offset + 1))
        row[np.uint64(surviving_id)] = (a if a > b else b) if linkage == COMPLETE else a + b


@kernel
def _store_rows(
    linkage: int, cache: DistanceRowCache, ids: Ints, block: Floats, start: int, stop: int
) -> None:
    """Cache `block`, the distances from the singletons `ids` to rows `start:stop`."""
    for index in range(len(ids)):
        base, size = cache.slots[ids[index]] * cache.sums.shape[1], cache.initial_sizes[ids[index]]
        for column in range(start, stop, LIST_LENGTH):
            distances = simd.load_vector(block, index * block.shape[1] + column - start)
            if linkage != COMPLETE:
                distances *= simd.load_vector(cache.initial_sizes, column) * size
            simd.prefetch_element(cache.sums, base + column + _PREFETCH_DISTANCE // 4)
            simd.store_vector(cache.sums, base + column, distances)


@inline_kernel
def _merge_rows(
    linkage: int, cache: DistanceRowCache, pairs: Ints, surviving_id: int, absorbed_id: int, height: float
) -> None:
    """Update the staler row to match the fresher and combine them, so later merges are replayed only once."""
    fresh_id, stale_id = (
        (surviving_id, absorbed_id)
        if cache.replayed_counts[surviving_id] >= cache.replayed_counts[absorbed_id]
        else (absorbed_id, surviving_id)
    )
    target, source = cache.sums[cache.slots[fresh_id]], cache.sums[cache.slots[stale_id]]
    _replay_merges(linkage, source, pairs, cache.replayed_counts[stale_id], cache.replayed_counts[fresh_id])
    for offset in range(0, len(target), LIST_LENGTH):
        simd.prefetch_element(target, offset + _PREFETCH_DISTANCE)
        simd.prefetch_element(source, offset + _PREFETCH_DISTANCE)
        a, b = simd.load_vector(target, offset), simd.load_vector(source, offset)
        simd.store_vector(target, offset, simd.maximum(a, b) if linkage == COMPLETE else a + b)
    cache.slots[surviving_id] = cache.slots[fresh_id]
    cache.replayed_counts[surviving_id] = cache.replayed_counts[fresh_id]
    size = cache.sizes[surviving_id] = cache.sizes[surviving_id] + cache.sizes[absorbed_id]
    cache.slots[absorbed_id], cache.internal_sums[absorbed_id] = _NOT_CACHED, np.inf
    if linkage == GROUP_AVERAGE:
        cache.internal_sums[surviving_id] = height * (size * (size - 1) / 2)


@inline_kernel
def _search_row(
    linkage: int, cache: DistanceRowCache, queue: MergeQueue, cluster_id: int, merge_count: int
) -> None:
    """Bring the cluster's row up to date, and refill its neighbor list from it."""
    row = cache.sums[cache.slots[cluster_id]]
    size = cache.sizes[cluster_id]
    internal_sum = cache.internal_sums[cluster_id]
    _replay_merges(linkage, row, queue.merges.pairs, cache.replayed_counts[cluster_id], merge_count)
    cache.replayed_counts[cluster_id] = queue.search_steps[cluster_id] = merge_count
    row[cluster_id] = np.inf
    partial_list = neighbor_lists.create_partial_list(queue.lists, np.inf)
    for offset in range(0, len(row), LIST_LENGTH):
        sums = simd.load_vector(row, offset) + simd.load_vector(cache.internal_sums, offset) + internal_sum
        divisors = simd.broadcast_like(sums, 1.0)
        if linkage == AVERAGE:
            divisors = simd.load_vector(cache.sizes, offset) * size
        elif linkage == GROUP_AVERAGE:
            union_sizes = simd.load_vector(cache.sizes, offset) + size
            divisors = union_sizes * (union_sizes - 1.0) * 0.5
        partial_list = neighbor_lists.insert_candidates(
            partial_list, neighbor_lists.MAX_NEIGHBORS, sums, divisors, offset
        )
    neighbor_lists.store_list(queue.lists, cluster_id, partial_list, neighbor_lists.MAX_NEIGHBORS)


@kernel
def _run_merges(
    linkage: int, queue: MergeQueue, cache: DistanceRowCache, merge_count: int, search_budget: int
) -> tuple[int, int]:
    """Return the new `merge_count` and the searches done: fewer than `search_budget` after a cache miss."""
    search_count = 0
    while search_count < search_budget and merge_count < len(queue.merges.heights):
        cluster_id, other_id, height = merge_queue.find_closest_pair(queue)
        if cache.slots[cluster_id] == _NOT_CACHED or (
            other_id != END_OF_LIST and cache.slots[other_id] == _NOT_CACHED
        ):
            break
        if other_id != END_OF_LIST:
            merge_queue.record_merge(queue, merge_count, cluster_id, other_id, height)
            _merge_rows(linkage, cache, queue.merges.pairs, cluster_id, other_id, height)
            merge_count += 1
        _search_row(linkage, cache, queue, cluster_id, merge_count)
        search_count += 1
    return merge_count, search_count


def _predict_access_order(queue: MergeQueue) -> Ints:
    """Return the singletons in the order in which the queue may first access them."""
    active_ids = np.flatnonzero(queue.modified_steps != ABSORBED)
    distances, neighbor_ids = queue.lists.distances[active_ids], queue.lists.ids[active_ids]
    is_valid = (neighbor_ids == END_OF_LIST) | (
        queue.modified_steps[neighbor_ids] <= queue.search_steps[active_ids, None]
    )
    entries = np.flatnonzero(is_valid)[distances[is_valid].argsort(kind="stable")]
    first_accesses = np.full(
        len(queue.modified_steps) + 1, entries.size
    )  # the extra entry is for END_OF_LIST
    for accessed_ids in (active_ids[entries // LIST_LENGTH], neighbor_ids.take(entries)):
        np.minimum.at(first_accesses, accessed_ids, np.arange(entries.size))
    singleton_ids = np.flatnonzero(queue.modified_steps == 0)
    return singleton_ids[first_accesses[singleton_ids].argsort(kind="stable")]


def _select_batch(queue: MergeQueue, cache: DistanceRowCache, access_order: Ints, batch_size: int) -> Ints:
    """Return the uncached singletons that the top of the queue may need, then the next in `access_order`."""
    is_uncached = (cache.slots == _NOT_CACHED) & (queue.modified_steps == 0)
    neighbor_ids = queue.lists.ids[queue.ids[0]]
    ids = np.concatenate([queue.ids[:1], neighbor_ids[neighbor_ids != END_OF_LIST]])
    ids = ids[is_uncached[ids]]
    is_uncached[ids] = False
    return np.concatenate([ids, access_order[is_uncached[access_order]][: batch_size - len(ids)]])


def _compute_rows(
    linkage: int,
    search: ClusterTileSearch,
    cache: DistanceRowCache,
    batch_ids: Ints,
    execution: ExecutionContext,
) -> None:
    is_free = np.ones(len(cache.sums) + 1, bool)  # the extra entry is for _NOT_CACHED
    is_free[cache.slots] = False
    cache.slots[batch_ids], cache.replayed_counts[batch_ids] = np.flatnonzero(is_free)[: len(batch_ids)], 0

    def compute_block(start: int, stop: int) -> None:
        ids = batch_ids[start:stop]
        for distances, first, last in search.tiles.iter_distance_blocks(search.values[ids], len(cache.slots)):
            _store_rows(linkage, cache, ids, distances, first, last)

    execution.map_blocks(compute_block, len(batch_ids), search.tiles.task_size)


def compute_merges(
    linkage: int, metric_code: int, values: Matrix, sizes: Floats, execution: ExecutionContext
) -> Merges:
    """Return the merges of the rows of `values`, where row i has `sizes[i]` duplicates."""
    row_count = len(values)
    weighting = UNION_MEAN_WEIGHTING if linkage == GROUP_AVERAGE else UNWEIGHTED
    search = ClusterTileSearch(metric_code, values, sizes, weighting)
    lists = NeighborLists.create_empty(row_count)
    search.initialize_lists(lists, execution)
    queue, merge_count = merge_queue.create_queue(lists), 0
    access_order = _predict_access_order(queue) if row_count > _BATCH_SIZE else np.arange(row_count)
    search_count, search_budget = _BATCH_SIZE, max(_BATCH_SIZE + 1, _TASK_VALUES // row_count)
    cache = DistanceRowCache(
        allocate_aligned_zeros(
            (compute_cache_capacity(row_count), search.tiles.padded_row_count), np.float64
        ),
        np.full(row_count, _NOT_CACHED),
        np.zeros(row_count, np.int64),
        search.padded_sizes,
        search.padded_sizes.copy(),
        search.tiles.pad_values(np.zeros(row_count), np.inf),
    )
    while merge_count < row_count - 1:
        execution.report_progress("merging", merge_count, row_count - 1 - merge_count)
        if search_count < search_budget:
            if len(cache.sums) < min(
                row_count, int(np.count_nonzero(cache.slots != _NOT_CACHED)) + _BATCH_SIZE
            ):
                cache.slots[queue.modified_steps == 0] = (
                    _NOT_CACHED  # evict singletons, whose rows can be recomputed
                )
                access_order = _predict_access_order(queue)
            # The batch size follows the use of the previous batch, so a misprediction wastes little.
            _compute_rows(
                linkage,
                search,
                cache,
                _select_batch(queue, cache, access_order, min(_BATCH_SIZE, 16 + 4 * search_count)),
                execution,
            )
        merge_count, search_count = _run_merges(linkage, queue, cache, merge_count, search_budget)
    return queue.merges
