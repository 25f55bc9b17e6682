"""Access to a subset of a matrix's rows in place, in blocks of eight columns widened to float64.

In this package's kernels, `centers` is float64 with shape (k, padded_width): its columns are zero-padded to a
multiple of `BLOCK_LANES`.
"""

from typing import NamedTuple

import numpy as np

from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.jit import inline_kernel
from covey_service.runtime.simd.transpose import BLOCK_LANES, load_block_row

DISTANCE_RELATIVE_ERROR = 1e-10  # a conservative bound for a float64 distance
EMPTY_FLOAT32 = np.empty(0, np.float32)
_EMPTY_FLOAT64 = np.empty(0)
_ALL_ROWS = np.empty(0, np.int64)
_PREFETCH_DISTANCE = 12  # rows


class RowView(NamedTuple):
    """Rows of a flattened matrix. One value array is empty, so one compiled kernel serves both dtypes."""

    float32_values: Floats
    float64_values: Floats
    row_indices: Ints  # (row_count,) indices into the matrix, or empty for all of its rows
    row_count: int
    column_count: int
    weights: Floats  # (row_count,) float64, or empty if all are 1
    norms: Floats = _EMPTY_FLOAT64  # a divisor for each row of the matrix, or empty for none


def create_row_view(values: Matrix, row_indices: Ints = _ALL_ROWS, weights: Floats | None = None) -> RowView:
    """Return a view of `values[row_indices]`, or of all rows if `row_indices` is empty.

    `weights` has one entry for each row of `values`.
    """
    if weights is None:
        weights = _EMPTY_FLOAT64
    elif len(row_indices):
        weights = weights[row_indices]
    flat_values = values.reshape(-1)
    row_count, column_count = len(row_indices) or len(values), values.shape[1]
    if values.itemsize == 4:
        return RowView(flat_values, _EMPTY_FLOAT64, row_indices, row_count, column_count, weights)
    return RowView(EMPTY_FLOAT32, flat_values, row_indices, row_count, column_count, weights)


def get_matrix(view: RowView) -> Matrix:
    flat_values = view.float32_values if len(view.float32_values) else view.float64_values
    return flat_values.reshape(-1, view.column_count)


def take_rows(view: RowView, rows: Ints | slice) -> Matrix:
    """Return the selected `rows` of `view` as float64."""
    matrix_rows = view.row_indices[rows] if len(view.row_indices) else rows
    selected_values = np.asarray(get_matrix(view)[matrix_rows], np.float64)
    return selected_values / view.norms[matrix_rows, None] if len(view.norms) else selected_values


def get_padded_width(column_count: int) -> int:
    return -(-column_count // BLOCK_LANES) * BLOCK_LANES


def pad_columns(centers: Matrix) -> Floats:
    """Return a float64 copy of `centers` with shape (k, padded_width)."""
    padded_centers = np.zeros((len(centers), get_padded_width(centers.shape[1])))
    padded_centers[:, : centers.shape[1]] = centers
    return padded_centers


@inline_kernel
def get_matrix_row(view: RowView, row: int) -> int:
    """Return the index in the matrix of the view's `row`."""
    matrix_row: int = simd.load_scalar(view.row_indices, row) if len(view.row_indices) else row
    return matrix_row


@inline_kernel
def load_weight(view: RowView, row: int) -> float:
    weight: float = simd.load_scalar(view.weights, row) if len(view.weights) else 1.0
    return weight


@inline_kernel
def load_value(view: RowView, matrix_row: int, column: int) -> float:
    offset = matrix_row * view.column_count + column
    value: float = (
        simd.load_scalar(view.float32_values, offset)
        if len(view.float32_values)
        else simd.load_scalar(view.float64_values, offset)
    )
    return value / simd.load_scalar(view.norms, matrix_row) if len(view.norms) else value


@inline_kernel
def _load_widened(values: Floats, offset: int, count: int, zero: simd.Vector) -> simd.Vector:
    """Load at most `count` values into a vector like `zero`."""
    if count >= BLOCK_LANES:  # without AVX-512, a masked load is several times slower
        return simd.convert_like(simd.load_like(values, offset, zero), zero)
    return simd.convert_like(load_block_row(values, offset, count), zero)


@inline_kernel
def load_block(view: RowView, matrix_row: int, column: int) -> simd.Vector:
    """Load eight columns of `matrix_row` as float64, starting at `column` and zero-padded."""
    offset, remaining_count = matrix_row * view.column_count + column, view.column_count - column
    zero = simd.zero_vector(view.float64_values)
    if len(view.float32_values):
        block = _load_widened(view.float32_values, offset, remaining_count, zero)
    else:
        block = _load_widened(view.float64_values, offset, remaining_count, zero)
    return block / simd.load_scalar(view.norms, matrix_row) if len(view.norms) else block


@inline_kernel
def _prefetch_range(values: Floats, start: int, count: int) -> None:
    for index in range(0, count - 1, simd.get_vector_lanes(values)):  # a vector is one cache line
        simd.prefetch_element(values, start + index)
    simd.prefetch_element(values, start + count - 1)


@inline_kernel
def prefetch_columns(view: RowView, row: int, start: int, stop: int) -> None:
    offset = get_matrix_row(view, row) * view.column_count + start
    if len(view.float32_values):
        _prefetch_range(view.float32_values, offset, stop - start)
    else:
        _prefetch_range(view.float64_values, offset, stop - start)


@inline_kernel
def prefetch_row(view: RowView, row: int) -> None:
    prefetch_columns(view, row, 0, view.column_count)


@inline_kernel
def prefetch_ahead(view: RowView, row: int, stop: int) -> None:
    """Prefetch a later row for a loop that is at `row` and ends at `stop`.

    The hardware prefetcher predicts contiguous rows, but not `row_indices`. Benchmark: bisecting/200k-32.
    """
    if len(view.row_indices):
        prefetch_row(view, min(row + _PREFETCH_DISTANCE, stop - 1))


@inline_kernel
def load_residual(view: RowView, matrix_row: int, centers: Floats, label: int, column: int) -> simd.Vector:
    """Return eight columns of `matrix_row` minus `centers[label]`."""
    return load_block(view, matrix_row, column) - simd.load_vector(centers, label * centers.shape[1] + column)


@inline_kernel
def compute_squared_distance(view: RowView, matrix_row: int, centers: Floats, label: int) -> float:
    """Return the distance that defines the nearest center: float64 differences, summed in a fixed order."""
    squares = simd.zero_vector(centers)
    for column in range(0, view.column_count, BLOCK_LANES):
        residual = load_residual(view, matrix_row, centers, label, column)
        squares = simd.fma(residual, residual, squares)
    squared_distance: float = simd.reduce_sum(squares)
    return squared_distance


@inline_kernel
def add_block(sums: Floats, label: int, column: int, block: simd.Vector) -> None:
    """Add `block` to `sums[label, column : column + 8]`."""
    index = label * sums.shape[1] + column
    simd.store_vector(sums, index, simd.load_vector(sums, index) + block)
