"""The stratified row sample that conditions are chosen on, with each column's values as ranks."""

import math
from typing import NamedTuple

import numpy as np

from covey_service.runtime import simd
from covey_service.runtime.arrays import Bools, Floats, Ints, Matrix
from covey_service.runtime.jit import kernel

_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _ROWS_PER_SAMPLED_ROW = 512, 2048, 32
_MIN_CLUSTER_ROWS, _MAX_CLUSTER_ROWS = 12, 48  # the expected rows of a small cluster
_GOLDEN_FRACTION, _FRACTION_MASK = 0x9E3779B9, 0xFFFFFFFF  # in units of 2**-32


class RankedSample(NamedTuple):
    """A rank is an index among a column's distinct values, so it is free of skew. A missing value has -1."""

    weights: Floats  # (row_count,): the weight in the whole table that each row stands for
    is_categorical: Bools  # (column_count,)
    rank_counts: Ints  # (column_count,)
    values: Floats  # (column_count, row_count): the value of each rank
    ranks: Ints  # (column_count, row_count)
    sorted_rows: Ints  # (column_count, row_count)
    rank_offsets: Ints  # (column_count, row_count + 1): where each rank starts in `sorted_rows`
    weights_below: Floats  # (column_count, row_count + 1): the total weight of the lower ranks


def _get_sample_sizes(row_count: int, cluster_count: int) -> tuple[int, int]:
    """Return the size of the uniform sample, and the number of rows that each cluster gets at least."""
    uniform_size = min(max(row_count // _ROWS_PER_SAMPLED_ROW, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
    cluster_size = min(max(uniform_size // max(cluster_count, 1), _MIN_CLUSTER_ROWS), _MAX_CLUSTER_ROWS)
    return uniform_size, cluster_size


def get_max_sample_size(row_count: int, cluster_count: int) -> int:
    uniform_size, cluster_size = _get_sample_sizes(row_count, cluster_count)
    return min(row_count, 2 * (uniform_size + cluster_size * cluster_count))


@kernel
def _select_rows(labels: Ints, weights: Floats, rates: Floats, rows: Ints) -> int:
    """Take each row with probability `weight * rates[label + 1]`, by a low-discrepancy sequence."""
    count = 0
    for row in range(len(labels)):
        rate = simd.load_scalar(rates, simd.load_scalar(labels, row) + 1) * (_FRACTION_MASK + 1)
        if len(weights):
            rate *= simd.load_scalar(weights, row)
        if (row * _GOLDEN_FRACTION) & _FRACTION_MASK < rate and count < len(rows):
            rows[count] = row
            count += 1
    return count


def draw_stratified_rows(labels: Ints, sizes: Floats, weights: Floats | None) -> tuple[Ints, Floats]:
    """Return ascending row indices, and the weight that each stands for.

    `labels` are int64, and `sizes` (cluster_count,) are the clusters' total weights.
    """
    row_count = len(labels)
    if row_count <= _MIN_SAMPLE_ROWS and weights is None:
        return np.arange(row_count), np.ones(row_count)
    if row_count <= _MIN_SAMPLE_ROWS and weights is not None:
        return np.flatnonzero(weights), weights[weights > 0]
    uniform_size, cluster_size = _get_sample_sizes(row_count, len(sizes))
    rates = np.full(len(sizes) + 1, uniform_size / (row_count if weights is None else weights.sum()))
    rates[1:] = np.maximum(rates[1:], cluster_size / np.where(sizes > 0, sizes, np.inf))
    rows = np.empty(get_max_sample_size(row_count, len(sizes)), np.int64)
    rows = rows[: _select_rows(labels, np.empty(0) if weights is None else weights, rates, rows)]
    return rows, np.maximum(1 / rates[labels[rows] + 1], 1.0 if weights is None else weights[rows])


@kernel
def _fill_ranks(
    cells: Floats,
    weights: Floats,
    rank_counts: Ints,
    values: Floats,
    ranks: Ints,
    sorted_rows: Ints,
    rank_offsets: Ints,
    weights_below: Floats,
) -> None:
    for column in range(len(cells)):
        count, total_weight, present_count = 0, 0.0, 0
        for offset in range(cells.shape[1]):
            row = sorted_rows[column, offset]
            value = cells[column, row]
            if math.isnan(value):  # sorted last
                ranks[column, row] = -1
                continue
            if not count or value != values[column, count - 1]:
                values[column, count] = value
                rank_offsets[column, count], weights_below[column, count] = offset, total_weight
                count += 1
            ranks[column, row] = count - 1
            total_weight += weights[row]
            present_count += 1
        rank_counts[column] = count
        rank_offsets[column, count], weights_below[column, count] = present_count, total_weight


def rank_sample(values: Matrix, is_categorical: Bools, weights: Floats) -> RankedSample:
    """`values` is (row_count, column_count), and `weights` are float64."""
    cells = np.array(values.T, np.float64, order="C")
    offsets_shape = len(cells), len(values) + 1
    sample = RankedSample(
        weights,
        is_categorical,
        np.empty(len(cells), np.int64),
        np.empty(cells.shape),
        np.empty(cells.shape, np.int32),
        cells.argsort(),
        np.empty(offsets_shape, np.int32),
        np.empty(offsets_shape),
    )
    _fill_ranks(cells, weights, *sample[2:])
    return sample
