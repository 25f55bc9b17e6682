"""The distinct rows of a table under a metric: what HDBSCAN and Lumbermark cluster, store and search."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from covey.errors import Reason
from covey_service.engines.base import State, get_state_array
from covey_service.neighbors import knn
from covey_service.neighbors.component_cell_search import MAX_BUCKETS
from covey_service.neighbors.distance_kernels import MANHATTAN, UNFUSED_SQUARED
from covey_service.neighbors.duplicates import find_first_occurrences
from covey_service.neighbors.metrics import METRIC_CODES, FittedMetric, convert_squared_distances
from covey_service.neighbors.neighbor_graph import NeighborGraph
from covey_service.neighbors.reachability import MAX_TREE_COLUMNS, ReachabilityTree, build_reachability_tree
from covey_service.runtime.arrays import MAX_MAGNITUDE, Array, Features, Floats, Ints, Matrix, as_float64
from covey_service.runtime.execution import THREAD_COUNT, ExecutionContext
from covey_service.runtime.validation import require

METRICS = ("euclidean", "manhattan", "cosine", "haversine")


class DistinctRows(NamedTuple):
    """A table with its duplicate rows merged, in order of first occurrence."""

    rows: Matrix  # as given
    points: Matrix  # float64, as the metric transforms them
    weights: Floats | None  # the total of each row's copies; None means that all are 1
    inverse: Ints | None  # the distinct row of each row of the table; None if there are no duplicates

    def get_weights(self) -> Floats:
        return np.ones(len(self.rows)) if self.weights is None else self.weights

    def expand_values(self, values: Array) -> Array:
        """Convert one value per distinct row to one per row of the table."""
        return values if self.inverse is None else values.take(self.inverse)


@dataclass(frozen=True)
class MetricSpace:
    """One of METRICS. Its results are in the metric's own units."""

    metric: str

    @property
    def _ranking_code(self) -> int:
        """The distance of `distance_kernels` that orders pairs of transformed rows as the metric does."""
        return MANHATTAN if self.metric == "manhattan" else UNFUSED_SQUARED

    def transform_rows(self, values: Matrix) -> Matrix:
        return FittedMetric(self.metric, np.empty((0, values.shape[1]))).transform_rows(as_float64(values))

    def _convert_distances(self, distances: Floats) -> Floats:
        if self.metric == "manhattan":
            return distances
        return convert_squared_distances(METRIC_CODES[self.metric], distances)

    def merge_duplicates(self, data: Features, execution: ExecutionContext) -> DistinctRows:
        points = self.transform_rows(data.values)
        first_occurrences = find_first_occurrences(points, execution)
        is_first = first_occurrences == np.arange(len(points))
        if is_first.all():
            return DistinctRows(data.values.copy(), points, data.weights, None)
        inverse = (np.cumsum(is_first) - 1).take(first_occurrences)
        weights = as_float64(np.bincount(inverse, data.weights))
        return DistinctRows(data.values[is_first], points[is_first], weights, inverse)

    def build_tree(
        self, distinct: DistinctRows, min_points: int, execution: ExecutionContext
    ) -> ReachabilityTree:
        edges, core_distances = build_reachability_tree(
            self._ranking_code, distinct.points, distinct.weights, min_points, execution
        )
        return ReachabilityTree(
            edges._replace(weights=self._convert_distances(edges.weights)),
            self._convert_distances(core_distances),
        )

    def create_index(self, rows: Matrix, execution: ExecutionContext) -> knn.NearestRowSearch:
        return knn.NearestRowSearch(self._ranking_code, self.transform_rows(rows), execution)

    def search_index(
        self, index: knn.NearestRowSearch, points: Matrix, k: int, execution: ExecutionContext
    ) -> NeighborGraph:
        """Return the `k` nearest indexed rows to each of `points`, which are already transformed."""
        graph = index.search(points, k, execution)
        return graph._replace(distances=self._convert_distances(graph.distances))


def get_state_rows(state: State) -> Matrix:
    """Return the validated training rows of a fitted model."""
    rows = get_state_array(state, "rows", "f", None, None)
    require(
        rows.size > 0 and float(np.abs(rows).max()) <= MAX_MAGNITUDE,
        "the model's rows array is empty or has a value out of range",
        reason=Reason.INVALID_MODEL,
    )
    return rows


def estimate_tree_memory(row_count: int, column_count: int) -> int:
    """Return an upper bound on the bytes for the distinct rows, their tree, and the per-row results."""
    if column_count <= MAX_TREE_COLUMNS:
        return (row_count + 256) * (512 + 80 * column_count + THREAD_COUNT * 96) + THREAD_COUNT * (4 << 20)
    task_bytes = (4 << 20) + 256 * (16 * column_count + 64 * int(row_count**0.5))
    return (row_count + 256) * (512 + 4 * MAX_BUCKETS + 64 * column_count) + THREAD_COUNT * task_bytes
