"""Pairwise distances between two sets of rows, one register tile at a time.

One set is packed into panels: a SIMD strip of rows, stored column by column. A tile is four rows of the other
set against one panel. Distances are computed from differences, so they stay accurate far from the origin, and
they are symmetric to the last bit.
"""

import numpy as np

from covey_service.neighbors.haversine import convert_squared_chords
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, allocate_aligned
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel
from covey_service.runtime.simd import Vector
from covey_service.runtime.validation import require_width

# Metric codes. For unit rows, COSINE (half of SQUARED) is one minus the cosine. HAMMING and GOWER are means
# over the columns that are missing in neither row. UNFUSED_SQUARED is SQUARED without fused multiply-add,
# which is how the k-d tree rounds. HAVERSINE is the great-circle distance between unit rows, in km.
SQUARED, EUCLIDEAN, COSINE, MANHATTAN, HAMMING, GOWER, UNFUSED_SQUARED, HAVERSINE = range(8)
TILE_ROWS = 4
Tile = tuple[Vector, Vector, Vector, Vector]
# Tile steps in one task: about a millisecond.
_TASK_STEPS = 1 << 17


def pack_panels(values: Matrix, padding: float = 0.0) -> Floats:
    """Return `values` as (panel_count, column_count, lane_count), with `padding` in the unused lanes."""
    lane_count = simd.STRIP_BYTES // values.itemsize
    full_panel_count, remainder = divmod(len(values), lane_count)
    panels = allocate_aligned((full_panel_count + bool(remainder), values.shape[1], lane_count), values.dtype)
    panels[:full_panel_count] = (
        values[: full_panel_count * lane_count]
        .reshape(full_panel_count, lane_count, values.shape[1])
        .transpose(0, 2, 1)
    )
    if remainder:
        panels[full_panel_count, :, :remainder] = values[full_panel_count * lane_count :].T
        panels[full_panel_count, :, remainder:] = padding
    return panels


@inline_kernel
def _add_term(metric_code: int, sums: Vector, strip: Vector, value: float) -> Vector:
    difference = strip - value
    if metric_code <= COSINE:
        return simd.fma(difference, difference, sums)
    if metric_code == UNFUSED_SQUARED:
        return sums + difference * difference
    if metric_code == MANHATTAN:
        return sums + simd.absolute(difference)
    # A missing value makes the difference NaN, which `maximum` maps to 0. Category codes differ by 1 or more.
    magnitude = simd.maximum(simd.absolute(difference), 0.0)
    return (
        simd.select_lanes(magnitude > 0.0, sums + 1.0, sums)
        if metric_code == HAMMING
        else sums + simd.minimum(magnitude, 1.0)
    )


@inline_kernel
def accumulate_tile(
    metric_code: int, values: Matrix, row: int, last_row: int, panels: Floats, panel: int
) -> Tile:
    """Sum the per-column terms of rows `row` to `row + 3` against one panel.

    Rows past `last_row` repeat it. Pass a constant `metric_code`, so that only its own arithmetic is compiled
    into the loop.
    """
    column_count = values.shape[1]
    a = b = c = d = simd.zero_strip(panels)
    lane_count = simd.get_lane_count(a)
    offset_a, offset_b = row * column_count, min(row + 1, last_row) * column_count
    offset_c, offset_d = min(row + 2, last_row) * column_count, min(row + 3, last_row) * column_count
    for column in range(column_count):
        strip = simd.load_strip(panels, (panel * column_count + column) * lane_count)
        a = _add_term(metric_code, a, strip, simd.load_scalar(values, offset_a + column))
        b = _add_term(metric_code, b, strip, simd.load_scalar(values, offset_b + column))
        c = _add_term(metric_code, c, strip, simd.load_scalar(values, offset_c + column))
        d = _add_term(metric_code, d, strip, simd.load_scalar(values, offset_d + column))
    return a, b, c, d


@inline_kernel
def _finalize_distances(
    metric_code: int, sums: Vector, values: Matrix, row: int, panels: Floats, panel: int
) -> Vector:
    if metric_code == EUCLIDEAN:
        return simd.sqrt(sums)
    if metric_code == COSINE:
        return sums * 0.5
    if metric_code != HAMMING and metric_code != GOWER:
        return sums
    column_count = values.shape[1]
    common_counts = simd.zero_strip(panels)
    for column in range(column_count):
        if not np.isnan(values[row, column]):
            strip = simd.load_strip(panels, (panel * column_count + column) * simd.get_lane_count(sums))
            common_counts = simd.select_lanes(strip == strip, common_counts + 1.0, common_counts)
    # Rows with no column in common are at the maximum distance.
    return simd.select_lanes(common_counts > 0.0, sums / common_counts, 1.0)


