"""Pairwise distances for FasterPAM: stored for a wide table, recomputed (faster) for a narrow one."""

from typing import NamedTuple

import numpy as np

from covey_service.neighbors import distance_kernels
from covey_service.runtime.arrays import Floats, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import subkernel

CHUNK_ROWS = 256  # target rows per distance tile: a multiple of the strip width on every CPU
_MAX_RECOMPUTED_COLUMNS = 32
_MAX_RECOMPUTED_CATEGORICAL_COLUMNS = 12


class DistanceSource(NamedTuple):
    metric_code: int
    values: Matrix  # (row_count, column_count)
    panels: Floats  # `values`, packed for the distance kernels
    # (row_count, padded_row_count), or (0, padded_row_count) if the distances are recomputed.
    # padded_row_count is a whole number of strips.
    matrix: Floats


def is_matrix_stored(metric_code: int, column_count: int) -> bool:
    is_numeric = metric_code not in (distance_kernels.HAMMING, distance_kernels.GOWER)
    return column_count > (_MAX_RECOMPUTED_COLUMNS if is_numeric else _MAX_RECOMPUTED_CATEGORICAL_COLUMNS)


def create_distance_source(metric_code: int, values: Matrix, execution: ExecutionContext) -> DistanceSource:
    row_count, column_count = values.shape
    panels = distance_kernels.pack_panels(values)
    lane_count = panels.shape[2]
    stored_row_count = row_count if is_matrix_stored(metric_code, column_count) else 0
    matrix = np.zeros((stored_row_count, len(panels) * lane_count))

    def fill_band(start: int, stop: int) -> None:
        """Fill rows `start:stop` up to the diagonal, and their transpose."""
        tile = np.empty((stop - start, CHUNK_ROWS))
        for chunk_start in range(0, stop, CHUNK_ROWS):
            execution.report_progress("measuring distances", start, row_count - start)
            chunk_stop = min(chunk_start + CHUNK_ROWS, row_count)
            panel_start, panel_stop = chunk_start // lane_count, -(-chunk_stop // lane_count)
            distance_kernels.compute_distances(
                metric_code, values, start, stop, panels, panel_start, panel_stop, tile
            )
            matrix[start:stop, chunk_start:chunk_stop] = tile[:, : chunk_stop - chunk_start]
            matrix[chunk_start:chunk_stop, start:stop] = tile[:, : chunk_stop - chunk_start].T

    if stored_row_count:
        execution.map_blocks(fill_band, row_count, CHUNK_ROWS)
    return DistanceSource(metric_code, values, panels, matrix)


@subkernel
def load_row_distances(source: DistanceSource, row: int, out: Floats) -> None:
    """Write the distances from `row` to every row into `out`, of shape (1, padded_row_count)."""
    if len(source.matrix):
        for other_row in range(out.shape[1]):
            out[0, other_row] = source.matrix[row, other_row]
    else:
        distance_kernels.compute_distances(
            source.metric_code, source.values, row, row + 1, source.panels, 0, len(source.panels), out
        )
