"""The sufficient statistics of clusters.

Sums are weighted and over residuals (row minus center), so they stay precise far from the origin.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covey_service.engines.kmeans.row_view import (
    RowView,
    add_block,
    get_matrix_row,
    load_block,
    load_residual,
    load_weight,
    pad_columns,
    prefetch_ahead,
    take_rows,
)
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, allocate_aligned_zeros
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel
from covey_service.runtime.simd.transpose import BLOCK_LANES

_VALUES_PER_TASK = 1 << 19


class ClusterStatistics(NamedTuple):
    masses: Floats  # (k,): the sum of the row weights
    residual_sums: Floats  # (k, padded_width)
    inertias: Floats  # (k,): the sum of squared distances to the center
    max_squared_distances: Floats  # (k,)
    farthest_rows: Floats  # (k, padded_width): the first row at the maximum distance; undefined if that is 0


def allocate_statistics(centers: Floats, *, is_aligned: bool = False) -> ClusterStatistics:
    """Return zeroed statistics for the padded `centers`. `is_aligned` speeds up a long accumulation."""
    k = len(centers)
    residual_sums = (
        allocate_aligned_zeros(centers.shape, np.float64) if is_aligned else np.zeros(centers.shape)
    )
    return ClusterStatistics(np.zeros(k), residual_sums, np.zeros(k), np.zeros(k), np.zeros(centers.shape))


def get_accumulation_block_size(centers: Floats) -> int:
    """Return the rows per summation task: enough that its output is much smaller than its input."""
    return max(32 * len(centers), _VALUES_PER_TASK // centers.shape[1])


@kernel
def accumulate_rows(
    view: RowView, labels: Ints, centers: Floats, start: int, stop: int, statistics: ClusterStatistics
) -> None:
    """Overwrite `statistics` with those of rows `start:stop`."""
    masses, residual_sums, inertias, max_squared_distances, farthest_rows = statistics
    padded_width = centers.shape[1]
    for label in range(len(centers)):
        masses[label], inertias[label], max_squared_distances[label] = 0.0, 0.0, 0.0
    for index in range(0, residual_sums.size, BLOCK_LANES):
        simd.store_vector(residual_sums, index, simd.zero_vector(residual_sums))
    for row in range(start, stop):
        prefetch_ahead(view, row, stop)
        matrix_row, label = get_matrix_row(view, row), simd.load_scalar(labels, row)
        weight, squares = load_weight(view, row), simd.zero_vector(centers)
        for column in range(0, padded_width, BLOCK_LANES):
            residual = load_residual(view, matrix_row, centers, label, column)
            add_block(residual_sums, label, column, residual * weight)
            squares = simd.fma(residual, residual, squares)
        squared_distance = simd.reduce_sum(squares)
        masses[label] += weight
        inertias[label] += squared_distance * weight
        if squared_distance > max_squared_distances[label]:
            max_squared_distances[label] = squared_distance
            for column in range(0, padded_width, BLOCK_LANES):
                simd.store_vector(
                    farthest_rows, label * padded_width + column, load_block(view, matrix_row, column)
                )


def merge_statistics(partials: Sequence[ClusterStatistics], merged: ClusterStatistics) -> None:
    """Overwrite `merged` with the statistics of the union of `partials`, added in order."""
    for destination, source in zip(merged, partials[0]):
        destination[:] = source
    for partial in partials[1:]:
        merged.masses[:] += partial.masses
        merged.residual_sums[:] += partial.residual_sums
        merged.inertias[:] += partial.inertias
        is_farther = partial.max_squared_distances > merged.max_squared_distances
        merged.max_squared_distances[is_farther] = partial.max_squared_distances[is_farther]
        merged.farthest_rows[is_farther] = partial.farthest_rows[is_farther]


def compute_statistics(
    view: RowView, labels: Ints, centers: Floats, statistics: ClusterStatistics, execution: ExecutionContext
) -> None:
    """Overwrite `statistics` with those of all rows of `view`. `labels` is int32 with shape (row_count,)."""

    def accumulate_block(start: int, stop: int) -> ClusterStatistics:
        partial = allocate_statistics(centers, is_aligned=True)
        accumulate_rows(view, labels, centers, start, stop, partial)
        return partial

    block_size = get_accumulation_block_size(centers)
    if view.row_count <= block_size:
        accumulate_rows(view, labels, centers, 0, view.row_count, statistics)
    else:
        merge_statistics(execution.map_blocks(accumulate_block, view.row_count, block_size), statistics)


def compute_mean_and_inertia(view: RowView, execution: ExecutionContext) -> tuple[Matrix, float]:
    """Return the mean row, with shape (1, column_count), and the sum of squared distances to it."""
    first_row = pad_columns(take_rows(view, slice(1)))
    statistics = allocate_statistics(first_row)
    compute_statistics(view, np.zeros(view.row_count, np.int32), first_row, statistics, execution)
    mean_residual = statistics.residual_sums / statistics.masses
    inertia = statistics.inertias.item() - math.fsum((mean_residual * statistics.residual_sums)[0].tolist())
    return (first_row + mean_residual)[:, : view.column_count], max(inertia, 0.0)
