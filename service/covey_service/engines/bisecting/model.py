"""The bisecting k-means engine."""

import math
from dataclasses import dataclass

import numpy as np

from covey_service.engines.base import ClusteringEngine, FitDetails, FitResult, Predictor, State
from covey_service.engines.bisecting.predictor import BisectionPredictor
from covey_service.engines.bisecting.tree import MAX_PARALLEL_SPLITS, PLUS_PLUS_SAMPLE_SIZE, build_tree
from covey_service.engines.kmeans.prefilter import BATCH_SIZE
from covey_service.engines.kmeans.row_view import get_padded_width
from covey_service.engines.kmeans.sampling import normalize_weights
from covey_service.engines.kmeans.validation import require_enough_rows
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import THREAD_COUNT, ExecutionContext
from covey_service.runtime.validation import require_choice, require_range


@dataclass(frozen=True)
class BisectingKMeansEngine(ClusteringEngine):
    """Splits one cluster at a time by 2-means until there are `k`."""

    k: int
    split: str = "variance"  # split next the leaf with the largest inertia, or for "size" the most rows
    seed: int = 0

    def __post_init__(self) -> None:
        require_range("k", self.k, 1)
        require_choice("split", self.split, ("variance", "size"))
        require_range("seed", self.seed, 0)

    @property
    def accepts_weights(self) -> bool:
        return True

    def estimate_memory(self, row_count: int, column_count: int) -> int:
        k, buffer_width = min(self.k, row_count), get_padded_width(column_count) + 8
        rows_per_split = min(row_count, PLUS_PLUS_SAMPLE_SIZE) + 2 * BATCH_SIZE
        buffer_row_count = (
            min(MAX_PARALLEL_SPLITS, k) * rows_per_split + THREAD_COUNT * BATCH_SIZE // 2 + 8 * k
        )
        return 8 * (row_count * (column_count + 16) + buffer_row_count * buffer_width) + 1024 * k + (1 << 16)

    def fit(self, data: Features, execution: ExecutionContext) -> FitResult:
        require_enough_rows(data.values, self.k)
        weights, weight_scale = normalize_weights(data.weights)
        nodes, leaf_rows = build_tree(data.values, weights, self.k, self.split, self.seed, execution)
        labels, node_labels = np.empty(len(data.values), np.int64), np.full(len(nodes), -1)
        for label, (leaf, rows) in enumerate(leaf_rows.items()):
            labels[rows] = node_labels[leaf] = label
        parents, centers = (
            np.array([node.parent for node in nodes]),
            np.array([node.center for node in nodes]),
        )
        sizes = np.array([node.size for node in nodes])
        details = FitDetails(
            centers=centers[list(leaf_rows)],
            inertia=weight_scale * math.fsum(nodes[leaf].inertia for leaf in leaf_rows),
            tree_sizes=sizes if weights is None else weight_scale * sizes,
            tree_labels=node_labels,
            tree_parents=parents,
            tree_centers=centers,
        )
        return FitResult(labels, {"tree_parents": parents, "tree_centers": centers}, details)

    def create_predictor(self, state: State) -> Predictor:
        return BisectionPredictor(state)

    @classmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        values, engine = np.arange(16.0).reshape(8, 2), cls(2)
        predictor = engine.create_predictor(engine.fit(Features.from_numeric(values), execution).state)
        predictor(values, execution)
