"""The complete or average linkage distance of two clusters, from their rows.

The aggregate of a set of row pairs is their maximum squared distance for complete linkage, and the weighted
sum of their distances for average linkage. A direct-mapped cache keeps the aggregate of two segments with the
lengths that they had, so that only the pairs with a row appended since then are computed.
"""

import math
from typing import NamedTuple

import numpy as np

from covey_service.engines.agglomerative.linkages import COMPLETE
from covey_service.engines.agglomerative.members import Members, get_segment_rows
from covey_service.neighbors import diameter, distance_kernels
from covey_service.neighbors.distance_kernels import TILE_ROWS
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, allocate_aligned_zeros
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

# Work is counted in row pairs times (column_count + _PAIR_OVERHEAD).
_PAIR_OVERHEAD = 8
TASK_WORK = 1 << 23  # about half a millisecond
_MIN_CACHED_WORK = 1 << 10
_MAX_DIAMETER_COLUMNS = 8  # with more, the bounds of `diameter` exclude too few pairs
_STRIP_LANES = simd.STRIP_BYTES // 8
_TASK_ROW_MULTIPLE = 32  # a multiple of _STRIP_LANES on every CPU


class PairCache(NamedTuple):
    segment_ids: Ints  # (entry_count, 2), ascending
    lengths: Ints  # (entry_count, 2): the aggregate covers all pairs among this many first rows of each
    aggregates: Floats  # for complete linkage, it may also cover some later pairs


def create_cache(row_count: int) -> PairCache:
    entry_count = 2 << row_count.bit_length()
    return PairCache(
        np.zeros((entry_count, 2), np.int32), np.zeros((entry_count, 2), np.int32), np.zeros(entry_count)
    )


def create_panel(column_count: int) -> Floats:
    """Return the scratch buffer for one strip of rows, column by column, followed by their weights."""
    return allocate_aligned_zeros((column_count + 1, _STRIP_LANES), np.float64)


@inline_kernel
def _compute_squared_distance(rows: Matrix, row: int, other_row: int) -> float:
    width, lane_count, total = rows.shape[1], simd.get_vector_lanes(rows), 0.0
    offset, other_offset, vector_width = row * width, other_row * width, width & -lane_count
    if vector_width:
        sums = simd.zero_vector(rows)
        for column in range(0, vector_width, lane_count):
            differences = simd.load_vector(rows, offset + column) - simd.load_vector(
                rows, other_offset + column
            )
            sums = simd.fma(differences, differences, sums)
        total = simd.reduce_sum(sums)
    for column in range(vector_width, width):
        difference = simd.load_scalar(rows, offset + column) - simd.load_scalar(rows, other_offset + column)
        total += difference * difference
    return total


@inline_kernel
def _aggregate_row_by_row(
    linkage: int, members: Members, start: int, stop: int, other_start: int, other_stop: int
) -> float:
    aggregate = 0.0
    for other_row in range(other_start, other_stop):
        for row in range(start, stop):
            squared_distance = _compute_squared_distance(members.rows, row, other_row)
            if linkage == COMPLETE:
                aggregate = max(aggregate, squared_distance)
            else:
                weight = simd.load_scalar(members.weights, row) * simd.load_scalar(members.weights, other_row)
                aggregate += weight * math.sqrt(squared_distance)
    return aggregate


@inline_kernel
def _pack_panel(members: Members, start: int, stop: int, panel: Floats) -> None:
    """Lanes past `stop` repeat the last row, with weight 0."""
    width = members.rows.shape[1]
    for lane in range(_STRIP_LANES):
        row = min(start + lane, stop - 1)
        for column in range(width):
            value = simd.load_scalar(members.rows, row * width + column)
            simd.store_scalar(panel, column * _STRIP_LANES + lane, value)
        weight = simd.load_scalar(members.weights, row) if start + lane < stop else 0.0
        simd.store_scalar(panel, width * _STRIP_LANES + lane, weight)