@kernel
def compute_distances(
    metric_code: int,
    values: Matrix,
    start: int,
    stop: int,
    panels: Floats,
    panel_start: int,
    panel_stop: int,
    out: Floats,
) -> None:
    """Write the distances from rows `start:stop` to panels `panel_start:panel_stop` to the top left of `out`.

    Whole strips are written, padding lanes included.
    """
    lane_count, stride = simd.get_lane_count(simd.zero_strip(panels)), out.shape[1]
    for row in range(start, stop, TILE_ROWS):
        if metric_code == EUCLIDEAN and row + TILE_ROWS <= stop:  # the common case, with no branch per tile
            for panel in range(panel_start, panel_stop):
                tile = accumulate_tile(SQUARED, values, row, row + TILE_ROWS - 1, panels, panel)
                index = (row - start) * stride + (panel - panel_start) * lane_count
                for offset in range(TILE_ROWS):
                    simd.store_vector(out, index + offset * stride, simd.sqrt(tile[offset]))
            continue
        for panel in range(panel_start, panel_stop):
            if metric_code <= COSINE or metric_code == HAVERSINE:
                tile = accumulate_tile(SQUARED, values, row, stop - 1, panels, panel)
            elif metric_code == MANHATTAN:
                tile = accumulate_tile(MANHATTAN, values, row, stop - 1, panels, panel)
            elif metric_code == UNFUSED_SQUARED:
                tile = accumulate_tile(UNFUSED_SQUARED, values, row, stop - 1, panels, panel)
            elif metric_code == HAMMING:
                tile = accumulate_tile(HAMMING, values, row, stop - 1, panels, panel)
            else:
                tile = accumulate_tile(GOWER, values, row, stop - 1, panels, panel)
            for offset in range(min(TILE_ROWS, stop - row)):
                distances = _finalize_distances(
                    metric_code, tile[offset], values, row + offset, panels, panel
                )
                simd.store_vector(
                    out, (row + offset - start) * stride + (panel - panel_start) * lane_count, distances
                )
    if metric_code == HAVERSINE:
        for row in range(stop - start):
            for column in range((panel_stop - panel_start) * lane_count):
                if out[row, column] < np.inf:  # infinite padding stays infinite
                    out[row, column] = convert_squared_chords(out[row, column])


@kernel
def _find_nearest_rows(
    metric_code: int,
    values: Matrix,
    start: int,
    stop: int,
    panels: Floats,
    packed_row_count: int,
    scratch: Floats,
    indices: Ints,
    distances: Floats,
) -> None:
    lane_count, padded_count = simd.get_vector_lanes(scratch), scratch.shape[1]
    for row in range(start, stop, TILE_ROWS):
        tile_row_count = min(TILE_ROWS, stop - row)
        compute_distances(metric_code, values, row, row + tile_row_count, panels, 0, len(panels), scratch)
        for offset in range(tile_row_count):
            for padding_index in range(packed_row_count, padded_count):
                scratch[offset, padding_index] = np.inf
            minima = simd.load_vector(scratch, offset * padded_count)
            for index in range(lane_count, packed_row_count, lane_count):
                minima = simd.minimum(simd.load_vector(scratch, offset * padded_count + index), minima)
            distance = simd.reduce_min(minima)
            distances[row + offset] = distance
            for index in range(0, packed_row_count, lane_count):
                matches = simd.to_bitmask(
                    simd.load_vector(scratch, offset * padded_count + index) == distance
                )
                if matches:
                    indices[row + offset] = index + simd.count_trailing_zeros(matches)
                    break


def find_nearest(
    metric_code: int, values: Matrix, panels: Floats, packed_row_count: int, execution: ExecutionContext
) -> tuple[Ints, Floats]:
    """Return the index of each row's nearest packed row (the lowest on a tie), and its distance."""
    require_width(values, panels.shape[1])
    indices, distances = np.zeros(len(values), np.int64), np.empty(len(values), values.dtype)

    def search_rows(start: int, stop: int) -> None:
        scratch = np.empty((TILE_ROWS, len(panels) * panels.shape[2]), values.dtype)
        _find_nearest_rows(
            metric_code, values, start, stop, panels, packed_row_count, scratch, indices, distances
        )

    execution.map_blocks(
        search_rows, len(values), TILE_ROWS * max(1, _TASK_STEPS // (len(panels) * (values.shape[1] + 8)))
    )
    return indices, distances
