"""Float32 lower bounds on distances, one register tile at a time, and the exact recheck of those that pass.

Rows are centered, scaled by a power of two and rounded to float32. With u = 2^-24 and d columns:

- Half the squared distance is S - x·y, where S = (|x|² + |y|²) / 2. Rounding the rows changes x·y by at most
  2uS, and summing d products onto |y|² / 2 errs by at most about 2(d + 1)uS, because |x·y| <= S.
- The Manhattan distance is at most S = |x|₁ + |y|₁, and errs by at most about (d + 2)uS.

Each row's term is lowered by its share of (exp(2(d + 8)u) - 1)S, which also covers the higher-order errors
and the rounding of the exact distance, and by a constant that covers underflow. So a tile never
overestimates a distance, and never rejects a neighbor.
"""

import math
from typing import NamedTuple

import numpy as np

from covey_service.neighbors.distance_kernels import MANHATTAN, Tile
from covey_service.neighbors.neighbor_graph import NeighborGraph, insert_neighbor, is_before_entry
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

PANEL_SLOTS = simd.STRIP_BYTES // 4
MAX_EXPONENT = 40  # of a scaled coordinate, so that sums of squares are finite in float32
_MAX_COORDINATE = 2.0**MAX_EXPONENT
_UNDERFLOW_MARGIN = 2.0**-90
_CHUNK_VALUES = 1 << 15  # the panels that every query reads in turn stay in the cache


class PackedCells(NamedTuple):
    """Rows in panels of PANEL_SLOTS slots. Cell i has the panels `panel_starts[i]:panel_starts[i + 1]`."""

    metric_code: int  # UNFUSED_SQUARED or MANHATTAN
    unit: float  # a tile's lower bound is on the distance times this
    points: Matrix  # (row_count, column_count) float64, for the recheck
    panels: Floats  # (panel_count, column_count, PANEL_SLOTS) float32
    panel_starts: Ints
    rows: Ints  # by slot
    negated_terms: Floats  # by slot, float32; NaN in an empty slot
    groups: Ints  # by slot, int32: a query skips its own group
    core_distances: Floats  # by slot: a distance is raised to those of both rows


class QueryBlock(NamedTuple):
    values: Matrix  # (query_count, column_count) float64
    scaled: Floats  # the same in float32, centered and scaled
    terms: Floats
    groups: Ints
    core_distances: Floats
    cell_bounds: Floats  # (query_count, cell_count): lower bounds on the distance; NaN skips the cell
    tile_bounds: Floats  # the same shape, initially inf: receives the least lower bound in each scanned cell
    first_cells: Ints  # the cell that each query scans first
    cell_order: Ints  # the order of the other cells


@kernel
def scale_rows(
    metric_code: int, values: Matrix, center: Floats, scale: float, scaled: Floats, terms: Floats
) -> None:
    """Fill float32 `scaled` and each row's term. Clipping only moves a query closer to the indexed rows."""
    column_count = values.shape[1]
    relative_error = math.expm1((column_count + 8) * 2.0**-23)
    for row in range(len(values)):
        sums = simd.zero_vector(values)
        for column in range(0, column_count, simd.get_lane_count(sums)):
            offset, count = row * column_count + column, column_count - column
            vector = simd.load_masked(values, offset, count) - simd.load_masked(center, column, count)
            vector = simd.maximum(simd.minimum(vector * scale, _MAX_COORDINATE), -_MAX_COORDINATE)
            simd.store_masked(scaled, offset, simd.convert_like(vector, scaled), count)
            sums += simd.absolute(vector) if metric_code == MANHATTAN else vector * vector
        factor = -relative_error if metric_code == MANHATTAN else (1 - relative_error) / 2
        terms[row] = simd.reduce_sum(sums) * factor - _UNDERFLOW_MARGIN


@inline_kernel
def _compute_exact_distance(cells: PackedCells, values: Matrix, query: int, row: int) -> float:
    total, column_count = 0.0, values.shape[1]
    for column in range(column_count):
        difference = simd.load_scalar(values, query * column_count + column) - simd.load_scalar(
            cells.points, row * column_count + column
        )
        total += abs(difference) if cells.metric_code == MANHATTAN else difference * difference
    return total


@inline_kernel
def _add_term(is_manhattan: bool, sums: simd.Vector, strip: simd.Vector, value: float) -> simd.Vector:
    return sums - simd.absolute(strip - value) if is_manhattan else simd.fma(strip, value, sums)


@inline_kernel
def _accumulate_tile(
    is_manhattan: bool, cells: PackedCells, panel: int, scaled: Floats, queries: tuple[int, int, int, int]
) -> Tile:
    """Return, for four queries and one panel, the sums to subtract from their terms."""
    column_count = scaled.shape[1]
    a = b = c = d = simd.load_strip(cells.negated_terms, panel * PANEL_SLOTS)
    for column in range(column_count):
        strip = simd.load_strip(cells.panels, (panel * column_count + column) * PANEL_SLOTS)
        a = _add_term(is_manhattan, a, strip, simd.load_scalar(scaled, queries[0] * column_count + column))
        b = _add_term(is_manhattan, b, strip, simd.load_scalar(scaled, queries[1] * column_count + column))
        c = _add_term(is_manhattan, c, strip, simd.load_scalar(scaled, queries[2] * column_count + column))
        d = _add_term(is_manhattan, d, strip, simd.load_scalar(scaled, queries[3] * column_count + column))
    return a, b, c, d


