"""Rows as int16 directions, whose dot products bound Euclidean distances at half the cost of float32.

A row is centered and scaled, then stored as its norm and its direction, rounded from a vector of length
`_DIRECTION_NORM`. Rounding moves a unit vector by at most e = sqrt(column_count) / (2 * _DIRECTION_NORM), so
by the Cauchy-Schwarz inequality the dot product gives the cosine of two rows within 2e + e^2. The same
inequality keeps the dot product within int32. The law of cosines then bounds the distance.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from covey_service.engines.kmeans.row_view import (
    RowView,
    get_matrix_row,
    load_residual,
    pad_columns,
    take_rows,
)
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, allocate_aligned
from covey_service.runtime.jit import inline_kernel, kernel
from covey_service.runtime.simd.integer import (
    INT16_LANES,
    load_int16,
    multiply_add_pairs,
    reduce_four_sums,
    zero_accumulator,
)
from covey_service.runtime.simd.transpose import BLOCK_LANES

MAX_COLUMNS = 1 << 16  # keeps the norm of a rounded direction far below sqrt(2^31)
TILE_CENTERS = 4
PADDING_NORM = 1e18  # of a center that only fills a vector: farther from every row than any real center
_MAX_NORM = 1e15  # a larger norm is stored as NaN, which makes every bound trivial
_MIN_NORM = 1e-15  # a smaller norm is stored as 0
_UNDERFLOW_ERROR = 1e-23  # with `_ROUNDING_ERROR`, covers a norm below `_MIN_NORM`
_ROUNDING_ERROR = 2.0**-19  # of the float32 law of cosines, relative to the sum of the squared norms
_DIRECTION_NORM = 32767.0
_ROUNDING_OFFSET = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits of a float64
_MEDIAN_NORM = 8192.0  # distances up to eight times the median norm fit uint16
_MEDIAN_SAMPLE_SIZE = 15
_MAX_MEAN_SAMPLE_SIZE = 400
_CACHE_LINE_VALUES = 32

_Accumulators: TypeAlias = tuple[simd.Vector, simd.Vector, simd.Vector, simd.Vector]


class QuantizationFrame(NamedTuple):
    origin: Floats  # (1, padded_width): subtracted from rows and centers
    scale: float  # multiplies them afterwards; norms and bounds are in these scaled units
    cosine_error: float


class QuantizedRows(NamedTuple):
    directions: Ints  # (row_count, column_count rounded up to whole registers), int16
    norms: Floats  # (row_count,), float32


def _take_sample(view: RowView, sample_size: int) -> Floats:
    return take_rows(view, slice(0, view.row_count, view.row_count // sample_size + 1))


def create_frame(view: RowView) -> QuantizationFrame:
    """Return a frame whose origin is near the mean row, since errors are proportional to the norms.

    Rows far from a sample's column medians are ignored, so that outliers do not widen the other rows' bounds.
    """
    median_sample = _take_sample(view, _MEDIAN_SAMPLE_SIZE)
    origin = np.sort(median_sample, axis=0)[len(median_sample) // 2]
    residuals = _take_sample(view, min(view.row_count // 32 + 1, _MAX_MEAN_SAMPLE_SIZE)) - origin
    norms = np.sqrt(np.einsum("ij,ij->i", residuals, residuals))
    positive_norms = np.sort(norms[norms > 1e-150])
    median_norm = positive_norms[len(positive_norms) // 2] if len(positive_norms) else 1.0
    origin += residuals.mean(axis=0, where=norms[:, None] <= 2 * median_norm)
    direction_error = math.sqrt(view.column_count) / (2 * _DIRECTION_NORM)
    cosine_error = 2 * direction_error + direction_error**2
    return QuantizationFrame(pad_columns(origin[None]), float(_MEDIAN_NORM / median_norm), cosine_error)


def get_quantized_width(column_count: int) -> int:
    return -(-column_count // INT16_LANES) * INT16_LANES


def allocate_quantized_rows(row_count: int, column_count: int) -> QuantizedRows:
    directions = allocate_aligned((row_count, get_quantized_width(column_count)), np.int16)
    return QuantizedRows(directions, np.full(row_count, PADDING_NORM, np.float32))


@kernel
def quantize_rows(
    view: RowView, frame: QuantizationFrame, start: int, stop: int, quantized: QuantizedRows, scratch: Floats
) -> None:
    """Fill rows `start:stop` of `quantized`. `scratch` is float64 zeros, as long as a direction."""
    directions, norms = quantized
    width = directions.shape[1]
    for row in range(start, stop):
        matrix_row, squares = get_matrix_row(view, row), simd.zero_vector(scratch)
        for column in range(0, view.column_count, BLOCK_LANES):
            residual = load_residual(view, matrix_row, frame.origin, 0, column) * frame.scale
            simd.store_vector(scratch, column, residual)
            squares = simd.fma(residual, residual, squares)
        norm = math.sqrt(simd.reduce_sum(squares))
        factor = _DIRECTION_NORM / norm if norm >= _MIN_NORM else 0.0
        norms[row] = 0.0 if norm < _MIN_NORM else norm if norm <= _MAX_NORM else np.nan
        for column in range(0, width, BLOCK_LANES):
            rounded = simd.fma(simd.load_vector(scratch, column), factor, _ROUNDING_OFFSET)
            direction = simd.convert_like(simd.reinterpret_bits(rounded), directions)
            simd.store_vector(directions, row * width + column, direction)


@inline_kernel
def _load_centers(centers: Ints, labels: tuple[int, int, int, int], column: int) -> _Accumulators:
    width = centers.shape[1]
    return (
        load_int16(centers, labels[0] * width + column),
        load_int16(centers, labels[1] * width + column),
        load_int16(centers, labels[2] * width + column),
        load_int16(centers, labels[3] * width + column),
    )


@inline_kernel
def _accumulate_products(row: simd.Vector, centers: _Accumulators, sums: _Accumulators) -> _Accumulators:
    return (
        multiply_add_pairs(row, centers[0], sums[0]),
        multiply_add_pairs(row, centers[1], sums[1]),
        multiply_add_pairs(row, centers[2], sums[2]),
        multiply_add_pairs(row, centers[3], sums[3]),
    )


@inline_kernel
def multiply_listed_centers(
    directions: Ints, row: int, next_row: int, centers: Ints, labels: Ints, label_count: int, products: Ints
) -> None:
    """Store the dot products of `row` with the centers `labels[:label_count]`, and prefetch `next_row`.

    `labels` must hold valid labels up to a multiple of `TILE_CENTERS`.
    """
    width, zero = directions.shape[1], zero_accumulator()
    for index in range(0, label_count, TILE_CENTERS):
        tile_labels = (
            simd.load_scalar(labels, index),
            simd.load_scalar(labels, index + 1),
            simd.load_scalar(labels, index + 2),
            simd.load_scalar(labels, index + 3),
        )
        sums = zero, zero, zero, zero
        for column in range(0, width, INT16_LANES):
            simd.prefetch_element(directions, next_row * width + column)
            tile = _load_centers(centers, tile_labels, column)
            sums = _accumulate_products(load_int16(directions, row * width + column), tile, sums)
        simd.store_vector(products, index, reduce_four_sums(sums))


@inline_kernel
def multiply_all_centers(
    directions: Ints, rows: Ints, row_count: int, centers: Ints, k: int, products: Ints
) -> None:
    """Set `products[index, label]` to the dot product of `rows[index]` and each of `k` centers.

    `rows` and `products` are used up to an even `row_count`, and `centers` up to whole tiles.
    """
    width, stride, zero = directions.shape[1], products.shape[1], zero_accumulator()
    # The rows after these probably follow next. Each tile prefetches an equal part of them.
    prefetch_offset = (rows[max(row_count - 1, 0)] + 1) * width
    prefetch_count = -(-2 * width * TILE_CENTERS // (k * _CACHE_LINE_VALUES))
    prefetch_stop = prefetch_offset + row_count * width
    for label in range(0, k, TILE_CENTERS):
        for index in range(0, row_count, 2):
            for _ in range(prefetch_count if prefetch_offset < prefetch_stop else 0):
                simd.prefetch_element(directions, prefetch_offset)
                prefetch_offset += _CACHE_LINE_VALUES
            first_offset = simd.load_scalar(rows, index) * width
            second_offset = simd.load_scalar(rows, index + 1) * width
            first_sums = second_sums = zero, zero, zero, zero
            for column in range(0, width, INT16_LANES):
                tile = _load_centers(centers, (label, label + 1, label + 2, label + 3), column)
                first_row = load_int16(directions, first_offset + column)
                first_sums = _accumulate_products(first_row, tile, first_sums)
                second_row = load_int16(directions, second_offset + column)
                second_sums = _accumulate_products(second_row, tile, second_sums)
            simd.store_vector(products, index * stride + label, reduce_four_sums(first_sums))
            simd.store_vector(products, (index + 1) * stride + label, reduce_four_sums(second_sums))


@inline_kernel
def bound_squared_distances(
    frame: QuantizationFrame, products: simd.Vector, row_norm: float, center_norms: simd.Vector
) -> tuple[simd.Vector, simd.Vector]:
    """Return lower and upper bounds from the int32 `products`. A NaN norm gives 0 and NaN."""
    squared_norms = simd.fma(center_norms, center_norms, row_norm * row_norm)
    norm_products = center_norms * (2 * row_norm)
    cosines = simd.convert_like(products, center_norms) * _DIRECTION_NORM**-2
    estimates = squared_norms - norm_products * cosines
    rounding_errors = simd.fma(squared_norms, _ROUNDING_ERROR, _UNDERFLOW_ERROR)
    errors = simd.fma(norm_products, frame.cosine_error, rounding_errors)
    return simd.maximum(estimates - errors, 0.0), estimates + errors
