"""The searches of the mutual reachability tree in many columns.

The initial search compares most pairs of rows. It records each row's least lower bound in each cell, so that
the searches for other components scan only the few cells that can hold the nearest row.
"""

import numpy as np

from covey_service.neighbors import product_tiles
from covey_service.neighbors.cell_search import CellSearch
from covey_service.neighbors.cluster_index import MIXED_GROUPS
from covey_service.neighbors.neighbor_graph import NeighborGraph
from covey_service.neighbors.neighbor_lists import END_OF_LIST, SEARCH_STAGE, NeighborLists
from covey_service.neighbors.product_tiles import PANEL_SLOTS
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext

MAX_BUCKETS = 256  # further cells share a row's recorded bounds, which keeps memory linear
_NEIGHBOR_COUNT = 2


class ComponentCellSearch:
    """Searches among the rows that `index` holds. Call `search_rows` for every row first."""

    def __init__(self, index: CellSearch) -> None:
        self._index = index
        cell_count = len(index.cells.panel_starts) - 1
        self._cell_buckets = np.arange(cell_count) * min(cell_count, MAX_BUCKETS) // cell_count
        self._bucket_starts = np.unique(self._cell_buckets, return_index=True)[1]
        # In the units of the tiles, which float32 can represent.
        self._recorded_bounds = np.empty((len(index.cells.points), len(self._bucket_starts)), np.float32)

    def search_rows(self, rows: Ints, width: int) -> NeighborGraph:
        """Return the `width` nearest rows to each of `rows`, itself included. Thread-safe."""
        block = self._index.create_block(self._index.cells.points.take(rows, axis=0))
        graph = self._index.search_block(block, width)
        bounds = np.where(block.tile_bounds < np.inf, block.tile_bounds, block.cell_bounds)
        if len(self._cell_buckets) > MAX_BUCKETS:
            bounds = np.minimum.reduceat(bounds, self._bucket_starts, axis=1)
        # The margins exceed the error of rounding to float32.
        self._recorded_bounds[rows] = bounds * (self._index.cells.unit * (1 - 2.0**-22)) - 2.0**-120
        return graph

    def search_components(
        self,
        core_distances: Floats,
        lists: NeighborLists,
        execution: ExecutionContext,
        query_rows: Ints,
        components: Ints,
        upper_bounds: Floats,
    ) -> None:
        """Fill the lists of `query_rows` with the nearest rows of other components, by mutual reachability.

        `core_distances` and `components` have one entry per row. A list extends at least to its entry of
        `upper_bounds`.
        """
        cells = self._index.cells
        cells = cells._replace(
            groups=components.take(cells.rows).astype(np.int32),
            core_distances=core_distances.take(cells.rows),
        )
        first_slots = cells.panel_starts[:-1] * PANEL_SLOTS
        cell_groups = np.minimum.reduceat(cells.groups, first_slots)
        cell_groups[cell_groups != np.maximum.reduceat(cells.groups, first_slots)] = MIXED_GROUPS

        def search_block(start: int, stop: int) -> None:
            execution.report_progress(SEARCH_STAGE, start, len(query_rows) - start)
            rows, limits = query_rows[start:stop], upper_bounds[start:stop]
            bounds = self._recorded_bounds[rows][:, self._cell_buckets] / np.float64(cells.unit)
            bounds[components[rows, None] == cell_groups] = np.inf
            # A row whose bounds all exceed its limit needs no search.
            lower_bounds = np.maximum(bounds.min(axis=1), core_distances[rows])
            lists.ids[rows, 0], lists.distances[rows, 0] = END_OF_LIST, lower_bounds
            rows, bounds, limits = (array[lower_bounds < limits] for array in (rows, bounds, limits))
            if not len(rows):
                return
            block = self._index.create_block(cells.points.take(rows, axis=0))
            block.groups[:], block.core_distances[:] = components[rows], core_distances[rows]
            np.maximum(bounds, block.cell_bounds, out=bounds)
            is_distant = bounds >= limits[:, None]
            block.first_cells[:], block.cell_bounds[:] = (
                bounds.argmin(axis=1),
                np.where(is_distant, np.nan, bounds),
            )
            graph = NeighborGraph.create_empty(len(rows), _NEIGHBOR_COUNT)
            graph.distances[:] = np.where(is_distant, bounds, np.inf).min(axis=1, keepdims=True)
            product_tiles.scan_cells(cells, block, graph, True, np.empty(len(rows), np.int64))
            lists.ids[rows, :_NEIGHBOR_COUNT], lists.distances[rows, :_NEIGHBOR_COUNT] = graph
            lists.ids[rows, _NEIGHBOR_COUNT] = END_OF_LIST
            lists.distances[rows, _NEIGHBOR_COUNT] = graph.distances[:, -1]

        execution.map_blocks(search_block, len(query_rows), self._index.task_size)
