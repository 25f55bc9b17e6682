"""The k-means engine: parameter validation, restarts and the choice of solver."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from covey_service.engines.base import ClusteringEngine, FitDetails, FitResult, Predictor, State
from covey_service.engines.capabilities import Partitions
from covey_service.engines.kmeans.cost_model import MAX_SERIAL_CYCLES
from covey_service.engines.kmeans.initialization import (
    INIT_METHODS,
    get_plus_plus_sample_size,
    get_search_sample_size,
    iter_initial_centers,
)
from covey_service.engines.kmeans.lloyd import InMemorySolver, IterationOptions, KMeansSolution, LloydSolver
from covey_service.engines.kmeans.modes import KModesSolver
from covey_service.engines.kmeans.partitioned import PartitionedSolver
from covey_service.engines.kmeans.predictors import NearestMeanPredictor, NearestModePredictor
from covey_service.engines.kmeans.prefilter import BATCH_SIZE, MAX_CENTERS
from covey_service.engines.kmeans.row_view import get_padded_width
from covey_service.engines.kmeans.sampling import get_total_weight, normalize_weights
from covey_service.engines.kmeans.solver_choice import create_solver, estimate_elkan_bytes
from covey_service.engines.kmeans.statistics import compute_mean_and_inertia
from covey_service.engines.kmeans.unit_rows import create_metric_view
from covey_service.engines.kmeans.validation import get_state_centers, is_within_range, require_enough_rows
from covey_service.neighbors.metrics import normalize_rows
from covey_service.runtime.arrays import MAX_MAGNITUDE, Features, Floats, Ints, Matrix, as_float64
from covey_service.runtime.execution import THREAD_COUNT, ExecutionContext
from covey_service.runtime.validation import require, require_choice, require_range

_METRICS = ("euclidean", "cosine", "hamming")
_MAX_RESTARTS = 100_000
_MAX_ITERATIONS = 2**31 - 1


def _select_best_run(
    solutions: Iterable[KMeansSolution], get_labels: Callable[[], Ints]
) -> tuple[KMeansSolution, Ints]:
    """Return the first solution with the lowest inertia, and `get_labels()` as of that run."""
    best = None
    for solution in solutions:
        if best is None or solution.inertia < best[0].inertia:
            best = solution, get_labels()
    assert best is not None
    return best


def _create_fit_result(solution: KMeansSolution, labels: Ints) -> FitResult:
    details = FitDetails(
        centers=solution.centers, inertia=solution.inertia, iterations=solution.iteration_count
    )
    return FitResult(labels, {"centers": solution.centers}, details)


@dataclass(frozen=True, eq=False)
class KMeansEngine(ClusteringEngine):
    """k-means for the Euclidean metric, spherical k-means for cosine, and k-modes for Hamming."""

    k: int = 0  # 0 means `len(centers)`
    init: str = "auto"
    centers: Matrix | None = None  # (k, column_count) initial centers, which override `init`
    restarts: int = 1
    max_iterations: int = 300
    tolerance: float = 1e-4  # on the sum of squared center shifts, relative to the mean column variance
    metric: str = "euclidean"
    seed: int = 0

    def __post_init__(self) -> None:
        require(
            self.metric not in ("manhattan", "gower"),
            f"metric cannot be {self.metric} for k-means, because a mean does not minimize it; use KMedoids",
            parameter="metric",
        )
        require_choice("metric", self.metric, _METRICS)
        require_choice("init", self.init, INIT_METHODS)
        if self.centers is not None:
            self._validate_centers(self.centers)
        require_range("k", self._cluster_count, 1, MAX_CENTERS)
        require_range("restarts", self.restarts, 1, _MAX_RESTARTS)
        require_range("max_iterations", self.max_iterations, 1, _MAX_ITERATIONS)
        require_range("tolerance", self.tolerance, 0)
        require_range("seed", self.seed, 0)

    def _validate_centers(self, centers: Matrix) -> None:
        require(
            centers.ndim == 2 and centers.size > 0,
            f"centers must be a non-empty 2-D array with one center per row, not of shape {centers.shape}",
            parameter="centers",
        )
        require(
            self.k in (0, len(centers)), f"k is {self.k}, but centers has {len(centers)} rows", parameter="k"
        )
        require(
            is_within_range(centers, allow_missing=self.accepts_categories),
            f"centers must be finite and within {MAX_MAGNITUDE:g} of 0",
            parameter="centers",
        )
        if self._is_spherical:
            require(
                centers.any(axis=1).all(),
                "centers has a row of zeros, whose cosine distance is undefined",
                parameter="centers",
            )

    @property
    def _cluster_count(self) -> int:
        return self.k if self.centers is None else len(self.centers)

    @property
    def _is_spherical(self) -> bool:
        """Cosine distance is half of the squared Euclidean distance between unit vectors."""
        return self.metric == "cosine"

    @property
    def accepts_categories(self) -> bool:
        return self.metric == "hamming"

    @property
    def accepts_weights(self) -> bool:
        return True

    @property
    def sample_size(self) -> int:
        """The row count on which `fit_partitions` initializes and estimates the variance for `tolerance`."""
        return max(65_536, 256 * self._cluster_count)

    def estimate_partition_bytes(self, column_count: int) -> int:
        return 96 * (column_count + 16) * self._cluster_count

    def scale_centers(self, scaling: Floats) -> Self:
        if self.centers is None or self.centers.shape[1:] != scaling.shape[1:]:
            return self
        return replace(self, centers=(self.centers - scaling[0]) / scaling[1])

    def estimate_memory(self, row_count: int, column_count: int) -> int:
        k, buffer_width = min(self._cluster_count, row_count), get_padded_width(column_count) + 8
        table_copy_count = 6 if self.accepts_categories else 1
        if self.centers is None and self.init == "k-means++":
            table_copy_count += 1
        panel_count = min(THREAD_COUNT, row_count // BATCH_SIZE) + 4
        sample_size = min(row_count, get_plus_plus_sample_size(k))
        buffer_row_count = sample_size + 24 * k + panel_count * BATCH_SIZE // 2 + row_count // 8
        value_count = row_count * (table_copy_count * column_count + 18) + buffer_row_count * buffer_width
        # Elkan's buffers, for the table and for the sample of `auto`, count against one table copy.
        search_row_count = min(row_count // 2, get_search_sample_size(row_count, column_count, k))
        elkan_bytes = sum(
            estimate_elkan_bytes(count, column_count, k) for count in (row_count, search_row_count)
        )
        return 8 * value_count + max(elkan_bytes - 8 * row_count * column_count, 0) + (1 << 16)

    def fit(self, data: Features, execution: ExecutionContext) -> FitResult:
        self._validate_table(data.values)
        weights, weight_scale = normalize_weights(data.weights)
        if self.accepts_categories:
            result = self._fit_modes(as_float64(data.values), weights, execution)
        else:
            solver = self._create_solver(data.values, weights, execution)
            result = self._fit_means(solver, solver, lambda: solver.labels.astype(np.int64))
        result.details["inertia"] *= weight_scale
        return result

    def fit_partitions(self, partitions: Partitions, execution: ExecutionContext) -> FitResult:
        """Like `fit`, with no labels. Each iteration exchanges only centers and sums with the partitions."""
        require(
            not self.accepts_categories,
            "metric cannot be hamming for a partitioned table: k-modes needs all rows in memory",
            parameter="metric",
        )
        sample = partitions.sample_rows(self.sample_size, self.seed)
        self._validate_table(sample)
        sample_solver = self._create_solver(sample, None, execution)
        solver = PartitionedSolver(
            partitions, self._cluster_count, sample.shape[1], self._is_spherical, execution
        )
        return self._fit_means(sample_solver, solver, lambda: np.empty(0, np.int64))

    def _validate_table(self, values: Matrix) -> None:
        if self.centers is not None:
            require(
                self.centers.shape[1] == values.shape[1],
                f"data has {values.shape[1]} columns, but centers has {self.centers.shape[1]}",
                parameter="centers",
            )
        require_enough_rows(values, self._cluster_count)

    def _create_solver(
        self, values: Matrix, weights: Floats | None, execution: ExecutionContext
    ) -> InMemorySolver:
        view = create_metric_view(values, self._is_spherical, execution, weights)
        return create_solver(view, self._cluster_count, self._is_spherical, execution)

    def _fit_means(
        self, sample_solver: InMemorySolver, solver: LloydSolver, get_labels: Callable[[], Ints]
    ) -> FitResult:
        """Initialize with `sample_solver` and iterate with `solver`, which may be the same object."""
        initializations: Iterable[Matrix]
        if self.centers is None:
            initializations = iter_initial_centers(
                self.init, sample_solver, self.restarts, np.random.default_rng(self.seed)
            )
        else:
            initializations = [normalize_rows(self.centers) if self._is_spherical else self.centers]
        view = sample_solver.view
        total_inertia = compute_mean_and_inertia(view, sample_solver.execution)[1] if self.tolerance else 0.0
        shift_tolerance = self.tolerance * total_inertia / (get_total_weight(view) * view.column_count)
        options = IterationOptions(shift_tolerance, int(self.max_iterations))
        solutions = (solver.solve_from(centers, options, "iterating") for centers in initializations)
        solution, labels = _select_best_run(solutions, get_labels)
        if self._is_spherical:
            solution = solution._replace(inertia=solution.inertia / 2)
        return _create_fit_result(solution, labels)

    def _fit_modes(self, values: Matrix, weights: Floats | None, execution: ExecutionContext) -> FitResult:
        solver = KModesSolver(values, weights, self._cluster_count, execution)
        initializations: Iterable[Matrix]
        if self.centers is None:
            initializations = solver.iter_initial_centers(
                self.init, self.restarts, np.random.default_rng(self.seed)
            )
        else:
            initializations = [self.centers]
        solutions = (
            solver.solve_from(as_float64(centers), self.max_iterations) for centers in initializations
        )
        return _create_fit_result(*_select_best_run(solutions, lambda: solver.labels))

    def create_predictor(self, state: State) -> Predictor:
        centers = get_state_centers(state, "centers", allow_missing=self.accepts_categories)
        if self.accepts_categories:
            return NearestModePredictor(centers)
        return NearestMeanPredictor(centers, self._is_spherical)

    @classmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        wide_values = np.arange(40.0).reshape(8, 5)
        narrow_values = wide_values[:, :2].copy()
        for metric, values in (
            ("hamming", wide_values),
            ("euclidean", wide_values),
            ("euclidean", narrow_values),
            ("euclidean", narrow_values.astype(np.float32)),
        ):
            engine = cls(3, metric=metric)
            predictor = engine.create_predictor(engine.fit(Features.from_numeric(values), execution).state)
            predictor(values, execution)
            predictor(values[:1], execution)
        # Python calls some kernels only for a table large enough to parallelize, or for an empty cluster.
        large_table = Features.from_numeric(np.arange(float(MAX_SERIAL_CYCLES // 16))[:, None])
        cls(centers=np.zeros((2, 1)), max_iterations=1).fit(large_table, execution)
        cls(2, "k-means++", max_iterations=1).fit(large_table, execution)
        embeddings = Features.from_numeric(np.random.default_rng(0).random((512, 512)))
        cls(8, "random", max_iterations=1, metric="cosine").fit(embeddings, execution)
