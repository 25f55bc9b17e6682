"""Confirmation of labels against only the centers that moved in the last update.

In high dimensions Hamerly's margins expire after about one iteration, even when few centers still move. So
each row also keeps a lower bound on the distance to every center but its own, which stationary centers cannot
violate, and an upper bound on the distance to its own. A label is unchanged if the upper bound is less than
both the lower bound and the distance to the nearest moved center. A row whose center is stationary needs no
new exact distance.
"""

import math
from typing import NamedTuple

import numpy as np

from covey_service.engines.kmeans.prefilter import (
    BATCH_SIZE,
    BEST_LABEL,
    LOWER_BOUND,
    MARGIN,
    TILE_CENTERS,
    UPPER_BOUND,
    Float32Prefilter,
    disable_center,
    get_batch_result,
    prefilter_batch,
)
from covey_service.engines.kmeans.row_view import (
    DISTANCE_RELATIVE_ERROR,
    RowView,
    compute_squared_distance,
    get_matrix_row,
)
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.jit import inline_kernel, subkernel

# Below these values of k and k * column_count, loading a row costs about as much as searching all centers.
_MIN_CENTERS = 32
_MIN_CENTER_VALUES = 4096
_MAX_MOVED_FRACTION = 0.85
_STATIONARY_TOLERANCE = 1e-9  # relative to the largest shift; covers the rounding error of a mean
_PREVIOUS, _CURRENT = range(2)  # indices into `MovedCenterBounds.drift`


class MovedCenterBounds(NamedTuple):
    """The bounds are stored with offsets, so that a center update needs no pass over the rows."""

    lower_bounds: Floats  # (row_count,), plus the drift when stored; empty if the method is disabled
    upper_bounds: Floats  # (row_count,), minus the path length of the row's center when stored
    path_lengths: Floats  # (k,): the sum of each center's shifts
    drift: Floats  # (2,): the sum of each update's largest shift, before and after the last update
    moved_labels: Ints  # the centers that moved in the last update
    moved_weights: Floats  # their rows of `Float32Prefilter.weights`
    moved_count: Ints  # (1,): the rows of `moved_weights` in use, in whole tiles; 0 to search all centers


def _allocate_bounds(row_count: int, k: int, weights_shape: tuple[int, ...]) -> MovedCenterBounds:
    return MovedCenterBounds(
        lower_bounds=np.empty(row_count),
        upper_bounds=np.empty(row_count),
        path_lengths=np.zeros(k),
        drift=np.zeros(2),
        moved_labels=np.zeros(weights_shape[0], np.int64),
        moved_weights=np.empty(weights_shape, np.float32),
        moved_count=np.zeros(1, np.int64),
    )


_DISABLED_BOUNDS = _allocate_bounds(0, 0, (0, 0))  # never written, so solvers share it


def create_moved_center_bounds(view: RowView, prefilter: Float32Prefilter, k: int) -> MovedCenterBounds:
    if k < _MIN_CENTERS or k * view.column_count < _MIN_CENTER_VALUES:
        return _DISABLED_BOUNDS
    return _allocate_bounds(view.row_count, k, prefilter.weights.shape)