@inline_kernel
def _aggregate_panel(linkage: int, members: Members, start: int, stop: int, panel: Floats) -> float:
    """Aggregate rows `start:stop`, whose count is a multiple of TILE_ROWS, against `panel`."""
    aggregates = simd.zero_strip(panel)
    for row in range(start, stop, TILE_ROWS):
        tile = distance_kernels.accumulate_tile(
            distance_kernels.SQUARED, members.rows, row, row + TILE_ROWS - 1, panel, 0
        )
        if linkage == COMPLETE:
            maxima = simd.maximum(simd.maximum(tile[0], tile[1]), simd.maximum(tile[2], tile[3]))
            aggregates = simd.maximum(aggregates, maxima)
        else:
            for offset in range(TILE_ROWS):
                weight = simd.load_scalar(members.weights, row + offset)
                aggregates = simd.fma(simd.sqrt(tile[offset]), weight, aggregates)
    if linkage == COMPLETE:
        return simd.reduce_max(aggregates)  # type: ignore[no-any-return]
    return simd.reduce_sum(aggregates * simd.load_strip(panel, panel.size - _STRIP_LANES))  # type: ignore[no-any-return]


@inline_kernel
def _combine_aggregates(linkage: int, first: float, second: float) -> float:
    return max(first, second) if linkage == COMPLETE else first + second


