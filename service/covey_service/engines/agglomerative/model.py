"""The agglomerative clustering engine."""

import math
from dataclasses import dataclass

import numpy as np

from covey.errors import Reason, ResourceExhausted
from covey_service.engines.agglomerative import bounded_search, centers, dendrogram, matrix
from covey_service.engines.agglomerative.linkages import LINKAGE_CODES, SINGLE
from covey_service.engines.agglomerative.merge_queue import Merges
from covey_service.engines.base import (
    ClusteringEngine,
    EnginePrediction,
    FitResult,
    Predictor,
    State,
    get_state_array,
)
from covey_service.neighbors import boruvka, distance_kernels, knn
from covey_service.neighbors.duplicates import find_first_occurrences
from covey_service.neighbors.metrics import (
    CATEGORICAL_METRICS,
    METRIC_CODES,
    SQUARED_RANKED_CODES,
    FittedMetric,
    convert_squared_distances,
)
from covey_service.runtime.arrays import Features, Floats, Ints, Matrix, as_float64
from covey_service.runtime.execution import THREAD_COUNT, ExecutionContext
from covey_service.runtime.validation import require, require_choice

_CENTER_LINKAGES = ("centroid", "ward")
_MATRIX_LINKAGES = ("complete", "average", "group_average")
_BOUNDED_SEARCH_LINKAGES = ("complete", "average")
# Within these limits `bounded_search` is faster than `matrix`. Its bounds weaken with each column.
_MIN_BOUNDED_SEARCH_ROWS, _MAX_BOUNDED_SEARCH_COLUMNS = 4000, 6
_NON_MONOTONIC_LINKAGES = ("centroid", "group_average")


def _validate_cut(k: int | None, threshold: float | None, row_count: int | None = None) -> None:
    require(k is None or threshold is None, "give either k or threshold, not both", parameter="threshold")
    require(k is None or k >= 1, f"k must be at least 1, not {k}", parameter="k")
    require(
        k is None or row_count is None or k <= row_count,
        f"k is {k}, but the table has only {row_count} rows; lower k",
        parameter="k",
    )
    require(
        threshold is None or 0 <= threshold < math.inf,
        f"threshold must be a finite distance of 0 or more, not {threshold}",
        parameter="threshold",
    )


def _compute_cut_labels(linkage: Floats, k: int | None, threshold: float | None) -> Ints:
    if threshold is None:
        return dendrogram.compute_labels(linkage, max(0, len(linkage) + 1 - (k or 2)))
    return dendrogram.compute_labels(linkage, int(np.append(linkage[:, 2] > threshold, True).argmax()))