@subkernel
def record_center_shifts(
    bounds: MovedCenterBounds, prefilter: Float32Prefilter, shifts: Floats, is_new_run: bool
) -> None:
    """Update `bounds` for the centers' `shifts`, or reset it if `is_new_run`. Call after `load_centers`."""
    bounds.moved_count[0] = 0
    if is_new_run:
        bounds.drift[_CURRENT] = 0.0
        for label in range(len(shifts)):
            bounds.path_lengths[label] = 0.0
        return
    max_shift, moved_count, round_up = 0.0, 0, 1 + DISTANCE_RELATIVE_ERROR
    for shift in shifts:
        max_shift = max(max_shift, shift)
    bounds.drift[_PREVIOUS] = (bounds.drift[_CURRENT] + _STATIONARY_TOLERANCE * max_shift) * round_up
    bounds.drift[_CURRENT] = (bounds.drift[_CURRENT] + max_shift) * round_up
    for label in range(len(shifts)):
        bounds.path_lengths[label] = (bounds.path_lengths[label] + shifts[label]) * round_up
        bounds.moved_labels[moved_count] = label
        moved_count += shifts[label] > _STATIONARY_TOLERANCE * max_shift
    if moved_count <= _MAX_MOVED_FRACTION * len(shifts):
        bounds.moved_count[0] = -(-moved_count // TILE_CENTERS) * TILE_CENTERS
        for slot in range(moved_count):
            for column in range(bounds.moved_weights.shape[1]):
                bounds.moved_weights[slot, column] = prefilter.weights[bounds.moved_labels[slot], column]
        for slot in range(moved_count, bounds.moved_count[0]):
            disable_center(bounds.moved_weights, slot)


@inline_kernel
def _compute_distance(view: RowView, row: int, centers: Floats, label: int) -> float:
    return math.sqrt(compute_squared_distance(view, get_matrix_row(view, row), centers, label))


@inline_kernel
def _store_row_bounds(
    bounds: MovedCenterBounds, row: int, label: int, lower_bound: float, upper_bound: float
) -> None:
    bounds.lower_bounds[row] = lower_bound + bounds.drift[_CURRENT]
    bounds.upper_bounds[row] = upper_bound - bounds.path_lengths[label]


@inline_kernel
def record_full_search(
    bounds: MovedCenterBounds,
    view: RowView,
    row: int,
    centers: Floats,
    label: int,
    margin: float,
    upper_bound: float,
) -> None:
    """Set the bounds of `row` from the `label` and `margin` that `get_nearest_center` returned.

    `upper_bound` is the prefilter's bound on the distance to that center, or 0 if it has none.
    """
    distance = upper_bound or _compute_distance(view, row, centers, label)
    lower_bound = distance * (1 - DISTANCE_RELATIVE_ERROR) + margin
    _store_row_bounds(bounds, row, label, lower_bound, distance * (1 + DISTANCE_RELATIVE_ERROR))


@subkernel
def confirm_labels(
    bounds: MovedCenterBounds,
    view: RowView,
    prefilter: Float32Prefilter,
    centers: Floats,
    cumulative_shifts: Floats,
    labels: Ints,
    shift_limits: Floats,
    rows: Ints,
    start: int,
    stop: int,
    panel: Floats,
) -> int:
    """Refresh the bounds and `shift_limits` of `rows[start:stop]`, and remove the confirmed rows.

    The remaining rows are compacted in place from `start`. Return the index after the last of them.
    """
    moved_prefilter = Float32Prefilter(
        prefilter.origin, prefilter.scale, bounds.moved_weights[: bounds.moved_count[0]]
    )
    inverse_scale, remaining_stop = 1 / prefilter.scale, start
    for batch_start in range(start, stop, BATCH_SIZE):
        prefilter_batch(view, moved_prefilter, rows, batch_start, stop, panel)
        for index in range(batch_start, min(batch_start + BATCH_SIZE, stop)):
            row, lane = simd.load_scalar(rows, index), index - batch_start
            label = simd.load_scalar(labels, row)
            margin = get_batch_result(panel, MARGIN, lane) * inverse_scale
            upper_bound = bounds.upper_bounds[row] + bounds.path_lengths[label]
            moved_lower_bound = get_batch_result(panel, LOWER_BOUND, lane) * inverse_scale
            if margin > 0 and bounds.moved_labels[int(get_batch_result(panel, BEST_LABEL, lane))] == label:
                upper_bound = get_batch_result(panel, UPPER_BOUND, lane) * inverse_scale
                moved_lower_bound = upper_bound + margin
            stationary_lower_bound = bounds.lower_bounds[row] - bounds.drift[_PREVIOUS]
            lower_bound = min(stationary_lower_bound, moved_lower_bound) * (1 - DISTANCE_RELATIVE_ERROR)
            if upper_bound >= lower_bound:
                upper_bound = _compute_distance(view, row, centers, label) * (1 + DISTANCE_RELATIVE_ERROR)
            _store_row_bounds(bounds, row, label, lower_bound, upper_bound)
            shift_limits[row] = lower_bound - upper_bound + simd.load_scalar(cumulative_shifts, label)
            rows[remaining_stop] = row
            remaining_stop += not lower_bound > upper_bound
    return remaining_stop
