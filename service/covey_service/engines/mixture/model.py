"""The Gaussian mixture engine."""

from dataclasses import dataclass

import numpy as np

from covey_service.engines.base import EnginePrediction, FitResult, Predictor, State
from covey_service.engines.capabilities import Partitions
from covey_service.engines.kmeans import KMeansEngine
from covey_service.engines.kmeans.row_view import create_row_view
from covey_service.engines.kmeans.sampling import normalize_weights
from covey_service.engines.mixture import passes
from covey_service.engines.mixture.components import (
    COVARIANCE_CODES,
    MixtureParameters,
    count_covariance_matrices,
    factorize_components,
)
from covey_service.engines.mixture.em import MAX_COMPONENTS, EmEngine, EmOptions, EmRun, run_em
from covey_service.engines.mixture.initialization import iter_varied_labels
from covey_service.engines.mixture.problems import GaussianProblem, InMemoryProblem, PartitionedProblem
from covey_service.engines.mixture.projections import MAX_PURSUIT_COLUMNS
from covey_service.engines.mixture.restarts import draw_samples, run_restarts
from covey_service.engines.mixture.statistics import count_collapsed_variances
from covey_service.runtime.arrays import Features, Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require_choice

SAMPLE_ROWS = MAX_COMPONENTS  # sampled from a partitioned table for the initialization
_MIN_RESTART_ROWS = 1024
_RESTART_ROWS_PER_COMPONENT = 64
_SHORT_RUN_ITERATIONS = 3


