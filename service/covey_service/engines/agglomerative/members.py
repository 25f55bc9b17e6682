"""Each cluster's rows, stored contiguously so that the distances between two clusters vectorize.

A merge appends the shorter segment to the longer one, which keeps its id. So a segment's rows never change
their order, and a result about its first rows stays valid as it grows.
"""

from typing import NamedTuple

import numpy as np

from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

# After compaction, every segment can move to twice its length before the buffer is full again.
_BUFFER_FACTOR = 3


class Members(NamedTuple):
    rows: Matrix  # (buffer_length, column_count)
    weights: Floats  # (buffer_length,)
    used_length: Ints  # (1,): the buffer is free from this index on
    segment_ids: Ints  # by cluster id
    starts: Ints  # by segment id
    lengths: Ints  # 0 once appended to another segment
    capacities: Ints


def create_members(values: Matrix, sizes: Floats) -> Members:
    """Return one segment for each row of `values`, where row i has `sizes[i]` duplicates."""
    row_count, column_count = values.shape
    rows, weights = np.empty((_BUFFER_FACTOR * row_count, column_count)), np.empty(_BUFFER_FACTOR * row_count)
    rows[:row_count], weights[:row_count] = values, sizes
    ids, lengths = np.arange(row_count), np.ones(row_count, np.int64)
    return Members(rows, weights, np.array([row_count]), ids, ids.copy(), lengths, lengths.copy())


def get_segment_rows(members: Members, segment_id: int) -> Matrix:
    start = members.starts[segment_id]
    return members.rows[start : start + members.lengths[segment_id]]


@subkernel
def _copy_segment(members: Members, segment_id: int, target: int) -> None:
    """Copy to index `target` of the buffer, which may overlap the source if it is lower."""
    source, length, width = members.starts[segment_id], members.lengths[segment_id], members.rows.shape[1]
    for offset in range(length * width):
        value = simd.load_scalar(members.rows, source * width + offset)
        simd.store_scalar(members.rows, target * width + offset, value)
    for offset in range(length):
        members.weights[target + offset] = members.weights[source + offset]


@subkernel
def _move_to_free_space(members: Members, segment_id: int, capacity: int) -> None:
    _copy_segment(members, segment_id, members.used_length[0])
    members.starts[segment_id], members.capacities[segment_id] = members.used_length[0], capacity
    members.used_length[0] += capacity


@kernel
def _compact_segments(members: Members, segment_ids: Ints) -> None:
    members.used_length[0] = 0
    for segment_id in segment_ids:
        _move_to_free_space(members, segment_id, members.lengths[segment_id])


def compact_buffer(members: Members) -> None:
    """Move all segments to the start of the buffer, without spare capacity."""
    segment_ids = np.flatnonzero(members.lengths)
    _compact_segments(members, segment_ids[members.starts[segment_ids].argsort()])


@inline_kernel
def merge_segments(members: Members, surviving_id: int, absorbed_id: int) -> bool:
    """Join the segments of two clusters. Return False, with no change, if `compact_buffer` must run first."""
    target_id, source_id = members.segment_ids[surviving_id], members.segment_ids[absorbed_id]
    if members.lengths[source_id] > members.lengths[target_id]:
        target_id, source_id = source_id, target_id
    length = members.lengths[target_id] + members.lengths[source_id]
    if length > members.capacities[target_id]:
        if members.used_length[0] + 2 * length > len(members.rows):
            return False
        _move_to_free_space(members, target_id, 2 * length)
    _copy_segment(members, source_id, members.starts[target_id] + members.lengths[target_id])
    members.segment_ids[surviving_id] = target_id
    members.lengths[target_id], members.lengths[source_id] = length, 0
    return True
