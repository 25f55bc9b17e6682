"""The EM kernels' row buffer: a block of rows in column-major order, so that each SIMD lane is a row."""

from typing import NamedTuple

from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Matrix, allocate_aligned_zeros
from covey_service.runtime.jit import subkernel

BLOCK_ROWS = 128
STRIP_LANES = simd.STRIP_BYTES // 8
TILE_COLUMNS = 4  # the width of a register tile


def pad_to_tiles(column_count: int) -> int:
    """Round `column_count` up to a multiple of `TILE_COLUMNS`. Padding columns are zero in every array."""
    return -(-column_count // TILE_COLUMNS) * TILE_COLUMNS


class RowBlock(NamedTuple):
    """Scratch arrays for up to `BLOCK_ROWS` rows. Lanes after the last row repeat that row."""

    points: Floats  # (padded_width, BLOCK_ROWS)
    deviations: Floats  # (padded_width, BLOCK_ROWS): `points` minus one center
    whitened: Floats  # (padded_width, BLOCK_ROWS): `points` whitened by the tied covariance
    squared_distances: Floats  # (k, BLOCK_ROWS), Mahalanobis
    responsibilities: Floats  # (k, BLOCK_ROWS)
    labels: Floats  # (BLOCK_ROWS,): the index of each row's most probable component
    # Both (BLOCK_ROWS,). A row's likelihood is exp(max_log_density) * density_sum.
    max_log_densities: Floats
    density_sums: Floats


def allocate_block(k: int, column_count: int) -> RowBlock:
    padded_width = pad_to_tiles(column_count)
    buffer = allocate_aligned_zeros((3 * padded_width + 2 * k + 3, BLOCK_ROWS), "float64")
    by_component = buffer[3 * padded_width : -3]
    return RowBlock(
        points=buffer[:padded_width],
        deviations=buffer[padded_width : 2 * padded_width],
        whitened=buffer[2 * padded_width : 3 * padded_width],
        squared_distances=by_component[:k],
        responsibilities=by_component[k:],
        labels=buffer[-3],
        max_log_densities=buffer[-2],
        density_sums=buffer[-1],
    )


@subkernel
def load_rows(block: RowBlock, values: Matrix, start: int) -> int:
    """Transpose up to `BLOCK_ROWS` rows from `values[start:]` into `block.points`. Return the row count."""
    row_count, column_count = min(BLOCK_ROWS, len(values) - start), values.shape[1]
    for lane in range(-(-row_count // STRIP_LANES) * STRIP_LANES):
        offset = (start + min(lane, row_count - 1)) * column_count
        for column in range(column_count):
            block.points[column, lane] = simd.load_scalar(values, offset + column)
    return row_count


@subkernel
def subtract_center(block: RowBlock, row_count: int, center: Floats) -> None:
    """Set `block.deviations`. Computing from deviations avoids cancellation far from the origin."""
    for column in range(len(center)):
        for offset in range(column * BLOCK_ROWS, column * BLOCK_ROWS + row_count, STRIP_LANES):
            deviations = simd.load_strip(block.points, offset) - center[column]
            simd.store_vector(block.deviations, offset, deviations)
