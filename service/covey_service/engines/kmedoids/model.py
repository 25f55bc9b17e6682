"""The k-medoids engine: FasterPAM on all rows, or on samples as in CLARA.

CLARA is from Kaufman and Rousseeuw, Finding Groups in Data, 1990: each of five samples includes the best
medoids so far.
"""

from dataclasses import dataclass

import numpy as np

from covey.errors import Reason, ResourceExhausted
from covey_service.engines.base import (
    ClusteringEngine,
    EnginePrediction,
    FitDetails,
    FitResult,
    Predictor,
    State,
    get_state_array,
)
from covey_service.engines.kmedoids.distances import CHUNK_ROWS, create_distance_source, is_matrix_stored
from covey_service.engines.kmedoids.fasterpam import BATCH_SIZE, run_fasterpam
from covey_service.neighbors import distance_kernels
from covey_service.neighbors.duplicates import find_first_occurrences
from covey_service.neighbors.metrics import CATEGORICAL_METRICS, METRIC_CODES, FittedMetric
from covey_service.runtime.arrays import Features, Floats, Ints, Matrix, as_float64
from covey_service.runtime.execution import THREAD_COUNT, ExecutionContext
from covey_service.runtime.validation import require, require_choice, require_range

_MAX_SEARCH_ROWS = 50_000  # each pass computes all pairwise distances of the searched rows
_CLARA_SAMPLE_COUNT = 5


def _find_distinct_rows(values: Matrix, execution: ExecutionContext) -> Ints:
    # Rows are compared bitwise, so canonicalize -0 (by adding 0) and the bit patterns of NaN.
    return np.unique(find_first_occurrences(np.nan_to_num(values + 0.0, nan=np.inf), execution))


def _select_distinct_rows(values: Matrix, k: int, execution: ExecutionContext) -> Ints:
    """Return the indices of the first `k` distinct rows. Raise `InvalidArgument` if there are fewer."""
    rows = _find_distinct_rows(values, execution)
    require(len(rows) >= k, f"k is {k}, but there are only {len(rows)} distinct rows", parameter="k")
    return rows[:k]


def _take_weights(weights: Floats | None, rows: Ints) -> Floats | None:
    return None if weights is None else weights[rows]


@dataclass(frozen=True)
class MedoidSolution:
    medoids: Ints  # (k,): row indices, ascending
    labels: Ints  # (row_count,)
    cost: float  # the weighted sum of the distances to the nearest medoid
    pass_count: int


