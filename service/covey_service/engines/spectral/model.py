"""The spectral clustering engine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph, csr_array

from covey.errors import Reason
from covey_service.engines.base import (
    ClusteringEngine,
    EnginePrediction,
    FitResult,
    Predictor,
    State,
    get_state_array,
)
from covey_service.engines.kmeans import KMeansEngine
from covey_service.engines.spectral import eigensolver, graph
from covey_service.neighbors import knn
from covey_service.neighbors.duplicates import find_first_occurrences
from covey_service.neighbors.metrics import FittedMetric
from covey_service.runtime.arrays import Features, Ints, Matrix, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require, require_choice, require_range

_MAX_K, _MAX_NEIGHBORS = 1000, 10_000
_KMEANS_RESTARTS = 3


@dataclass(frozen=True)
class SpectralEngine(ClusteringEngine):
    """k-means on the `k` leading eigenvectors of a random walk on the nearest-neighbor graph.

    `neighbors` counts the row itself. Duplicate rows are one vertex, so they cannot form a component.
    """

    k: int
    neighbors: int = 20
    metric: str = "euclidean"
    seed: int = 0

    def __post_init__(self) -> None:
        require_range("k", self.k, 1, _MAX_K)
        require_range("neighbors", self.neighbors, 2, _MAX_NEIGHBORS)
        require_choice("metric", self.metric, ("euclidean", "cosine"))
        require_range("seed", self.seed, 0)

    def estimate_memory(self, row_count: int, column_count: int) -> int:
        graph_bytes = 160 * min(self.neighbors, row_count)
        block_bytes = 8 * 8 * eigensolver.get_block_width(self.k)
        kmeans_bytes = KMeansEngine(self.k).estimate_memory(row_count, self.k)
        return row_count * (48 * column_count + graph_bytes + block_bytes) + kmeans_bytes + (4 << 20)

    def fit(self, data: Features, execution: ExecutionContext) -> FitResult:
        points, vertices = self._merge_duplicates(data, execution)
        [labels] = self._label_points(points, [self.k], execution)
        return FitResult(labels[vertices], {"rows": points, "labels": labels})

    def compute_labelings(self, data: Features, ks: Sequence[int], execution: ExecutionContext) -> list[Ints]:
        """Return the labels for each of `ks`, none above `k`, from one graph and one set of eigenvectors."""
        points, vertices = self._merge_duplicates(data, execution)
        return [labels[vertices] for labels in self._label_points(points, ks, execution)]

    def _merge_duplicates(self, data: Features, execution: ExecutionContext) -> tuple[Matrix, Ints]:
        """Return the distinct rows, and each row's index among them."""
        values = FittedMetric.from_features(self.metric, data).transform_rows(data.values)
        values = as_float64(values) + 0.0  # -0.0 must be a duplicate of 0.0
        distinct_rows, vertices = np.unique(find_first_occurrences(values, execution), return_inverse=True)
        require(
            self.k <= len(distinct_rows),
            f"k is {self.k}, but the table has only {len(distinct_rows)} distinct rows; lower k",
            parameter="k",
        )
        return values[distinct_rows], vertices

    def _label_points(self, points: Matrix, ks: Sequence[int], execution: ExecutionContext) -> list[Ints]:
        if self.k == 1:
            return [np.zeros(len(points), np.int64)]
        execution.report_progress("finding neighbors")
        affinities = graph.build_affinity_graph(points, self.neighbors, execution)
        components = graph.find_components(affinities)
        component_count = components.max() + 1
        if component_count < self.k:
            order, embedding = self._embed_graph(affinities, execution)

        def label_points(k: int) -> Ints:
            if component_count >= k:  # every union of components is a cut of cost 0
                return graph.merge_small_components(points, components, k, execution)
            kmeans = KMeansEngine(k, restarts=_KMEANS_RESTARTS, seed=self.seed)
            labels = np.empty(len(order), np.int64)
            labels[order] = kmeans.fit(Features.from_numeric(as_float64(embedding[:, :k])), execution).labels
            return labels

        return [label_points(k) for k in ks]

    def _embed_graph(self, affinities: csr_array, execution: ExecutionContext) -> tuple[Ints, Matrix]:
        """Return an order of the vertices that keeps neighbors close in memory, and their coordinates."""
        order = csgraph.reverse_cuthill_mckee(affinities, symmetric_mode=True)
        matrix, scales = graph.normalize_affinities(affinities[order][:, order])
        embedding = eigensolver.find_leading_eigenvectors(matrix, self.k, self.seed, execution)
        embedding *= scales[:, None]
        return order, embedding

    def create_predictor(self, state: State) -> Predictor:
        points = get_state_array(state, "rows", "f", None, None)
        labels = get_state_array(state, "labels", "i", len(points), within=range(self.k))
        require(
            points.size > 0 and np.isfinite(points).all(),
            "the model's rows must be finite",
            reason=Reason.INVALID_MODEL,
        )
        metric = FittedMetric.from_features(self.metric, Features.from_numeric(points))
        index = knn.NearestRowSearch(metric.code, points, ExecutionContext())

        def predict(values: Matrix, execution: ExecutionContext) -> EnginePrediction:
            nearest = index.search(metric.transform_rows(values), 1, execution)
            return EnginePrediction(labels[nearest.indices[:, 0]], nearest.distances[:, 0])

        return predict

    @classmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        knn.warm_up(execution)
        cls(2).fit(Features.from_numeric(np.arange(64.0)[:, None].copy()), execution)