@subkernel
def _aggregate_block(
    linkage: int,
    members: Members,
    block: tuple[int, int, int, int],
    task: int,
    task_count: int,
    limit: float,
    panel: Floats,
) -> float:
    """Aggregate one task's share of the pairs between two ranges of rows. Stop once `limit` is reached."""
    start, stop, other_start, other_stop = block
    if other_stop - other_start > stop - start:  # tasks and panels divide the longer range
        other_start, other_stop, start, stop = block
    if task_count > 1:
        share = ((stop - start) // (task_count * _TASK_ROW_MULTIPLE) + 1) * _TASK_ROW_MULTIPLE
        start, stop = start + task * share, min(start + (task + 1) * share, stop)
    tiled_stop = other_stop - (other_stop - other_start) % TILE_ROWS
    aggregate = _aggregate_row_by_row(linkage, members, start, stop, tiled_stop, other_stop)
    while start < stop and other_start < tiled_stop and aggregate < limit:
        _pack_panel(members, start, stop, panel)
        panel_aggregate = _aggregate_panel(linkage, members, other_start, tiled_stop, panel)
        aggregate, start = _combine_aggregates(linkage, aggregate, panel_aggregate), start + _STRIP_LANES
    return aggregate


@kernel
def _aggregate_missing_pairs(
    linkage: int,
    members: Members,
    cache: PairCache,
    entry: int,
    task: int,
    task_count: int,
    limit: float,
    panel: Floats,
) -> float:
    """Aggregate one task's share of the pairs that `entry` does not cover."""
    a, b = cache.segment_ids[entry, 0], cache.segment_ids[entry, 1]
    start_a, start_b = members.starts[a], members.starts[b]
    split_a, split_b = start_a + cache.lengths[entry, 0], start_b + cache.lengths[entry, 1]
    stop_a, stop_b = start_a + members.lengths[a], start_b + members.lengths[b]
    aggregate = 0.0
    for block in ((split_a, stop_a, start_b, stop_b), (start_a, split_a, split_b, stop_b)):
        block_aggregate = _aggregate_block(linkage, members, block, task, task_count, limit, panel)
        aggregate = _combine_aggregates(linkage, aggregate, block_aggregate)
    return aggregate


@kernel
def _count_missing_work(members: Members, cache: PairCache, entry: int) -> int:
    pair_count = members.lengths[cache.segment_ids[entry, 0]] * members.lengths[cache.segment_ids[entry, 1]]
    pair_count -= np.int64(cache.lengths[entry, 0]) * cache.lengths[entry, 1]
    return pair_count * (members.rows.shape[1] + _PAIR_OVERHEAD)  # type: ignore[no-any-return]


@kernel
def _extend_entry(
    linkage: int, members: Members, cache: PairCache, entry: int, aggregate: float, limit: float
) -> None:
    """Add the missing pairs' `aggregate`. One that reached `limit` may have left out some of them."""
    cache.aggregates[entry] = _combine_aggregates(linkage, cache.aggregates[entry], aggregate)
    if aggregate < limit:
        for side in range(2):
            cache.lengths[entry, side] = members.lengths[cache.segment_ids[entry, side]]


@inline_kernel
def _acquire_entry(cache: PairCache, segment_id: int, other_segment_id: int) -> int:
    """Return the entry of two segments, which is emptied if it held two others."""
    a, b = min(segment_id, other_segment_id), max(segment_id, other_segment_id)
    entry = (a * 0x9E37_79B1 + b) & (len(cache.aggregates) - 1)
    if cache.segment_ids[entry, 0] != a or cache.segment_ids[entry, 1] != b:
        cache.segment_ids[entry, 0], cache.segment_ids[entry, 1] = a, b
        cache.lengths[entry, 0] = cache.lengths[entry, 1] = 0
        cache.aggregates[entry] = 0.0
    return entry


@inline_kernel
def compute_aggregate(
    linkage: int, members: Members, cache: PairCache, a: int, b: int, limit: float, panel: Floats
) -> tuple[float, int, int]:
    """Return the aggregate of segments `a` and `b`, the work done, and -1.

    For complete linkage, a result of `limit` or more is only a lower bound; otherwise `limit` must be inf. If
    the work exceeds one task, the last result is instead the entry to pass to `fill_entry` before a retry.
    """
    work = members.lengths[a] * members.lengths[b] * (members.rows.shape[1] + _PAIR_OVERHEAD)
    if work < _MIN_CACHED_WORK:
        start_a, start_b = members.starts[a], members.starts[b]
        block = (start_a, start_a + members.lengths[a], start_b, start_b + members.lengths[b])
        return _aggregate_block(linkage, members, block, 0, 1, limit, panel), work, -1
    entry, work = _acquire_entry(cache, a, b), 0
    if cache.aggregates[entry] < limit:
        work = _count_missing_work(members, cache, entry)
        if work > TASK_WORK:
            return 0.0, 0, entry
        aggregate = _aggregate_missing_pairs(linkage, members, cache, entry, 0, 1, limit, panel)
        _extend_entry(linkage, members, cache, entry, aggregate, limit)
    return cache.aggregates[entry], work, -1


def fill_entry(
    linkage: int, members: Members, cache: PairCache, entry: int, execution: ExecutionContext
) -> None:
    """Make `entry` cover all pairs of its segments, on all threads."""
    work, column_count = _count_missing_work(members, cache, entry), members.rows.shape[1]
    segments = [get_segment_rows(members, segment_id) for segment_id in cache.segment_ids[entry]]
    union_work = sum(map(len, segments)) ** 2 // 2 * (column_count + _PAIR_OVERHEAD)
    if linkage == COMPLETE and column_count <= _MAX_DIAMETER_COLUMNS and union_work <= 8 * work:
        # Neither cluster's diameter exceeds their distance, so that distance is the diameter of their union.
        points = np.ascontiguousarray(np.concatenate(segments).T)
        aggregate = diameter.compute_diameter(points, points.min(axis=1), points.max(axis=1), execution) ** 2
    else:
        task_count = min(work // TASK_WORK, max(map(len, segments)) // _TASK_ROW_MULTIPLE) + 1

        def run_task(task: int) -> float:
            panel = create_panel(column_count)
            return _aggregate_missing_pairs(linkage, members, cache, entry, task, task_count, np.inf, panel)

        aggregates = execution.map_tasks(run_task, range(task_count))
        aggregate = max(aggregates) if linkage == COMPLETE else math.fsum(aggregates)
    _extend_entry(linkage, members, cache, entry, aggregate, np.inf)
