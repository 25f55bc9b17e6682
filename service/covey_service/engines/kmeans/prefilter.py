"""Exact nearest-center search with a float32 prefilter.

Rows and centers are centered and scaled, so that |x|^2 - 2 x.c + |c|^2 in float32 is within
`_get_relative_error(column_count) * (|x|^2 + |c|^2)` of the squared distance. If the error intervals of a
row's two best centers overlap, the row is searched again with `compute_squared_distance`.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from covey_service.engines.kmeans.row_view import (
    DISTANCE_RELATIVE_ERROR,
    RowView,
    compute_squared_distance,
    get_matrix_row,
    get_padded_width,
    load_block,
    load_value,
    prefetch_row,
)
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, allocate_aligned_zeros
from covey_service.runtime.jit import inline_kernel, kernel, subkernel
from covey_service.runtime.simd.transpose import BLOCK_LANES, transpose_blocks

BATCH_SIZE = simd.STRIP_BYTES // 4  # rows per batch: one in each float32 lane of a strip
MAX_CENTERS = 1 << 24  # labels are held in float32 lanes, which represent integers exactly up to this
TILE_CENTERS = 6  # centers per register tile; with fewer, loading a wide batch from cache is the bottleneck
_SCALING_SAMPLE_SIZE = 32
# The error bound holds for squared norms up to this. A center whose squared norm is over 100 times larger
# gets the constant score _DISTANT_SCORE, which is a lower bound and cannot overflow.
_MAX_SQUARED_NORM = 1e28
_DISTANT_SCORE = 10 * _MAX_SQUARED_NORM
_UNDERFLOW_ERROR = 1e-30
_MIN_SCORE = 1e-36  # a subnormal score loses its slot bits on a thread that flushes it to zero
_MAX_RELATIVE_ERROR = 0.1
_BOUND_ROUNDING_ERROR = 2.0**-21  # relative; covers a bound, its square root and the difference of two roots

# The last rows of a panel hold these results for each lane, with distances in the prefilter's scaled units.
_RESULT_COUNT = 4
BEST_LABEL = -4  # the center with the lowest score
MARGIN = -3  # a lower bound on how much farther every other center is; BEST_LABEL is valid only if positive
UPPER_BOUND = -2  # on the distance to the best center, if MARGIN is positive
LOWER_BOUND = -1  # on the distance to every center

_SLOT_MASK = 7  # these bits of a score are replaced by its center's index within the tile
_ScorePair: TypeAlias = tuple[
    simd.Vector, simd.Vector
]  # for each lane, the lowest score and the second lowest
_Ranking: TypeAlias = tuple[simd.Vector, _ScorePair]  # with the first label of the lowest score's tile


class Float32Prefilter(NamedTuple):
    origin: Floats  # (1, padded_width): subtracted from rows and centers
    scale: float  # multiplies them afterwards
    # float32, (k rounded up to whole tiles, column_count + 1): -2c, then |c|^2 minus its error term
    weights: Floats


@inline_kernel
def _compute_median(values: Floats, count: int) -> float:
    """Return the upper median of `values[:count]`, in quadratic time."""
    median = -np.inf
    for index in range(count):
        rank = 0
        for other in range(count):
            rank += simd.load_scalar(values, other) < values[index]
        median = max(median, values[index]) if rank <= count // 2 else median
    return median


@kernel
def _estimate_origin_and_spread(view: RowView, origin: Floats, scratch: Floats) -> float:
    """Set `origin` to a sample's column medians, and return the median Chebyshev distance to it."""
    column_values, distances = scratch[0], scratch[1]
    row_stride = view.row_count // _SCALING_SAMPLE_SIZE + 1
    sample_size = -(-view.row_count // row_stride)
    for column in range(view.column_count):
        for index in range(sample_size):
            column_values[index] = load_value(view, get_matrix_row(view, index * row_stride), column)
        origin[0, column] = median = _compute_median(column_values, sample_size)
        for index in range(sample_size):
            distances[index] = max(distances[index], abs(column_values[index] - median))
    return _compute_median(distances, sample_size)


def create_prefilter(view: RowView, k: int) -> Float32Prefilter:
    """Return a prefilter for `k` centers and rows distributed like `view`. Call `load_centers` before use.

    The origin and scale are medians, so that outliers do not widen the error bounds of the other rows.
    """
    origin = np.zeros((1, get_padded_width(view.column_count)))
    spread = _estimate_origin_and_spread(view, origin, np.zeros((2, _SCALING_SAMPLE_SIZE)))
    weights = np.empty((-(-k // TILE_CENTERS) * TILE_CENTERS, view.column_count + 1), np.float32)
    return Float32Prefilter(origin, 1 / spread if spread > 1e-300 else 1.0, weights)


def allocate_panel(prefilter: Float32Prefilter) -> Floats:
    """Allocate one thread's scratch buffer for a batch: its transposed columns, then its results."""
    return allocate_aligned_zeros((prefilter.origin.shape[1] + _RESULT_COUNT, BATCH_SIZE), np.float32)


@inline_kernel
def _get_relative_error(column_count: int) -> float:
    """Return twice the rounding error of a float32 dot product, plus an eighth for the higher-order terms.

    A score is at most twice the sum of the squared norms, so its slot bits add `2 * _SLOT_MASK` units.
    The eighth suffices while the result is at most `_MAX_RELATIVE_ERROR`.
    """
    return (column_count + 8 + 2 * _SLOT_MASK) * 2.0**-23 * 1.125


@inline_kernel
def disable_center(weights: Floats, label: int) -> None:
    """Give the center `label` the score `_DISTANT_SCORE` for every row."""
    for column in range(weights.shape[1]):
        weights[label, column] = 0.0
    weights[label, weights.shape[1] - 1] = _DISTANT_SCORE


@kernel
def load_centers(prefilter: Float32Prefilter, centers: Floats) -> None:
    """Compute `prefilter.weights` from `centers`."""
    weights = prefilter.weights
    column_count = weights.shape[1] - 1
    for label in range(len(weights)):
        squared_norm = np.inf
        if label < len(centers):
            squared_norm = 0.0
            for column in range(column_count):
                value = (centers[label, column] - prefilter.origin[0, column]) * prefilter.scale
                weights[label, column] = -2 * value
                squared_norm += value * value
        # The offset is within `_UNDERFLOW_ERROR`, and keeps a center at the origin above `_MIN_SCORE`.
        weights[label, column_count] = (
            squared_norm * (1 - _get_relative_error(column_count)) - 10 * _MIN_SCORE
        )
        if squared_norm > 100 * _MAX_SQUARED_NORM:
            disable_center(weights, label)


@inline_kernel
def _pack_batch(
    view: RowView, prefilter: Float32Prefilter, rows: Ints, start: int, count: int, panel: Floats
) -> None:
    """Center and scale `rows[start : start + count]`, and transpose them into the lanes of `panel`."""
    for column in range(0, view.column_count, BLOCK_LANES):
        origin = simd.load_vector(prefilter.origin, column)
        for lane in range(count):
            block = load_block(view, get_matrix_row(view, simd.load_scalar(rows, start + lane)), column)
            scaled_block = simd.convert_like((block - origin) * prefilter.scale, panel)
            block_row = lane % BLOCK_LANES
            simd.store_vector(panel, (column + block_row) * BATCH_SIZE + lane - block_row, scaled_block)
        for lane in range(0, count, 2 * BLOCK_LANES):
            transpose_blocks(panel, column * BATCH_SIZE + lane, BATCH_SIZE)


@inline_kernel
def _order_pair(first: simd.Vector, second: simd.Vector, slot: int) -> _ScorePair:
    """Write `slot` and `slot + 1` into the low bits of two scores, and return the lower and the higher."""
    first = simd.reinterpret_bits(simd.reinterpret_bits(first) & ~_SLOT_MASK | slot)
    second = simd.reinterpret_bits(simd.reinterpret_bits(second) & ~_SLOT_MASK | slot + 1)
    return simd.minimum(first, second), simd.maximum(first, second)


@inline_kernel
def _merge_pairs(left: _ScorePair, right: _ScorePair) -> _ScorePair:
    """Return the two lowest of four scores."""
    second_scores = simd.minimum(simd.maximum(left[0], right[0]), simd.minimum(left[1], right[1]))
    return simd.minimum(left[0], right[0]), second_scores


@inline_kernel
def _rank_tile(ranking: _Ranking, weights: Floats, first_label: int, panel: Floats) -> _Ranking:
    """Update `ranking` with the scores |c|^2 - 2 x.c of the `TILE_CENTERS` centers from `first_label`."""
    stride = weights.shape[1]
    column_count, offset, zero = stride - 1, first_label * stride, simd.zero_strip(panel)
    scores0 = simd.broadcast_like(zero, simd.load_scalar(weights, offset + column_count))
    scores1 = simd.broadcast_like(zero, simd.load_scalar(weights, offset + stride + column_count))
    scores2 = simd.broadcast_like(zero, simd.load_scalar(weights, offset + 2 * stride + column_count))
    scores3 = simd.broadcast_like(zero, simd.load_scalar(weights, offset + 3 * stride + column_count))
    scores4 = simd.broadcast_like(zero, simd.load_scalar(weights, offset + 4 * stride + column_count))
    scores5 = simd.broadcast_like(zero, simd.load_scalar(weights, offset + 5 * stride + column_count))
    for column in range(column_count):
        strip = simd.load_strip(panel, column * BATCH_SIZE)
        scores0 = simd.fma(strip, simd.load_scalar(weights, offset + column), scores0)
        scores1 = simd.fma(strip, simd.load_scalar(weights, offset + stride + column), scores1)
        scores2 = simd.fma(strip, simd.load_scalar(weights, offset + 2 * stride + column), scores2)
        scores3 = simd.fma(strip, simd.load_scalar(weights, offset + 3 * stride + column), scores3)
        scores4 = simd.fma(strip, simd.load_scalar(weights, offset + 4 * stride + column), scores4)
        scores5 = simd.fma(strip, simd.load_scalar(weights, offset + 5 * stride + column), scores5)
    # The tournament frees the accumulators first: with AVX2, `ranking` does not fit in registers beside them.
    lowest = _merge_pairs(_order_pair(scores0, scores1, 0), _order_pair(scores2, scores3, 2))
    lowest = _merge_pairs(lowest, _order_pair(scores4, scores5, 4))
    tile_labels, previous_lowest = ranking
    tile_labels = simd.select_lanes(lowest[0] < previous_lowest[0], first_label, tile_labels)
    return tile_labels, _merge_pairs(lowest, previous_lowest)


@inline_kernel
def _store_batch_result(panel: Floats, result_index: int, values: simd.Vector) -> None:
    simd.store_vector(panel, panel.size + result_index * BATCH_SIZE, values)


@inline_kernel
def get_batch_result(panel: Floats, result_index: int, lane: int) -> float:
    """Return the `BEST_LABEL`, `MARGIN`, `UPPER_BOUND` or `LOWER_BOUND` of the row in `lane`."""
    return float(np.float64(simd.load_scalar(panel, (len(panel) + result_index) * BATCH_SIZE + lane)))


@inline_kernel
def _store_bounds(ranking: _Ranking, weights: Floats, rows: Ints, panel: Floats) -> None:
    """Convert the two best scores into distance bounds. `rows` only supplies the int64 dtype."""
    tile_labels, (best_scores, second_scores) = ranking
    labels = simd.minimum(tile_labels + (simd.reinterpret_bits(best_scores) & _SLOT_MASK), len(weights) - 1)
    column_count, zero = weights.shape[1] - 1, simd.zero_strip(panel)
    error, squared_norms = _get_relative_error(column_count), zero
    _store_batch_result(panel, BEST_LABEL, simd.convert_like(labels, panel))
    for column in range(column_count):
        strip = simd.load_strip(panel, column * BATCH_SIZE)
        squared_norms = simd.fma(strip, strip, squared_norms)
    # A score has the center's error term subtracted, so an upper bound adds that term twice.
    norm_indices = simd.convert_like(labels, rows) * (column_count + 1) + column_count
    center_errors = simd.gather_lanes(weights, norm_indices) * (2 * error / (1 - error))
    round_up, round_down = 1 + _BOUND_ROUNDING_ERROR, 1 - _BOUND_ROUNDING_ERROR
    # These three bound squared distances.
    best_upper = (best_scores + squared_norms * (1 + error) + center_errors) * round_up + _UNDERFLOW_ERROR
    second_lower = (second_scores + squared_norms * (1 - error)) * round_down - _UNDERFLOW_ERROR
    best_lower = simd.maximum(
        (best_scores + squared_norms * (1 - error)) * round_down - _UNDERFLOW_ERROR, zero
    )
    is_valid = simd.maximum(best_upper, squared_norms) < _MAX_SQUARED_NORM
    is_valid &= simd.absolute(best_scores) > _MIN_SCORE
    upper_bounds = simd.sqrt(best_upper)
    _store_batch_result(
        panel, MARGIN, simd.select_lanes(is_valid, simd.sqrt(second_lower) - upper_bounds, zero)
    )
    _store_batch_result(panel, UPPER_BOUND, upper_bounds)
    _store_batch_result(panel, LOWER_BOUND, simd.select_lanes(is_valid, simd.sqrt(best_lower), zero))


@subkernel
def prefilter_batch(
    view: RowView, prefilter: Float32Prefilter, rows: Ints, start: int, stop: int, panel: Floats
) -> None:
    """Score the first `BATCH_SIZE` of `rows[start:stop]` against all centers, into `panel`."""
    weights, zero = prefilter.weights, simd.zero_strip(panel)
    if _get_relative_error(view.column_count) > _MAX_RELATIVE_ERROR:
        _store_batch_result(panel, MARGIN, zero)
        _store_batch_result(panel, LOWER_BOUND, zero)
        return
    _pack_batch(view, prefilter, rows, start, min(stop - start, BATCH_SIZE), panel)

    # Each tile prefetches part of the next batch, so that memory latency overlaps the arithmetic.
    prefetch_start, prefetch_stop = start + BATCH_SIZE, min(start + 2 * BATCH_SIZE, stop)
    prefetches_per_tile = -(-BATCH_SIZE * TILE_CENTERS // len(weights))
    ranking = simd.reinterpret_bits(zero), (zero + _DISTANT_SCORE, zero + _DISTANT_SCORE)
    for first_label in range(0, len(weights), TILE_CENTERS):
        for index in range(prefetch_start, min(prefetch_start + prefetches_per_tile, prefetch_stop)):
            prefetch_row(view, simd.load_scalar(rows, index))
        prefetch_start += prefetches_per_tile
        ranking = _rank_tile(ranking, weights, first_label, panel)
    _store_bounds(ranking, weights, rows, panel)


@subkernel
def find_nearest_exact(view: RowView, row: int, centers: Floats) -> tuple[int, float]:
    """Like `get_nearest_center`, by a float64 scan of all `centers`."""
    matrix_row = get_matrix_row(view, row)
    best_label, best_squared, second_squared = 0, np.inf, np.inf
    for label in range(len(centers)):
        squared_distance = compute_squared_distance(view, matrix_row, centers, label)
        if squared_distance < best_squared:
            best_label, best_squared, second_squared = label, squared_distance, best_squared
        elif squared_distance < second_squared:
            second_squared = squared_distance
    return best_label, math.sqrt(second_squared) * (1 - DISTANCE_RELATIVE_ERROR) - math.sqrt(best_squared)


@inline_kernel
def get_nearest_center(
    view: RowView, row: int, centers: Floats, inverse_scale: float, panel: Floats, lane: int
) -> tuple[int, float]:
    """Return the nearest center of `row`, and a lower bound on how much farther every other center is.

    `row` is in `lane` of the last `prefilter_batch` on `panel`, and `inverse_scale` is `1 / prefilter.scale`.
    A tie goes to the lowest label.
    """
    margin = get_batch_result(panel, MARGIN, lane)
    if margin > 0:
        return int(get_batch_result(panel, BEST_LABEL, lane)), margin * inverse_scale
    return find_nearest_exact(view, row, centers)