@inline_kernel
def _get_threshold(cells: PackedCells, block: QueryBlock, graph: NeighborGraph, query: int) -> float:
    """Return the least sum of a candidate. Rounding is monotonic, so the conversion to float32 loses none."""
    upper_bound = simd.load_scalar(graph.distances, (query + 1) * graph.distances.shape[1] - 1)
    return np.float32(simd.load_scalar(block.terms, query) - upper_bound * cells.unit)  # type: ignore[return-value]


@inline_kernel
def _insert_candidates(
    cells: PackedCells,
    block: QueryBlock,
    graph: NeighborGraph,
    is_exact: bool,
    query: int,
    panel: int,
    sums: simd.Vector,
) -> None:
    groups = simd.load_strip(cells.groups, panel * PANEL_SLOTS)
    candidates = simd.to_bitmask(
        (sums >= _get_threshold(cells, block, graph, query))
        & (groups != simd.load_scalar(block.groups, query))
    )
    while candidates:
        lane = simd.count_trailing_zeros(candidates)
        candidates &= candidates - 1
        row = simd.load_scalar(cells.rows, panel * PANEL_SLOTS + lane)
        distance = max(
            (simd.load_scalar(block.terms, query) - simd.extract_lane(sums, lane)) * (1 / cells.unit),
            simd.load_scalar(block.core_distances, query),
            simd.load_scalar(cells.core_distances, panel * PANEL_SLOTS + lane),
        )
        if is_exact and is_before_entry(graph, (query + 1) * graph.distances.shape[1] - 1, row, distance):
            distance = max(distance, _compute_exact_distance(cells, block.values, query, row))
        insert_neighbor(graph, query, row, distance)


@subkernel
def _scan_panels(
    cells: PackedCells,
    block: QueryBlock,
    graph: NeighborGraph,
    is_exact: bool,
    queries: Ints,
    cell: int,
    panel_start: int,
    panel_stop: int,
) -> None:
    last = len(queries) - 1
    for first in range(0, len(queries), 4):
        tile_queries = (
            queries[first],
            queries[min(first + 1, last)],
            queries[min(first + 2, last)],
            queries[min(first + 3, last)],
        )
        a = b = c = d = simd.broadcast_like(simd.zero_strip(cells.panels), -np.inf)
        for panel in range(panel_start, panel_stop):
            if cells.metric_code == MANHATTAN:
                tile = _accumulate_tile(True, cells, panel, block.scaled, tile_queries)
            else:
                tile = _accumulate_tile(False, cells, panel, block.scaled, tile_queries)
            a, b = simd.maximum(tile[0], a), simd.maximum(tile[1], b)
            c, d = simd.maximum(tile[2], c), simd.maximum(tile[3], d)
            if simd.to_bitmask(
                (tile[0] >= _get_threshold(cells, block, graph, tile_queries[0]))
                | (tile[1] >= _get_threshold(cells, block, graph, tile_queries[1]))
                | (tile[2] >= _get_threshold(cells, block, graph, tile_queries[2]))
                | (tile[3] >= _get_threshold(cells, block, graph, tile_queries[3]))
            ):
                for offset in range(min(4, len(queries) - first)):
                    _insert_candidates(
                        cells, block, graph, is_exact, queries[first + offset], panel, tile[offset]
                    )
        maxima = (simd.reduce_max(a), simd.reduce_max(b), simd.reduce_max(c), simd.reduce_max(d))
        for offset in range(4):
            query = tile_queries[offset]
            lower_bound = (simd.load_scalar(block.terms, query) - maxima[offset]) * (1 / cells.unit)
            entry = query * block.tile_bounds.shape[1] + cell
            simd.store_scalar(
                block.tile_bounds, entry, min(simd.load_scalar(block.tile_bounds, entry), lower_bound)
            )


@kernel
def scan_cells(
    cells: PackedCells, block: QueryBlock, graph: NeighborGraph, is_exact: bool, selected_queries: Ints
) -> None:
    """Fill `graph`, whose initial distances are upper bounds. `selected_queries` is a scratch buffer.

    Unless `is_exact`, rows are ranked by their lower bounds, which `graph` then holds as distances.
    """
    chunk_size = max(1, _CHUNK_VALUES // cells.panels[0].size)
    for is_first_cell in (True, False):
        for cell in block.cell_order:
            selected_count = 0
            for query in range(len(block.values)):
                selected_queries[np.uint64(selected_count)] = query
                selected_count += ((block.first_cells[query] == cell) == is_first_cell) & (
                    block.cell_bounds[query, cell] <= graph.distances[query, -1]
                )
            panel_stop = cells.panel_starts[cell + 1]
            for panel in range(cells.panel_starts[cell], panel_stop, chunk_size):
                queries = selected_queries[:selected_count]
                _scan_panels(
                    cells, block, graph, is_exact, queries, cell, panel, min(panel + chunk_size, panel_stop)
                )


@kernel
def recheck_candidates(cells: PackedCells, values: Matrix, candidates: Ints, graph: NeighborGraph) -> None:
    """Insert each query's `candidates`, (query_count, any), into `graph` at their exact distances."""
    for query in range(len(values)):
        for row in candidates[query]:
            if row >= 0:
                insert_neighbor(graph, query, row, _compute_exact_distance(cells, values, query, row))
