"""Exact k-nearest-neighbor search: by k-d tree in few columns, and by float32 or float64 tiles otherwise.

Ties are broken by row index, so results do not depend on the thread count. Memory is linear in the input
and the result.
"""

import numpy as np

from covey_service.neighbors.cell_search import CellSearch
from covey_service.neighbors.distance_kernels import MANHATTAN, SQUARED, UNFUSED_SQUARED
from covey_service.neighbors.metrics import SQUARED_RANKED_CODES, convert_squared_distances
from covey_service.neighbors.neighbor_graph import NeighborGraph
from covey_service.neighbors.tile_search import TileSearch
from covey_service.neighbors.tree_search import TreeSearch
from covey_service.runtime.arrays import Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require_range

_MIN_INDEXED_ROWS = 512
_MIN_CELL_COLUMNS = 8


class NearestRowSearch:
    """An index over `points`, (row_count, column_count) with at least one row. Thread-safe.

    `metric_code` is one of those of `distance_kernels`; points and queries must already have been through
    `FittedMetric.transform_rows`. Distances are computed in float64.
    """

    def __init__(self, metric_code: int, points: Matrix, execution: ExecutionContext) -> None:
        row_count, column_count = points.shape
        self._metric_code = metric_code
        # Ranking by squared distance saves a square root per pair.
        ranking_code = SQUARED if metric_code in SQUARED_RANKED_CODES else metric_code
        self._index: CellSearch | TreeSearch | TileSearch
        if row_count >= _MIN_INDEXED_ROWS and (
            metric_code == MANHATTAN or (metric_code == UNFUSED_SQUARED and column_count >= _MIN_CELL_COLUMNS)
        ):
            self._index = CellSearch(metric_code, points, execution)
        elif ranking_code in (SQUARED, UNFUSED_SQUARED) and row_count >= max(
            _MIN_INDEXED_ROWS, 4 << column_count
        ):
            self._index = TreeSearch(points, np.full(row_count, np.inf), 1.0, execution)
        else:
            self._index = TileSearch(ranking_code, points)

    def search(self, queries: Matrix, k: int, execution: ExecutionContext) -> NeighborGraph:
        """Return the `k` nearest points to each row of `queries`, (query_count, column_count)."""
        require_range("k", k, 1)
        graph = self._index.find_k_nearest(queries, k, execution)
        if self._metric_code in SQUARED_RANKED_CODES:
            graph.distances[:] = convert_squared_distances(self._metric_code, graph.distances)
        return graph


def find_k_nearest(
    points: Matrix, k: int, execution: ExecutionContext, queries: Matrix | None = None
) -> NeighborGraph:
    """Return the `k` rows of `points` nearest to each row of `queries`, with their Euclidean distances.

    `points` is (row_count, column_count) with at least one row, and `queries` is (query_count, column_count);
    both are finite, in any memory layout. Without `queries` the result is the k-nearest-neighbor graph of
    `points`, in which a row counts as its own neighbor, at distance 0. If `k` exceeds row_count, the result
    is padded with NO_NEIGHBOR at an infinite distance.

    Squared differences are summed in float64 in column order, so tree and tiles give the same bits.
    """
    index = NearestRowSearch(UNFUSED_SQUARED, points, execution)
    graph = index.search(points if queries is None else queries, k, execution)
    np.sqrt(graph.distances, out=graph.distances)
    return graph


def warm_up(execution: ExecutionContext) -> None:
    """Compile the kernels of the tile, tree and cell searches."""
    for row_count, k in ((2, 1), (2, 2), (_MIN_INDEXED_ROWS, 1)):
        find_k_nearest(np.arange(float(row_count))[:, None], k, execution)
    find_k_nearest(np.zeros((_MIN_INDEXED_ROWS, _MIN_CELL_COLUMNS)), 1, execution)
