"""Lloyd's algorithm on wide rows, skipping each center that cannot be a row's nearest.

This is Elkan's method (Using the triangle inequality to accelerate k-means, ICML 2003) without its distances
between centers, which exclude little in high dimensions. Each row keeps an upper bound on the distance to its
own center and a uint16 lower bound for every center. The centers whose lower bound is within the upper bound
are the row's candidates. `quantization` gives them new bounds, and those that still overlap the best one are
compared by `compute_squared_distance`. The bounds also carry over from one run to the next.
"""

import math
import threading
from typing import NamedTuple

import numpy as np

from covey_service.engines.kmeans.lloyd import (
    STEP_ACCUMULATE,
    STEP_ASSIGN_ALL,
    STEP_REASSIGN,
    InMemorySolver,
    IterationOptions,
    LloydState,
    advance_iteration,
    move_row,
)
from covey_service.engines.kmeans.quantization import (
    PADDING_NORM,
    QuantizationFrame,
    QuantizedRows,
    allocate_quantized_rows,
    bound_squared_distances,
    create_frame,
    get_quantized_width,
    multiply_all_centers,
    multiply_listed_centers,
    quantize_rows,
)
from covey_service.engines.kmeans.row_view import (
    DISTANCE_RELATIVE_ERROR,
    RowView,
    compute_squared_distance,
    create_row_view,
    get_matrix_row,
    prefetch_columns,
)
from covey_service.engines.kmeans.statistics import compute_statistics
from covey_service.runtime import simd
from covey_service.runtime.arrays import Array, Floats, Ints, allocate_aligned_zeros
from covey_service.runtime.execution import THREAD_COUNT, ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel, subkernel
from covey_service.runtime.monomorphic import bind_first_signature
from covey_service.runtime.simd.integer import subtract_saturating

_BOUND_LANES = simd.VECTOR_BYTES // 2
_FLOAT_LANES = simd.VECTOR_BYTES // 4
_MAX_BOUND = 65535.0
_BATCH_SIZE = 32  # rows; even, and small enough that a batch stays in the L2 cache
_MAX_LISTED_FRACTION = 0.5  # of the centers; with more candidates, a product with all centers is faster
_TARGET_TASK_COUNT = 32
_MIN_TASK_VALUES = 1 << 18
_MAX_TASK_PRODUCTS = 1 << 32  # multiplications
_MIN_TASK_COLUMNS = 128  # a shorter range of a row wastes memory bandwidth
_PREFETCH_DISTANCE = 4  # rows


class _Bounds(NamedTuple):
    """All in the scaled units of the `QuantizationFrame`."""

    # (row_count, padded_k), uint16: may exceed the distance by less than 1, as `whole_shifts` are rounded
    lower_bounds: Array
    upper_bounds: Floats  # (row_count,)
    shifts: Floats  # (k,): the distance that each center moved since the last assignment
    whole_shifts: Array  # (padded_k,), uint16: the integer part of the shifts not yet in `lower_bounds`
    fractional_shifts: Floats  # (k,): the remainder, which is carried to the next assignment
    previous_centers: Floats  # (k, padded_width): those of the last assignment


class _Scratch(NamedTuple):
    """One thread's buffers."""

    batch_rows: Ints  # (_BATCH_SIZE + 1,): rows with more than one candidate
    candidate_counts: Ints  # (_BATCH_SIZE + 1,)
    candidate_masks: Ints  # (_BATCH_SIZE, padded_k / _BOUND_LANES)
    dense_rows: Ints  # (_BATCH_SIZE + 1,): the rows of the batch that are multiplied by all centers
    products: Ints  # (_BATCH_SIZE, padded_k), int32
    candidate_labels: Ints  # (padded_k,)
    candidate_norms: Floats  # (padded_k + _FLOAT_LANES,), float32
    squared_lower_bounds: Floats  # (padded_k,), float32: for each candidate of the current row


