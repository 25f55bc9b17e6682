"""The Lumbermark engine.

Where no k clusters of the minimum size exist, the size is halved until they do, so the result has exactly k.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from covey_service.engines.base import (
    ClusteringEngine,
    EnginePrediction,
    FitResult,
    Predictor,
    State,
    get_state_array,
)
from covey_service.engines.hdbscan import HdbscanEngine
from covey_service.engines.hdbscan.space import METRICS, MetricSpace, estimate_tree_memory, get_state_rows
from covey_service.engines.lumbermark.cuts import RootedTree, cut_tree, root_tree
from covey_service.neighbors.boruvka import EdgeList
from covey_service.runtime.arrays import Features, Floats, Ints, Matrix, as_int64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require, require_choice, require_range, require_width

MIN_POINTS = 6  # five neighbors and the row itself
_MIN_CLUSTER_SIZE = 10
_MIN_CLUSTER_FRACTION = 0.25  # of the mean cluster size


class LumbermarkTree(NamedTuple):
    """A spanning tree that can be cut for any k."""

    edges: EdgeList
    rooted: RootedTree
    inner_weights: Floats  # by row. Leaves of the tree add no size, and follow their neighbor.

    @classmethod
    def from_edges(cls, edges: EdgeList, weights: Floats) -> Self:
        # Of the copies of a row, at most one would be a leaf.
        is_leaf = np.bincount(edges.pairs.ravel(), minlength=len(weights)) == 1
        return cls(edges, root_tree(edges.pairs), np.maximum(weights - is_leaf, 0.0))

    def find_labels(self, k: int, execution: ExecutionContext) -> Ints:
        """Return each row's cluster, numbered in order of first row. `k` is at most the row count."""
        edges, rooted, weights = self
        min_size = float(max(_MIN_CLUSTER_SIZE, _MIN_CLUSTER_FRACTION * weights.sum() / k))
        while (clusters := cut_tree(edges, rooted, weights, k, min_size, execution)) is None:
            # Rounding can make a sum of fractional weights negative, so the last attempt has no minimum.
            min_size = min_size / 2 if min_size > 1 else -np.inf
        row_count = len(weights)
        first_rows = np.full(row_count, row_count)
        np.minimum.at(first_rows, clusters, np.arange(row_count))
        return np.sort(first_rows[first_rows < row_count]).searchsorted(first_rows).take(clusters)


@dataclass(frozen=True)
class LumbermarkEngine(ClusteringEngine):
    """Cuts the longest edges of the mutual reachability tree that separate clusters of a sufficient size."""

    k: int
    metric: str = "euclidean"

    def __post_init__(self) -> None:
        require_range("k", self.k, 1)
        require_choice("metric", self.metric, METRICS)

    @property
    def accepts_weights(self) -> bool:
        return True

    def estimate_memory(self, row_count: int, column_count: int) -> int:
        return estimate_tree_memory(row_count, column_count)

    def fit(self, data: Features, execution: ExecutionContext) -> FitResult:
        space = MetricSpace(self.metric)
        distinct = space.merge_duplicates(data, execution)
        row_count = len(distinct.rows)
        require(
            self.k <= row_count,
            f"k is {self.k}, but the table has only {row_count} distinct rows; lower k",
            parameter="k",
        )
        edges = space.build_tree(distinct, MIN_POINTS, execution).edges
        labels = LumbermarkTree.from_edges(edges, distinct.get_weights()).find_labels(int(self.k), execution)
        return FitResult(distinct.expand_values(labels), {"rows": distinct.rows, "labels": labels})

    def create_predictor(self, state: State) -> Predictor:
        space, rows = MetricSpace(self.metric), get_state_rows(state)
        labels = as_int64(get_state_array(state, "labels", "i", len(rows), within=range(self.k)))
        index, column_count = space.create_index(rows, ExecutionContext()), rows.shape[1]

        def predict(values: Matrix, execution: ExecutionContext) -> EnginePrediction:
            require_width(values, column_count)
            indices, distances = space.search_index(index, space.transform_rows(values), 1, execution)
            return EnginePrediction(labels[indices[:, 0]], distances[:, 0])

        return predict

    @classmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        HdbscanEngine.warm_up(execution)
        cls(2).fit(Features.from_numeric(np.arange(4.0)[:, None]), execution)
