"""Exact neighbor search in many columns: float32 tiles over the cells of a Voronoi partition.

The triangle inequality on a cell's center and radius skips distant cells, and `product_tiles` scans the
others. The partition affects only the time, never the distances.
"""

import math

import numpy as np

from covey_service.neighbors import distance_kernels, product_tiles
from covey_service.neighbors.distance_kernels import EUCLIDEAN, MANHATTAN
from covey_service.neighbors.neighbor_graph import NO_NEIGHBOR, NeighborGraph
from covey_service.neighbors.product_tiles import PANEL_SLOTS, PackedCells, QueryBlock
from covey_service.runtime.arrays import Floats, Ints, Matrix, allocate_aligned, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require_width

_MIN_CELL_ROWS = 128
_MAX_SCALE_EXPONENT = 400
_ROUNDING_MARGIN, _UNDERFLOW_MARGIN = 1e-9, 1e-150
_SPARE_CANDIDATES = 3  # beyond k, so that the recheck usually proves the k nearest
_TASK_VALUES = 1 << 32  # the products that one task computes if no cell is skipped
_MIN_TASK_QUERIES, _MAX_TASK_QUERIES = 16, 256
_NO_GROUP = -1


class CellSearch:
    """An index over `points`, (row_count, column_count) with at least one row. Thread-safe.

    `metric_code` is UNFUSED_SQUARED or MANHATTAN. Distances have the same bits as in `distance_kernels`.
    """

    def __init__(self, metric_code: int, points: Matrix, execution: ExecutionContext) -> None:
        points = as_float64(points)
        row_count, column_count = points.shape
        self._metric_code = metric_code
        self._radius_code = MANHATTAN if metric_code == MANHATTAN else EUCLIDEAN
        self.task_size = max(_MIN_TASK_QUERIES, min(_MAX_TASK_QUERIES, _TASK_VALUES // points.size))
        cell_count = max(1, row_count // max(_MIN_CELL_ROWS, math.isqrt(row_count)))
        seeds = points[np.random.default_rng(0).choice(row_count, cell_count, replace=False)]
        self._center = np.median(seeds, axis=0)
        extent = max(points.max() - self._center.min(), self._center.max() - points.min())
        self._scale = 2.0 ** min(product_tiles.MAX_EXPONENT - math.frexp(extent)[1], _MAX_SCALE_EXPONENT)
        assignments, _ = distance_kernels.find_nearest(
            self._radius_code, points, distance_kernels.pack_panels(seeds), cell_count, execution
        )
        self.ordered_rows = np.argsort(assignments, kind="stable")  # adjacent rows are near each other
        cell_sizes = np.unique(assignments, return_counts=True)[1]
        cell_rows = np.split(self.ordered_rows, np.cumsum(cell_sizes)[:-1])
        panel_starts = np.append(0, np.cumsum(-(-cell_sizes // PANEL_SLOTS)))
        slot_count = panel_starts[-1] * PANEL_SLOTS
        self.cells = PackedCells(
            metric_code,
            self._scale if metric_code == MANHATTAN else self._scale**2 / 2,
            points,
            allocate_aligned((panel_starts[-1], column_count, PANEL_SLOTS), np.float32),
            panel_starts,
            np.empty(slot_count, np.int64),
            np.full(slot_count, np.nan, np.float32),
            np.zeros(slot_count, np.int32),
            np.zeros(slot_count),
        )
        spheres = execution.map_tasks(
            lambda cell: self._pack_cell(cell, cell_rows[cell]), range(len(cell_rows))
        )
        self._center_panels = distance_kernels.pack_panels(np.array([center for center, _ in spheres]))
        self._radii = np.array([radius for _, radius in spheres]) * (1 + _ROUNDING_MARGIN) + _UNDERFLOW_MARGIN

    def _scale_rows(self, values: Matrix) -> tuple[Floats, Floats]:
        scaled, terms = np.empty(values.shape, np.float32), np.empty(len(values))
        product_tiles.scale_rows(self._metric_code, values, self._center, self._scale, scaled, terms)
        return scaled, terms

    def _pack_cell(self, cell: int, rows: Ints) -> tuple[Floats, float]:
        """Fill the cell's slots with `rows`, and return its center and radius."""
        cells, values = self.cells, self.cells.points.take(rows, axis=0)
        start, stop = cells.panel_starts[cell : cell + 2]
        scaled, terms = self._scale_rows(values)
        cells.panels[start:stop] = distance_kernels.pack_panels(scaled)
        cells.rows[start * PANEL_SLOTS : stop * PANEL_SLOTS] = rows[0]
        cells.rows[start * PANEL_SLOTS :][: len(rows)] = rows
        cells.negated_terms[start * PANEL_SLOTS :][: len(rows)] = -terms
        center = values.mean(axis=0)
        values -= center
        if self._metric_code == MANHATTAN:
            return center, np.abs(values, out=values).sum(axis=1).max()
        return center, math.sqrt(np.einsum("ij,ij->i", values, values).max())

    def create_block(self, queries: Matrix) -> QueryBlock:
        """Prepare at most `task_size` float64 `queries`, in no group and with core distances of 0."""
        panels, query_count = self._center_panels, len(queries)
        distances = np.empty((query_count, len(panels) * panels.shape[2]))
        distance_kernels.compute_distances(
            self._radius_code, queries, 0, query_count, panels, 0, len(panels), distances
        )
        distances = distances[:, : len(self._radii)]
        cell_bounds = np.maximum(distances * (1 - _ROUNDING_MARGIN) - self._radii, 0.0)
        return QueryBlock(
            queries,
            *self._scale_rows(queries),
            np.full(query_count, _NO_GROUP, np.int32),
            np.zeros(query_count),
            cell_bounds if self._metric_code == MANHATTAN else np.square(cell_bounds, out=cell_bounds),
            np.full(distances.shape, np.inf),
            distances.argmin(axis=1),
            distances.min(axis=0).argsort(),
        )

    def search_block(self, block: QueryBlock, k: int) -> NeighborGraph:
        """Return the `k` nearest rows to each query of a new `block`, and fill its `tile_bounds`."""
        queries, scratch = block.values, np.empty(len(block.values), np.int64)
        candidates = NeighborGraph.create_empty(len(queries), k + _SPARE_CANDIDATES)
        product_tiles.scan_cells(self.cells, block, candidates, False, scratch)
        graph = NeighborGraph.create_empty(len(queries), k)
        product_tiles.recheck_candidates(self.cells, queries, candidates.indices, graph)
        # No other row is nearer than the last candidate's lower bound. Where that proves too little, as on
        # a tie, scan again and recheck every row that may be within the k-th distance.
        is_proven = graph.distances[:, -1] < candidates.distances[:, -1]
        if not is_proven.all():
            block = block._replace(cell_bounds=np.where(is_proven[:, None], np.nan, block.cell_bounds))
            graph.indices[~is_proven] = NO_NEIGHBOR
            graph.distances[~is_proven] = graph.distances[~is_proven, -1:]
            product_tiles.scan_cells(self.cells, block, graph, True, scratch)
        return graph

    def find_k_nearest(self, queries: Matrix, k: int, execution: ExecutionContext) -> NeighborGraph:
        """Return each query's `k` nearest rows. A missing neighbor is at an infinite distance."""
        require_width(queries, len(self._center))
        queries = as_float64(queries)
        if queries is self.cells.points:
            order = self.ordered_rows
        else:  # queries in one block should need the same cells
            order = distance_kernels.find_nearest(
                self._radius_code, queries, self._center_panels, len(self._radii), execution
            )[0].argsort()
        graph = NeighborGraph.create_empty(len(queries), k)

        def search_queries(start: int, stop: int) -> None:
            rows = order[start:stop]
            block = self.create_block(queries.take(rows, axis=0))
            graph.indices[rows], graph.distances[rows] = self.search_block(block, k)

        execution.map_blocks(search_queries, len(queries), self.task_size)
        return graph
