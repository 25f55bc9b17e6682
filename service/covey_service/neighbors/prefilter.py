"""A float32 test that excludes most pairs of rows in many columns, at a sixth of the cost of their distance.

With rows centered and in units of the radius, a pair is within it only if |x|²/2 + |y|²/2 - x·y <= 1/2.
Rounding the rows and summing d terms in float32 errs by less than (d + 4) 2^-22 (1 + |x|² + |y|²) / 2, and
that bound is subtracted from the left side. So the prefilter never rejects a neighbor, and the pairs that it
passes are rechecked exactly.
"""

import numpy as np

from covey_service.neighbors.kdtree import KdTree
from covey_service.neighbors.radius import LEAF_ROWS
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, allocate_aligned_zeros
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

# (leaf_count, column_count + 1, LEAF_ROWS); the last column holds each row's term of the inequality.
Prefilter = Floats
NO_PREFILTER: Prefilter = np.empty((0, 0, 0), np.float32)
_MIN_COLUMNS = 8
_MIN_ROWS = 512
_MAX_COORDINATE = 1e12  # clipping keeps squares finite, and only brings rows closer


@kernel
def _fill_leaves(
    tree: KdTree,
    center: Floats,
    eps: float,
    relative_error: float,
    prefilter: Prefilter,
    start: int,
    stop: int,
) -> None:
    column_count = len(center)
    for leaf in range(start, stop):
        first, last = tree.starts[len(prefilter) - 1 + leaf], tree.stops[len(prefilter) - 1 + leaf]
        for offset in range(last - first):
            squared_norm = 0.0
            for column in range(column_count):
                value = max(
                    -_MAX_COORDINATE,
                    min((tree.points[column, first + offset] - center[column]) / eps, _MAX_COORDINATE),
                )
                prefilter[leaf, column, offset] = value
                squared_norm += value * value
            prefilter[leaf, column_count, offset] = (
                squared_norm * (1 - relative_error) - (1 + relative_error) / 2
            ) / 2


def build_prefilter(tree: KdTree, eps: float, execution: ExecutionContext) -> Prefilter:
    """Return the prefilter for `eps`, or NO_PREFILTER for few rows or columns, or an error near `eps`."""
    column_count, row_count = len(tree.points), len(tree.rows)
    relative_error = (column_count + 4) * 2.0**-22
    if column_count < _MIN_COLUMNS or row_count < _MIN_ROWS or relative_error > 0.01:
        return NO_PREFILTER
    sample = tree.points[:, : row_count : row_count // 32]
    center = np.median(sample, axis=1)
    if np.median(np.abs(sample - center[:, None]).max(axis=0)) * relative_error**0.5 > eps / 4:
        return NO_PREFILTER
    prefilter = allocate_aligned_zeros((len(tree.starts) // 2 + 1, column_count + 1, LEAF_ROWS), np.float32)
    execution.map_blocks(
        lambda *leaf_range: _fill_leaves(tree, center, eps, relative_error, prefilter, *leaf_range),
        len(prefilter),
        1 + 4096 // column_count,
    )
    return prefilter


@inline_kernel
def _pop_row(row_mask: int, previous: int) -> tuple[int, int]:
    return simd.count_trailing_zeros(row_mask) if row_mask else previous, row_mask & (row_mask - 1)


@inline_kernel
def _test_inequality(sums: simd.Vector, term: float, terms: simd.Vector) -> int:
    return simd.to_bitmask(terms + term <= sums)  # type: ignore[no-any-return]


@subkernel
def filter_leaf_pair(
    prefilter: Prefilter, leaf: int, row_mask: int, target_leaf: int, target_mask: int
) -> tuple[int, int]:
    """Return the subsets of `row_mask` and `target_mask` that may have a neighbor in the other mask."""
    column_count = prefilter.shape[1] - 1
    leaf_offset = (leaf + 1 - len(prefilter)) * (column_count + 1) * LEAF_ROWS
    target_offset = (target_leaf + 1 - len(prefilter)) * (column_count + 1) * LEAF_ROWS
    term_offset, passed_rows, passed_targets = column_count * LEAF_ROWS, 0, 0
    while row_mask:  # four rows at a time against a strip of the other leaf
        i, row_mask = _pop_row(row_mask, 0)
        j, row_mask = _pop_row(row_mask, i)
        k, row_mask = _pop_row(row_mask, j)
        m, row_mask = _pop_row(row_mask, k)
        for offset in range(0, LEAF_ROWS, simd.STRIP_BYTES // 4):
            a = b = c = d = simd.zero_strip(prefilter)
            for column_offset in range(0, term_offset, LEAF_ROWS):
                strip = simd.load_strip(prefilter, target_offset + column_offset + offset)
                a = simd.fma(strip, simd.load_scalar(prefilter, leaf_offset + column_offset + i), a)
                b = simd.fma(strip, simd.load_scalar(prefilter, leaf_offset + column_offset + j), b)
                c = simd.fma(strip, simd.load_scalar(prefilter, leaf_offset + column_offset + k), c)
                d = simd.fma(strip, simd.load_scalar(prefilter, leaf_offset + column_offset + m), d)
            terms = simd.load_strip(prefilter, target_offset + term_offset + offset)
            mask_i = (
                _test_inequality(a, simd.load_scalar(prefilter, leaf_offset + term_offset + i), terms)
                << offset
                & target_mask
            )
            mask_j = (
                _test_inequality(b, simd.load_scalar(prefilter, leaf_offset + term_offset + j), terms)
                << offset
                & target_mask
            )
            mask_k = (
                _test_inequality(c, simd.load_scalar(prefilter, leaf_offset + term_offset + k), terms)
                << offset
                & target_mask
            )
            mask_m = (
                _test_inequality(d, simd.load_scalar(prefilter, leaf_offset + term_offset + m), terms)
                << offset
                & target_mask
            )
            passed_rows |= (mask_i != 0) << i | (mask_j != 0) << j | (mask_k != 0) << k | (mask_m != 0) << m
            passed_targets |= mask_i | mask_j | mask_k | mask_m
    return passed_rows, passed_targets