def _get_padded_k(k: int) -> int:
    return -(-k // _BOUND_LANES) * _BOUND_LANES


def _allocate_scratch(padded_k: int) -> _Scratch:
    return _Scratch(
        batch_rows=np.empty(_BATCH_SIZE + 1, np.int64),
        candidate_counts=np.empty(_BATCH_SIZE + 1, np.int64),
        candidate_masks=np.empty((_BATCH_SIZE, padded_k // _BOUND_LANES), np.int64),
        dense_rows=np.zeros(_BATCH_SIZE + 1, np.int64),
        products=np.empty((_BATCH_SIZE, padded_k), np.int32),
        candidate_labels=np.zeros(padded_k, np.int64),
        candidate_norms=np.empty(padded_k + _FLOAT_LANES, np.float32),
        squared_lower_bounds=np.empty(padded_k, np.float32),
    )


def estimate_solver_bytes(row_count: int, column_count: int, k: int) -> int:
    """Return the memory that an `ElkanSolver` needs for its bounds, quantized rows and scratch buffers."""
    padded_k = _get_padded_k(k)
    row_bytes = 2 * (padded_k + get_quantized_width(column_count))
    return (row_count + padded_k) * row_bytes + THREAD_COUNT * padded_k * (4 * _BATCH_SIZE + 32)


@kernel
def _record_shifts(center_view: RowView, scale: float, bounds: _Bounds, start: int, stop: int) -> None:
    """Measure the shifts of centers `start:stop`, which are the rows of `center_view`."""
    for label in range(start, stop):
        matrix_row = get_matrix_row(center_view, label)
        squared_shift = compute_squared_distance(center_view, matrix_row, bounds.previous_centers, label)
        bounds.shifts[label] = shift = math.sqrt(squared_shift) * scale * (1 + DISTANCE_RELATIVE_ERROR)
        pending_shift = min(bounds.fractional_shifts[label] + shift, _MAX_BOUND)
        bounds.whole_shifts[label] = int(pending_shift)
        bounds.fractional_shifts[label] = pending_shift - int(pending_shift)


@inline_kernel
def _mark_candidates(bounds: _Bounds, row: int, scratch: _Scratch, batch_index: int) -> int:
    """Shift the lower bounds of `row`, store its candidates as bit masks, and return their count."""
    lower_bounds, k, word_count = bounds.lower_bounds, len(bounds.shifts), scratch.candidate_masks.shape[1]
    threshold, candidate_count = int(min(simd.load_scalar(bounds.upper_bounds, row) + 1, _MAX_BOUND)), 0
    for word in range(word_count):
        first_label, offset = word * _BOUND_LANES, (row * word_count + word) * _BOUND_LANES
        shifts = simd.load_vector(bounds.whole_shifts, first_label)
        row_bounds = subtract_saturating(simd.load_vector(lower_bounds, offset), shifts)
        simd.store_vector(lower_bounds, offset, row_bounds)
        mask = simd.to_bitmask(row_bounds <= threshold) & ((1 << min(k - first_label, _BOUND_LANES)) - 1)
        simd.store_scalar(scratch.candidate_masks, batch_index * word_count + word, mask)
        candidate_count += simd.popcount(mask)
    return candidate_count


@inline_kernel
def _collect_batch(
    bounds: _Bounds, labels: Ints, start: int, stop: int, scratch: _Scratch
) -> tuple[int, int]:
    """Shift the bounds of the rows from `start` until `batch_rows` is full. Return its size and the next row.

    A row's own center is always a candidate, so a row with one candidate is left out.
    """
    row, batch_size = start, 0
    while row < stop and batch_size < _BATCH_SIZE:
        shift = simd.load_scalar(bounds.shifts, simd.load_scalar(labels, row))
        simd.store_scalar(bounds.upper_bounds, row, simd.load_scalar(bounds.upper_bounds, row) + shift)
        candidate_count = _mark_candidates(bounds, row, scratch, batch_size)
        simd.store_scalar(scratch.batch_rows, batch_size, row)  # branchless: kept if `batch_size` advances
        simd.store_scalar(scratch.candidate_counts, batch_size, candidate_count)
        batch_size += candidate_count > 1
        row += 1
    scratch.batch_rows[batch_size] = row  # only prefetched
    return batch_size, row


@inline_kernel
def _list_candidates(scratch: _Scratch, batch_index: int, center_norms: Floats) -> int:
    """Fill `candidate_labels` and `candidate_norms` from a row's bit masks, and return the count."""
    candidate_count, word_count = 0, scratch.candidate_masks.shape[1]
    for word in range(word_count):
        mask = simd.load_scalar(scratch.candidate_masks, batch_index * word_count + word)
        while mask:
            label = word * _BOUND_LANES + simd.count_trailing_zeros(mask)
            simd.store_scalar(scratch.candidate_labels, candidate_count, label)
            simd.store_scalar(scratch.candidate_norms, candidate_count, simd.load_scalar(center_norms, label))
            candidate_count += 1
            mask &= mask - 1
    simd.store_vector(scratch.candidate_norms, candidate_count, simd.zero_vector(center_norms) + PADDING_NORM)
    return candidate_count


@subkernel
def _compare_exactly(
    view: RowView,
    centers: Floats,
    scale: float,
    row: int,
    labels: Ints,
    squared_lower_bounds: Floats,
    squared_upper_bound: float,
) -> tuple[int, float]:
    """Return the nearest of the `labels` within `squared_upper_bound`, and the scaled squared distance."""
    matrix_row, best_label, best_squared = get_matrix_row(view, row), 0, np.inf
    for index in range(len(labels)):
        if simd.load_scalar(squared_lower_bounds, index) <= squared_upper_bound:
            label = simd.load_scalar(labels, index)
            squared_distance = compute_squared_distance(view, matrix_row, centers, label)
            # The factor covers the rounding to float32.
            squared_lower_bounds[index] = squared_distance * scale * scale * (1 - 2.0**-21)
            if squared_distance < best_squared:
                best_label, best_squared = label, squared_distance
    return best_label, best_squared * scale * scale * (1 + DISTANCE_RELATIVE_ERROR)


@inline_kernel
def _select_nearest(
    view: RowView,
    centers: Floats,
    frame: QuantizationFrame,
    row: int,
    row_norm: float,
    scratch: _Scratch,
    product_offset: int,
    candidate_labels: Ints,
    candidate_norms: Floats,
) -> tuple[int, float]:
    """Return the nearest candidate and an upper bound on its distance. Fill `squared_lower_bounds`."""
    squared_lower_bounds = scratch.squared_lower_bounds
    min_upper_bounds = simd.zero_vector(squared_lower_bounds) + np.inf
    for index in range(0, len(candidate_labels), _FLOAT_LANES):
        products = simd.load_vector(scratch.products, product_offset + index)
        norms = simd.load_vector(candidate_norms, index)
        lower_bounds, upper_bounds = bound_squared_distances(frame, products, row_norm, norms)
        simd.store_vector(squared_lower_bounds, index, lower_bounds)
        min_upper_bounds = simd.minimum(upper_bounds, min_upper_bounds)
    squared_upper_bound, overlap_count, best_index = simd.reduce_min(min_upper_bounds), 0, 0
    for index in range(0, len(candidate_labels), _FLOAT_LANES):
        mask = simd.to_bitmask(simd.load_vector(squared_lower_bounds, index) <= squared_upper_bound)
        overlap_count += simd.popcount(mask)
        best_index = index + simd.count_trailing_zeros(mask) if mask else best_index
    if overlap_count == 1:
        return simd.load_scalar(candidate_labels, best_index), math.sqrt(squared_upper_bound)
    label, squared_distance = _compare_exactly(
        view, centers, frame.scale, row, candidate_labels, squared_lower_bounds, squared_upper_bound
    )
    return label, math.sqrt(squared_distance)


@inline_kernel
def _load_lower_bounds(scratch: _Scratch, index: int) -> simd.Vector:
    """Return the int32 lower bounds of the candidates from `index`, at most `_MAX_BOUND`."""
    distances = simd.sqrt(simd.load_vector(scratch.squared_lower_bounds, index))
    return simd.convert_like(simd.minimum(distances, _MAX_BOUND), scratch.products)


# The type dispatch takes as long as a small task. Benchmark: kmeans-embeddings/coil20-clip.
@bind_first_signature
@kernel
def _assign_rows(
    view: RowView,
    centers: Floats,
    frame: QuantizationFrame,
    quantized_rows: QuantizedRows,
    quantized_centers: QuantizedRows,
    bounds: _Bounds,
    all_labels: Ints,
    labels: Ints,
    start: int,
    stop: int,
    scratch: _Scratch,
) -> None:
    """Update `labels` and `bounds` for rows `start:stop`. `all_labels` is `arange(k)`."""
    (directions, row_norms), (center_directions, center_norms) = quantized_rows, quantized_centers
    lower_bounds, products, dense_rows = bounds.lower_bounds, scratch.products, scratch.dense_rows
    k, padded_k = len(centers), lower_bounds.shape[1]
    while start < stop:
        (batch_size, start), dense_count = _collect_batch(bounds, labels, start, stop, scratch), 0
        for index in range(batch_size):
            row, next_row = scratch.batch_rows[index], scratch.batch_rows[index + 1]
            if scratch.candidate_counts[index] > _MAX_LISTED_FRACTION * k:
                dense_rows[dense_count] = dense_rows[dense_count + 1] = row
                dense_count += 1
                continue
            candidate_count = _list_candidates(scratch, index, center_norms)
            candidates = scratch.candidate_labels[:candidate_count]
            multiply_listed_centers(
                directions, row, next_row, center_directions, candidates, candidate_count, products
            )
            labels[row], bounds.upper_bounds[row] = _select_nearest(
                view, centers, frame, row, row_norms[row], scratch, 0, candidates, scratch.candidate_norms
            )
            for candidate in range(0, candidate_count, _FLOAT_LANES):
                simd.store_vector(products, candidate, _load_lower_bounds(scratch, candidate))
            for candidate in range(candidate_count):
                bound_index = row * padded_k + simd.load_scalar(candidates, candidate)
                simd.store_scalar(lower_bounds, bound_index, simd.load_scalar(products, candidate))

        multiply_all_centers(directions, dense_rows, dense_count, center_directions, k, products)
        for index in range(dense_count):
            row = simd.load_scalar(dense_rows, index)
            labels[row], bounds.upper_bounds[row] = _select_nearest(
                view, centers, frame, row, row_norms[row], scratch, index * padded_k, all_labels, center_norms
            )
            for label in range(0, k, _FLOAT_LANES):
                row_bounds = simd.convert_like(_load_lower_bounds(scratch, label), lower_bounds)
                simd.store_vector(lower_bounds, row * padded_k + label, row_bounds)


@kernel
def _move_rows(
    view: RowView, state: LloydState, rows: Ints, old_labels: Ints, new_labels: Ints, start: int, stop: int
) -> None:
    """Apply `move_row` to columns `start:stop` of `rows`. The label arrays have an entry for every row."""
    for index, row in enumerate(rows):
        prefetch_columns(view, rows[min(index + _PREFETCH_DISTANCE, len(rows) - 1)], start, stop)
        move_row(view, state, row, old_labels[row], new_labels[row], start, stop)


class ElkanSolver(InMemorySolver):
    """Gives the same bits as `HamerlySolver`, with the additional memory of `estimate_solver_bytes`."""

    def __init__(self, view: RowView, k: int, is_spherical: bool, execution: ExecutionContext) -> None:
        super().__init__(view, k, is_spherical, execution)
        row_count, column_count, padded_k = view.row_count, view.column_count, _get_padded_k(k)
        self._min_block_size = _MIN_TASK_VALUES // column_count + 1
        self._block_size = min(
            max(-(-row_count // _TARGET_TASK_COUNT), self._min_block_size),
            _MAX_TASK_PRODUCTS // (k * column_count) + 1,
        )
        self._frame, self._labels_changed = create_frame(view), False
        self._scratch_by_thread: dict[int, _Scratch] = {}
        self._quantized_rows = allocate_quantized_rows(row_count, column_count)
        self._quantized_centers = allocate_quantized_rows(padded_k, column_count)
        self._bounds = _Bounds(
            lower_bounds=allocate_aligned_zeros((row_count, padded_k), np.uint16),
            upper_bounds=np.full(row_count, np.inf),
            shifts=np.zeros(k),
            whole_shifts=np.zeros(padded_k, np.uint16),
            fractional_shifts=np.zeros(k),
            previous_centers=np.zeros_like(self.state.centers),
        )
        execution.map_blocks(
            lambda start, stop: self._quantize_block(view, self._quantized_rows, start, stop),
            row_count,
            self._block_size,
        )

    def _get_scratch(self) -> _Scratch:
        thread_id = threading.get_ident()
        if thread_id not in self._scratch_by_thread:
            self._scratch_by_thread[thread_id] = _allocate_scratch(len(self._bounds.whole_shifts))
        return self._scratch_by_thread[thread_id]

    def _quantize_block(self, view: RowView, quantized: QuantizedRows, start: int, stop: int) -> None:
        quantize_rows(view, self._frame, start, stop, quantized, np.zeros(quantized.directions.shape[1]))

    def _run_steps(self, options: IterationOptions) -> int:
        step = advance_iteration(self.state, self.statistics, self._labels_changed, options)
        if step == STEP_ACCUMULATE:
            compute_statistics(self.view, self.labels, self.state.centers, self.statistics, self.execution)
        elif step == STEP_ASSIGN_ALL:
            self._assign_labels()
        elif step == STEP_REASSIGN:
            previous_labels = self.labels.copy()
            self._assign_labels()
            self._apply_label_changes(previous_labels)
        return step

    def _assign_labels(self) -> None:
        centers, bounds = self.state.centers, self._bounds
        center_view, all_labels = create_row_view(centers), np.arange(len(centers))

        def prepare_centers(start: int, stop: int) -> None:
            _record_shifts(center_view, self._frame.scale, bounds, start, stop)
            bounds.previous_centers[start:stop] = centers[start:stop]
            self._quantize_block(center_view, self._quantized_centers, start, stop)

        def assign_block(start: int, stop: int) -> None:
            _assign_rows(
                self.view,
                centers,
                self._frame,
                self._quantized_rows,
                self._quantized_centers,
                bounds,
                all_labels,
                self.labels,
                start,
                stop,
                self._get_scratch(),
            )

        self.execution.map_blocks(prepare_centers, len(centers), self._min_block_size)
        self.execution.map_blocks(assign_block, self.view.row_count, self._block_size)

    def _apply_label_changes(self, previous_labels: Ints) -> None:
        """Update the incremental sums. Tasks split the columns, so each sum is added in row order."""
        rows = np.flatnonzero(self.labels != previous_labels)
        self._labels_changed = len(rows) > 0
        self.execution.map_blocks(
            lambda start, stop: _move_rows(
                self.view, self.state, rows, previous_labels, self.labels, start, stop
            ),
            self.view.column_count,
            _MIN_TASK_COLUMNS * (_MIN_TASK_VALUES // (_MIN_TASK_COLUMNS * (len(rows) + 1)) + 1),
        )
