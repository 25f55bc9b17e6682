"""Search for each row's nearest center among a fixed set."""

import math

import numpy as np

from covey.errors import InvalidArgument, Reason
from covey_service.engines.kmeans.cost_model import get_search_block_size
from covey_service.engines.kmeans.prefilter import (
    BATCH_SIZE,
    Float32Prefilter,
    allocate_panel,
    create_prefilter,
    find_nearest_exact,
    get_nearest_center,
    load_centers,
    prefilter_batch,
)
from covey_service.engines.kmeans.row_view import (
    EMPTY_FLOAT32,
    RowView,
    compute_squared_distance,
    create_row_view,
    get_matrix,
    get_matrix_row,
    pad_columns,
)
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel
from covey_service.runtime.simd.transpose import BLOCK_LANES

# Up to these sizes, a float64 scan of every center is faster than the prefilter.
# Benchmark: kmeans-predict on three columns, in benchmarks.grid.
_MAX_SCAN_COLUMNS = 4
_MAX_SCAN_CENTERS = 24


@kernel
def _search_block(
    view: RowView,
    prefilter: Float32Prefilter,
    centers: Floats,
    start: int,
    stop: int,
    panel: Floats,
    labels: Ints,
    distances: Floats,
) -> bool:
    """Fill `labels` and `distances` for rows `start:stop`. Return whether every distance is finite."""
    for row in range(start, stop):
        simd.store_scalar(labels, row, row)  # the prefilter's row indices, until the labels overwrite them
    is_finite = True
    for batch_start in range(start, stop, BATCH_SIZE):
        batch_stop = min(batch_start + BATCH_SIZE, stop)
        prefilter_batch(view, prefilter, labels, batch_start, stop, panel)
        for row in range(batch_start, batch_stop):
            label = get_nearest_center(view, row, centers, 1.0, panel, row - batch_start)[0]
            simd.store_scalar(labels, row, label)
            simd.store_scalar(
                distances, row, compute_squared_distance(view, get_matrix_row(view, row), centers, label)
            )
        for row in range(batch_start, batch_stop, BLOCK_LANES):
            squared_distances = simd.load_masked(distances, row, batch_stop - row)
            simd.store_masked(distances, row, simd.sqrt(squared_distances), batch_stop - row)
            is_finite &= simd.to_bitmask(~(squared_distances < np.inf)) == 0
    return is_finite


@kernel
def _scan_block(
    values: Matrix, centers: Floats, start: int, stop: int, panel: Floats, labels: Ints, distances: Floats
) -> bool:
    """Like `_search_block`, without the prefilter. `panel` is zeroed, (_MAX_SCAN_COLUMNS, lane_count).

    The squares are added in the order of `compute_squared_distance`, so near ties resolve as in the fit.
    """
    column_count, lane_count, is_finite = values.shape[1], panel.shape[1], True
    for batch_start in range(start, stop, lane_count):
        batch_size = min(lane_count, stop - batch_start)
        for column in range(column_count):
            for lane in range(batch_size):
                value = simd.load_scalar(values, (batch_start + lane) * column_count + column)
                simd.store_scalar(panel, column * lane_count + lane, value)
        best_labels = simd.zero_strip(panel)
        best_squared = best_labels + np.inf
        for label in range(len(centers)):
            offset = label * BLOCK_LANES
            delta0 = simd.load_strip(panel, 0) - simd.load_scalar(centers, offset)
            delta1 = simd.load_strip(panel, lane_count) - simd.load_scalar(centers, offset + 1)
            if column_count > 2:
                delta2 = simd.load_strip(panel, 2 * lane_count) - simd.load_scalar(centers, offset + 2)
                delta3 = simd.load_strip(panel, 3 * lane_count) - simd.load_scalar(centers, offset + 3)
                squared_distances = (delta0 * delta0 + delta2 * delta2) + (delta1 * delta1 + delta3 * delta3)
            else:
                squared_distances = delta0 * delta0 + delta1 * delta1
            best_labels = simd.select_lanes(squared_distances < best_squared, label, best_labels)
            best_squared = simd.minimum(squared_distances, best_squared)
        simd.store_masked(labels, batch_start, simd.convert_like(best_labels, labels), batch_size)
        simd.store_masked(distances, batch_start, simd.sqrt(best_squared), batch_size)
        is_finite &= simd.to_bitmask(~(best_squared < np.inf)) == 0
    return is_finite


@kernel
def _search_single_row(
    row_values: Floats, empty_float32: Floats, centers: Floats, labels: Ints, distances: Floats
) -> bool:
    """Like `_search_block` for one float64 row, without the dispatch cost of named tuple arguments.

    Benchmark: one-row Predict, in benchmarks.serving.
    """
    view = RowView(empty_float32, row_values, labels[:0], 1, len(row_values), row_values[:0], row_values[:0])
    labels[0] = find_nearest_exact(view, 0, centers)[0]
    distances[0] = math.sqrt(compute_squared_distance(view, 0, centers, labels[0]))
    return bool(distances[0] < np.inf)


class NearestCenterSearch:
    """A thread-safe Euclidean search over `centers`, with shape (k, column_count)."""

    def __init__(self, centers: Matrix) -> None:
        self._centers = pad_columns(centers)
        self._prefilter = create_prefilter(create_row_view(centers), len(centers))
        load_centers(self._prefilter, self._centers)

    def __call__(self, values: Matrix, execution: ExecutionContext) -> tuple[Ints, Floats]:
        """Return each row's nearest center and the distance to it. Reject a non-finite distance."""
        if len(values) == 1:
            labels, distances = np.empty(1, np.int64), np.empty(1)
            if _search_single_row(values[0].astype(float), EMPTY_FLOAT32, self._centers, labels, distances):
                return labels, distances
        return self.search_view(create_row_view(values), execution)

    def search_view(self, view: RowView, execution: ExecutionContext) -> tuple[Ints, Floats]:
        """Like calling the search, for a view of all rows of a matrix."""
        centers, prefilter = self._centers, self._prefilter
        labels, distances = np.empty(view.row_count, np.int64), np.empty(view.row_count)
        is_small = view.column_count <= _MAX_SCAN_COLUMNS and len(centers) <= _MAX_SCAN_CENTERS

        def search_block(start: int, stop: int) -> bool:
            if is_small and not len(view.norms):
                panel = np.zeros((_MAX_SCAN_COLUMNS, simd.STRIP_BYTES // 8))
                return _scan_block(get_matrix(view), centers, start, stop, panel, labels, distances)
            return _search_block(
                view, prefilter, centers, start, stop, allocate_panel(prefilter), labels, distances
            )

        block_size = get_search_block_size(view.row_count, len(centers), view.column_count)
        if not all(execution.map_blocks(search_block, view.row_count, block_size)):
            row = int(np.isfinite(distances).argmin())
            message = f"row {row} contains NaN, infinity or a value whose square overflows"
            raise InvalidArgument(message, reason=Reason.INVALID_VALUE, row=row)
        return labels, distances