@dataclass(frozen=True)
class AgglomerativeEngine(ClusteringEngine):
    """Merges the two closest clusters until one is left, and cuts the tree at `k` or `threshold`."""

    linkage: str = "ward"
    k: int | None = None
    threshold: float | None = None
    metric: str = "euclidean"

    def __post_init__(self) -> None:
        require_choice("linkage", self.linkage, LINKAGE_CODES)
        require_choice("metric", self.metric, METRIC_CODES)
        _validate_cut(self.k, self.threshold)
        require(
            self.metric == "euclidean" or self.linkage not in _CENTER_LINKAGES,
            f"{self.linkage} linkage measures between the means of clusters, so metric must be euclidean; "
            f"with {self.metric}, use single, complete, average or group_average linkage",
            parameter="metric",
        )

    @property
    def accepts_categories(self) -> bool:
        return self.metric in CATEGORICAL_METRICS

    @property
    def accepts_weights(self) -> bool:
        return self.linkage == "ward"

    @property
    def tree_key(self) -> tuple[str, str]:
        return self.linkage, self.metric

    @property
    def _has_bounded_search(self) -> bool:
        return self.metric == "euclidean" and self.linkage in _BOUNDED_SEARCH_LINKAGES

    def _estimate_method_bytes(self, row_count: int, column_count: int, uses_matrix: bool) -> int:
        column_count += self.metric == "haversine"
        byte_count = row_count * (640 + 112 * column_count) + THREAD_COUNT * ((2 << 20) + 1024 * column_count)
        if uses_matrix:
            return byte_count + 8 * matrix.compute_cache_capacity(row_count) * (row_count + 32)
        return byte_count + self._has_bounded_search * row_count * (256 + 56 * column_count)

    def _should_use_matrix(self, row_count: int, column_count: int, memory_limit: int) -> bool:
        """Return whether the matrix is the only method, or the faster one and fits `memory_limit`."""
        if not self._has_bounded_search:
            return self.linkage in _MATRIX_LINKAGES
        is_faster = row_count < _MIN_BOUNDED_SEARCH_ROWS or column_count > _MAX_BOUNDED_SEARCH_COLUMNS
        return is_faster and self._estimate_method_bytes(row_count, column_count, True) <= memory_limit

    def estimate_memory(self, row_count: int, column_count: int) -> int:
        uses_matrix = self._should_use_matrix(row_count, column_count, ExecutionContext().memory_limit)
        return self._estimate_method_bytes(row_count, column_count, uses_matrix)

    def get_memory_advice(self) -> str:
        """Return what to change when `estimate_memory` exceeds the limit."""
        if self.linkage not in _MATRIX_LINKAGES:
            return "Fit fewer rows or columns."
        if self._has_bounded_search:
            return (
                f"Fit fewer rows, or at most {_MAX_BOUNDED_SEARCH_COLUMNS} columns; "
                "single, centroid and ward linkage take less memory."
            )
        alternatives = (
            "single, centroid and ward linkage take" if self.metric == "euclidean" else "single linkage takes"
        )
        return (
            f"Memory for {self.linkage} linkage with the {self.metric} metric grows with the square of "
            f"the rows; {alternatives} linear memory."
        )

    def fit(self, data: Features, execution: ExecutionContext) -> FitResult:
        row_count, column_count = data.values.shape
        _validate_cut(self.k, self.threshold, row_count)
        uses_matrix = self._should_use_matrix(row_count, column_count, execution.memory_limit)
        required_bytes = self._estimate_method_bytes(row_count, column_count, uses_matrix)
        if required_bytes > execution.memory_limit:
            raise ResourceExhausted(
                f"{row_count} rows need {required_bytes / 1e6:.0f} MB, "
                f"and {execution.memory_limit / 1e6:.0f} MB are allowed. " + self.get_memory_advice(),
                reason=Reason.MEMORY_LIMIT,
                parameter="linkage" if self.linkage in _MATRIX_LINKAGES else None,
            )
        metric = FittedMetric.from_features(self.metric, data)
        values = metric.transform_rows(as_float64(data.values))
        first_occurrences = find_first_occurrences(values, execution)
        if self.accepts_categories:  # an all-missing row is at distance 1 from its duplicates too
            empty_rows = np.flatnonzero(np.isnan(values).all(axis=1))
            first_occurrences[empty_rows] = empty_rows
        sizes = np.bincount(first_occurrences, data.weights, minlength=row_count)
        distinct_rows, duplicate_rows = np.flatnonzero(sizes > 0), np.flatnonzero(sizes == 0)
        distinct_values = values.take(distinct_rows, axis=0) if len(duplicate_rows) else values.copy()
        pairs, heights = self._compute_merges(
            distinct_values, as_float64(sizes.take(distinct_rows)), uses_matrix, execution
        )
        if len(duplicate_rows):  # duplicates merge first, at height 0
            pairs = np.concatenate(
                [np.stack([first_occurrences[duplicate_rows], duplicate_rows], axis=1), distinct_rows[pairs]]
            )
            heights = np.concatenate([np.zeros(len(duplicate_rows)), heights])
        linkage = dendrogram.build_linkage_matrix(Merges(pairs, heights))
        labels = _compute_cut_labels(linkage, self.k, self.threshold)
        state = {
            "linkage": linkage,
            "rows": distinct_values,
            "labels": labels[distinct_rows],
            "ranges": metric.ranges,
        }
        return FitResult(labels, state, {"linkage": linkage})

    def _compute_merges(
        self, values: Matrix, sizes: Floats, uses_matrix: bool, execution: ExecutionContext
    ) -> Merges:
        """Return the merges of the distinct rows `values`, where row i has `sizes[i]` duplicates."""
        if len(values) == 1:
            return Merges(np.empty((0, 2), np.int64), np.empty(0))
        linkage, metric_code = LINKAGE_CODES[self.linkage], METRIC_CODES[self.metric]
        if uses_matrix:
            pairs, heights = matrix.compute_merges(linkage, metric_code, values, sizes, execution)
        elif self._has_bounded_search:
            pairs, heights = bounded_search.compute_merges(linkage, values, sizes, execution)
        elif metric_code not in SQUARED_RANKED_CODES:
            pairs, heights = boruvka.build_spanning_tree(metric_code, values, execution)
        else:
            if linkage == SINGLE:  # the minimum spanning tree (Gower and Ross, 1969)
                pairs, squared_heights = boruvka.build_spanning_tree(
                    distance_kernels.SQUARED, values, execution
                )
            else:
                pairs, squared_heights = centers.compute_merges(linkage, values, sizes, execution)
            heights = convert_squared_distances(metric_code, squared_heights)
        if self.linkage not in (*_NON_MONOTONIC_LINKAGES, "single"):
            # Rounding alone could put a merge below the one before.
            heights = np.maximum.accumulate(heights)
        return Merges(pairs, heights)

    @staticmethod
    def cut_tree(state: State, k: int | None, threshold: float | None) -> Ints:
        """Return the training rows' labels at another cut of a stored dendrogram."""
        linkage = as_float64(get_state_array(state, "linkage", "f", None, 4))
        row_count, children = len(linkage) + 1, linkage[:, :2]
        require(
            ((children >= 0) & (children < np.arange(row_count, 2 * row_count - 1)[:, None])).all(),
            "the model's linkage array merges a cluster that does not exist yet",
            reason=Reason.INVALID_MODEL,
        )
        _validate_cut(k, threshold, row_count)
        return _compute_cut_labels(linkage, k, threshold)

    def create_predictor(self, state: State) -> Predictor:
        rows = get_state_array(state, "rows", "f", None, None)
        require(
            rows.size > 0 and (self.accepts_categories or np.isfinite(rows).all()),
            "the model's rows array is empty or not finite",
            reason=Reason.INVALID_MODEL,
        )
        row_count = len(get_state_array(state, "linkage", "f", None, 4)) + 1
        labels = get_state_array(state, "labels", "i", len(rows), within=range(row_count))
        column_count = rows.shape[1] - (self.metric == "haversine")  # unit vectors have one more column
        metric = FittedMetric(
            self.metric, get_state_array(state, "ranges", "f", 2 * (self.metric == "gower"), column_count)
        )
        search = knn.NearestRowSearch(metric.code, rows, ExecutionContext())

        def predict(values: Matrix, execution: ExecutionContext) -> EnginePrediction:
            indices, distances = search.search(metric.transform_rows(as_float64(values)), 1, execution)
            return EnginePrediction(labels[indices[:, 0]], distances[:, 0])

        return predict

    @classmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        # Two groups that no neighbor list connects, so the spanning tree must search again.
        data = Features.from_numeric(np.r_[0.0:10, 100.0:110][:, None].copy())
        for linkage in ("single", "average", "ward"):
            cls(linkage).fit(data, execution)
        bounded_search.warm_up(execution)
        knn.warm_up(execution)