@dataclass(frozen=True)
class GaussianMixtureEngine(EmEngine):
    """EM from the k-means clusters of the table, and from `restarts - 1` other initializations.

    `regularization` times a column's variance in the table is added to that column's variance in every
    component. EM stops when the mean log-likelihood changes by less than `tolerance`.
    """

    k: int
    covariance: str = "full"
    regularization: float = 1e-6
    max_iterations: int = 100
    tolerance: float = 1e-3
    seed: int = 0
    restarts: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("covariance", self.covariance, COVARIANCE_CODES)

    @property
    def sample_size(self) -> int:
        return SAMPLE_ROWS

    @property
    def _covariance_code(self) -> int:
        return COVARIANCE_CODES[self.covariance]

    @property
    def _restart_sample_size(self) -> int:
        return max(_MIN_RESTART_ROWS, _RESTART_ROWS_PER_COMPONENT * self.k)

    def estimate_partition_bytes(self, column_count: int) -> int:
        padded_width = column_count + 16
        matrix_count = count_covariance_matrices(self._covariance_code, self.k)
        return 24 * padded_width * (4 * self.k + matrix_count * padded_width)

    def estimate_memory(self, row_count: int, column_count: int) -> int:
        def estimate_run_bytes(row_count: int) -> int:
            em_bytes = passes.estimate_scratch_bytes(self._covariance_code, self.k, column_count, row_count)
            return max(
                24 * row_count + em_bytes, KMeansEngine(self.k).estimate_memory(row_count, column_count)
            )

        # Weights can make the restarts' samples larger than the table.
        sample_size = 2 * self._restart_sample_size
        sample_bytes = 8 * sample_size * (4 * column_count + 6 * min(column_count, MAX_PURSUIT_COLUMNS))
        restart_bytes = sample_bytes + estimate_run_bytes(sample_size) if self.restarts > 1 else 0
        return 32 * row_count + estimate_run_bytes(row_count) + restart_bytes

    def fit(self, data: Features, execution: ExecutionContext) -> FitResult:
        weights, weight_scale = normalize_weights(data.weights)
        problem = self._create_problem(data.values, weights, execution)
        run = self._find_best_run(problem, problem)
        return self._create_fit_result(run, weight_scale)

    def fit_from_labels(self, data: Features, labels: Ints, execution: ExecutionContext) -> FitResult:
        weights, weight_scale = normalize_weights(data.weights)
        problem = self._create_problem(data.values, weights, execution)
        run = run_em(problem, problem.estimate_from_labels(labels, self.k), self._options, execution)
        return self._create_fit_result(run, weight_scale)

    def fit_partitions(self, partitions: Partitions, execution: ExecutionContext) -> FitResult:
        """Like `fit`, without labels. Only `SAMPLE_ROWS` rows and the statistics leave the partitions."""
        row_count = partitions.row_count
        problem = PartitionedProblem(self.covariance, self.regularization, execution, row_count, partitions)
        run = self._find_best_run(problem, problem.with_rows(partitions.sample_rows(SAMPLE_ROWS, self.seed)))
        return self._create_fit_result(run, weight_scale=1.0)

    def _create_problem(
        self, values: Matrix, weights: Floats | None, execution: ExecutionContext
    ) -> InMemoryProblem:
        total_weight = len(values) if weights is None else float(weights.sum())
        return InMemoryProblem(self.covariance, self.regularization, execution, total_weight, values, weights)

    def initialize_parameters(
        self, values: Matrix, execution: ExecutionContext, weights: Floats | None = None
    ) -> MixtureParameters:
        """Return a mixture with one component for each k-means cluster of `values`."""
        features = Features(values, np.zeros(values.shape[1], np.int64), weights)
        labels = KMeansEngine(self.k, seed=self.seed).fit(features, execution).labels
        return self._create_problem(values, weights, execution).estimate_from_labels(labels, self.k)

    def _find_best_run(self, problem: GaussianProblem, source: InMemoryProblem) -> EmRun[MixtureParameters]:
        """Solve `problem`, with initializations from the rows of `source`."""
        execution = problem.execution
        initial_parameters = self.initialize_parameters(source.values, execution, source.weights)
        baseline = run_em(problem, initial_parameters, self._options, execution)
        if self.restarts == 1 or self.k == 1:
            return baseline
        rng = np.random.default_rng(self.seed)
        view = create_row_view(source.values, weights=source.weights)
        samples = draw_samples(view, self._restart_sample_size, rng)
        initializations = (
            problem.with_rows(samples.training).estimate_from_labels(labels, self.k)
            for labels in iter_varied_labels(samples.training, self.k, self.restarts - 1, rng, execution)
        )

        def count_collapsed(mixture: MixtureParameters) -> int:
            return count_collapsed_variances(mixture, self.covariance, self.regularization)

        return run_restarts(
            problem,
            samples,
            initializations,
            self._options,
            EmOptions(min(self.max_iterations, _SHORT_RUN_ITERATIONS), self.tolerance),
            execution,
            baseline,
            # A variance that collapses onto tied values raises the likelihood without a better partition.
            is_admissible=lambda mixture: count_collapsed(mixture) <= count_collapsed(baseline.parameters),
        )

    def _create_fit_result(self, run: EmRun[MixtureParameters], weight_scale: float) -> FitResult:
        mixture = run.parameters
        details = run.get_details(self._count_free_parameters(mixture.centers.shape[1]), weight_scale)
        details.update(
            {"weights": mixture.weights, "centers": mixture.centers, "covariances": mixture.covariances}
        )
        return FitResult(run.labels, mixture.to_state(), details)

    def _count_free_parameters(self, column_count: int) -> int:
        triangle_size = column_count * (column_count + 1) // 2
        covariance_parameter_count = {
            "full": self.k * triangle_size,
            "tied": triangle_size,
            "diag": self.k * column_count,
            "spherical": self.k,
        }[self.covariance]
        return covariance_parameter_count + self.k * column_count + self.k - 1

    def create_predictor(self, state: State) -> Predictor:
        mixture = MixtureParameters.from_state(state, self.k, self.covariance)
        components = factorize_components(mixture, self.covariance, ExecutionContext())
        column_count = mixture.centers.shape[1]

        def predict(values: Matrix, execution: ExecutionContext) -> EnginePrediction:
            self._validate_prediction(values, column_count, execution)
            return passes.predict_rows(values, components, execution, with_probabilities=True)[0]

        return predict

    @classmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        cls(2, max_iterations=1).fit(Features.from_numeric(np.eye(3)), execution)