@dataclass(frozen=True)
class KMedoidsEngine(ClusteringEngine):
    """k-medoids. `sample` is CLARA's sample size in rows; None searches all rows."""

    k: int
    metric: str = "euclidean"
    sample: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        require_range("k", self.k, 1, _MAX_SEARCH_ROWS)
        require_choice("metric", self.metric, METRIC_CODES)
        require(
            self.sample is None or self.sample >= self.k,
            f"sample is a number of rows, and must be at least k ({self.k}), not {self.sample}",
            parameter="sample",
        )
        require_range("seed", self.seed, 0)

    @property
    def accepts_categories(self) -> bool:
        return self.metric in CATEGORICAL_METRICS

    @property
    def accepts_weights(self) -> bool:
        return True

    def get_memory_advice(self) -> str:
        remedy = "set sample to a number of rows, such as 5000" if self.sample is None else "lower sample"
        return f"k-medoids compares all pairs of the rows that it searches: {remedy}"

    def estimate_memory(self, row_count: int, column_count: int) -> int:
        padded_row_count, k = self._count_search_rows(row_count) + CHUNK_ROWS, min(self.k, row_count)
        column_count += self.metric == "haversine"  # rows become unit vectors
        padded_k = k + CHUNK_ROWS
        is_stored = is_matrix_stored(METRIC_CODES[self.metric], column_count)
        # These count 8-byte entries.
        table_size = row_count * (5 * column_count + 12) + 4 * padded_k * column_count
        search_size = padded_row_count * (k + 2 * column_count + 8)
        matrix_size = padded_row_count**2 if is_stored else 0
        thread_size = padded_row_count + (BATCH_SIZE + distance_kernels.TILE_ROWS) * padded_k + CHUNK_ROWS**2
        return 8 * (table_size + search_size + matrix_size + THREAD_COUNT * thread_size)

    def fit(self, data: Features, execution: ExecutionContext) -> FitResult:
        self._check_size(data.values, execution)
        sample_size = self._count_search_rows(len(data.values))
        metric = FittedMetric.from_features(self.metric, data)
        values = metric.transform_rows(as_float64(data.values))
        rng = np.random.default_rng(self.seed)
        eligible_rows = self._find_eligible_rows(values, execution)
        if eligible_rows is None:
            solution = self._find_solution(values, data.weights, sample_size, rng, execution)
        else:
            weights = _take_weights(data.weights, eligible_rows)
            solution = self._find_solution(values[eligible_rows], weights, sample_size, rng, execution)
            solution = self._assign_rows(
                values, data.weights, eligible_rows[solution.medoids], solution.pass_count, execution
            )
        # With missing values, two medoids can be at distance 0. Each still gets its own label.
        solution.labels[solution.medoids] = np.arange(self.k)
        centers = as_float64(data.values[solution.medoids])
        details = FitDetails(
            medoids=solution.medoids, centers=centers, inertia=solution.cost, iterations=solution.pass_count
        )
        return FitResult(solution.labels, {"centers": centers, "ranges": metric.ranges}, details)

    def _count_search_rows(self, row_count: int) -> int:
        return min(row_count, self.sample or row_count)

    def _check_size(self, values: Matrix, execution: ExecutionContext) -> None:
        """Raise `ResourceExhausted` if the search exceeds the row limit or the memory limit."""
        search_row_count = self._count_search_rows(len(values))
        if search_row_count > _MAX_SEARCH_ROWS:
            limit, reason = f"the limit of {_MAX_SEARCH_ROWS}", None
        elif self.estimate_memory(*values.shape) > execution.memory_limit:
            limit, reason = f"the memory limit of {execution.memory_limit / 1e6:.0f} MB", Reason.MEMORY_LIMIT
        else:
            return
        message = f"{search_row_count} rows exceed {limit}; {self.get_memory_advice()}"
        raise ResourceExhausted(message, reason=reason, parameter="sample")

    def _find_eligible_rows(self, values: Matrix, execution: ExecutionContext) -> Ints | None:
        """Return the rows that may be medoids, or None for all rows.

        A row with more than half of its values missing is near to many rows, and would be preferred as a
        medoid. Such rows are excluded unless fewer than `k` distinct rows would remain.
        """
        if not self.accepts_categories:
            return None
        rows = np.flatnonzero(2 * np.isnan(values).sum(axis=1) <= values.shape[1])
        if len(rows) < len(values) and len(_find_distinct_rows(values[rows], execution)) >= self.k:
            return rows
        return None

    def _find_solution(
        self,
        values: Matrix,
        weights: Floats | None,
        sample_size: int,
        rng: np.random.Generator,
        execution: ExecutionContext,
    ) -> MedoidSolution:
        if len(values) > sample_size:
            return self._run_clara(values, weights, sample_size, rng, execution)
        return self._assign_rows(
            values, weights, *self._find_medoids(values, weights, rng, execution), execution
        )

    def _find_medoids(
        self, values: Matrix, weights: Floats | None, rng: np.random.Generator, execution: ExecutionContext
    ) -> tuple[Ints, int]:
        """Run FasterPAM on all of `values`. Return the medoids and the pass count."""
        source = create_distance_source(METRIC_CODES[self.metric], values, execution)
        medoids, uniform_draws = np.full(self.k, -1), rng.random(self.k)
        while (pass_count := run_fasterpam(source, medoids, uniform_draws, execution, weights)) is None:
            # With missing values, distinct rows can be at distance 0.
            medoids = _select_distinct_rows(values, self.k, execution)
        return medoids, pass_count

    def _run_clara(
        self,
        values: Matrix,
        weights: Floats | None,
        sample_size: int,
        rng: np.random.Generator,
        execution: ExecutionContext,
    ) -> MedoidSolution:
        best = None
        best_medoids = _select_distinct_rows(values, self.k, execution)
        for _ in range(_CLARA_SAMPLE_COUNT):
            sampled = rng.choice(len(values), sample_size, replace=False)
            other_rows = sampled[~np.isin(sampled, best_medoids)][: sample_size - self.k]
            rows = np.concatenate([other_rows, best_medoids])
            medoids, pass_count = self._find_medoids(
                values[rows], _take_weights(weights, rows), rng, execution
            )
            solution = self._assign_rows(values, weights, rows[medoids], pass_count, execution)
            best = solution if best is None or solution.cost < best.cost else best
            best_medoids = best.medoids
        assert best is not None
        return best

    def _assign_rows(
        self,
        values: Matrix,
        weights: Floats | None,
        medoids: Ints,
        pass_count: int,
        execution: ExecutionContext,
    ) -> MedoidSolution:
        medoids = np.sort(medoids)
        panels = distance_kernels.pack_panels(values[medoids])
        labels, distances = distance_kernels.find_nearest(
            METRIC_CODES[self.metric], values, panels, self.k, execution
        )
        costs = distances if weights is None else distances * weights
        return MedoidSolution(medoids, labels, float(costs.sum()), pass_count)

    def create_predictor(self, state: State) -> Predictor:
        centers: Floats = as_float64(get_state_array(state, "centers", "f", self.k, None))
        ranges = get_state_array(state, "ranges", "f", 2 if self.metric == "gower" else 0, centers.shape[1])
        require(
            centers.size > 0 and (ranges[1:] > 0).all(),
            "the model's centers must be non-empty, and its ranges positive",
            reason=Reason.INVALID_MODEL,
        )
        metric = FittedMetric(self.metric, as_float64(ranges))
        panels = distance_kernels.pack_panels(metric.transform_rows(centers))

        def predict(values: Matrix, execution: ExecutionContext) -> EnginePrediction:
            points = metric.transform_rows(as_float64(values))
            labels, distances = distance_kernels.find_nearest(metric.code, points, panels, self.k, execution)
            return EnginePrediction(labels, distances)

        return predict

    @classmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        cls(2, sample=2).fit(Features.from_numeric(np.eye(3, 64)), execution)
