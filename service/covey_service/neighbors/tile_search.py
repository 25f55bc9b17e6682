"""Exact k-nearest-neighbor search by brute force: for any metric, and for too many columns for a tree."""

from collections.abc import Iterator

import numpy as np

from covey_service.neighbors import distance_kernels
from covey_service.neighbors.neighbor_graph import NeighborGraph, insert_neighbor
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, allocate_aligned, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel
from covey_service.runtime.validation import require_width

_BLOCK_VALUES = 1 << 16  # a block's panels, and its distances, stay in the cache
_MIN_TASK_VALUES, _MAX_TASK_VALUES = 1 << 22, 1 << 30
_MAX_TASK_QUERIES = 1024


@kernel
def _select_neighbors(block: Floats, start: int, stop: int, graph: NeighborGraph, first_query: int) -> None:
    """Update `graph` with `block`, the distances from the queries from `first_query` to rows `start:stop`."""
    for offset in range(len(block)):
        query = first_query + offset
        upper_bound = graph.distances[query, -1]
        for row in range(start, stop, simd.get_vector_lanes(block)):
            distances = simd.load_vector(block, offset * block.shape[1] + row - start)
            # Rows arrive in ascending order, so one that ties with the k-th neighbor cannot replace it.
            candidates = simd.to_bitmask(
                (distances < upper_bound) & (simd.get_lane_indices(distances) < stop - row)
            )
            while candidates:
                lane = simd.count_trailing_zeros(candidates)
                candidates &= candidates - 1
                upper_bound = insert_neighbor(graph, query, row + lane, simd.extract_lane(distances, lane))


class TileSearch:
    """`points`, (row_count, column_count) with at least one row, packed into float64 panels. Thread-safe.

    `metric_code` is one of those of `distance_kernels`.
    """

    def __init__(self, metric_code: int, points: Matrix) -> None:
        self._metric_code = metric_code
        self._panels = distance_kernels.pack_panels(as_float64(points))
        self.row_count = len(points)
        self.padded_row_count = len(self._panels) * self._panels.shape[2]
        # Queries per task: enough to repay a task's overhead, and few enough for prompt cancellation.
        self.task_size = max(
            distance_kernels.TILE_ROWS,
            min(_MAX_TASK_QUERIES, _MIN_TASK_VALUES // (self._panels.size + 8 * self.padded_row_count)),
            min(64, _MAX_TASK_VALUES // self._panels.size),
        )

    def pad_values(self, values: Floats | Ints, fill_value: float) -> Floats:
        """Extend `values`, one per row, to `padded_row_count` floats."""
        return np.concatenate([values, np.full(self.padded_row_count - len(values), fill_value)])

    def iter_distance_blocks(self, queries: Matrix, row_count: int) -> Iterator[tuple[Floats, int, int]]:
        """Yield `(block, start, stop)`: the distances from float64 `queries` to rows `start:stop`.

        The blocks cover the first `row_count` rows, rounded up to whole panels, and share one buffer.
        """
        _, column_count, lane_count = self._panels.shape
        panel_count = -(-row_count // lane_count)
        block_panels = max(1, _BLOCK_VALUES // (lane_count * max(len(queries), column_count)))
        block = allocate_aligned((len(queries), min(block_panels, panel_count) * lane_count), np.float64)
        for start in range(0, panel_count, block_panels):
            stop = min(start + block_panels, panel_count)
            distance_kernels.compute_distances(
                self._metric_code, queries, 0, len(queries), self._panels, start, stop, block
            )
            yield block, start * lane_count, stop * lane_count

    def find_k_nearest(self, queries: Matrix, k: int, execution: ExecutionContext) -> NeighborGraph:
        """Return each query's `k` nearest rows. A missing neighbor is at an infinite distance."""
        require_width(queries, self._panels.shape[1])
        queries = as_float64(queries)
        if k == 1:  # a vectorized argmin needs no insertion
            indices, distances = distance_kernels.find_nearest(
                self._metric_code, queries, self._panels, self.row_count, execution
            )
            return NeighborGraph(indices[:, None], distances[:, None])
        graph = NeighborGraph.create_empty(len(queries), k)

        def search_queries(first: int, last: int) -> None:
            for block, start, stop in self.iter_distance_blocks(queries[first:last], self.row_count):
                _select_neighbors(block, start, min(stop, self.row_count), graph, first)

        execution.map_blocks(search_queries, len(queries), self.task_size)
        return graph
