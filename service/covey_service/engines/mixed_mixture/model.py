"""The mixed mixture engine."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from covey.errors import Reason, ResourceExhausted
from covey_service.engines.base import EnginePrediction, FitResult, Predictor, State, get_state_array
from covey_service.engines.kmeans import KMeansEngine
from covey_service.engines.kmeans.row_view import create_row_view
from covey_service.engines.kmeans.sampling import get_total_weight, normalize_weights
from covey_service.engines.kmeans.validation import require_enough_rows
from covey_service.engines.mixed_mixture import passes
from covey_service.engines.mixed_mixture.columns import (
    ColumnRanges,
    classify_columns,
    compute_ranges,
    create_layout,
    estimate_resolutions,
)
from covey_service.engines.mixed_mixture.components import MixedParameters, create_tables
from covey_service.engines.mixed_mixture.initialization import MAX_ONE_HOT_LEVELS, iter_initial_parameters
from covey_service.engines.mixed_mixture.problem import MixedProblem, compute_marginals
from covey_service.engines.mixture.em import EmEngine, EmOptions, run_em
from covey_service.engines.mixture.restarts import draw_samples, run_restarts
from covey_service.runtime.arrays import Features, Floats, Ints, Matrix, as_float64, as_int64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require

_MIN_RESTART_ROWS = 4096
_RESTART_ROWS_PER_COMPONENT = 64
_SHORT_RUN_ITERATIONS = 20
_SHORT_RUN_TOLERANCE = 3e-3  # short runs only rank the restarts
_ESTIMATED_LEVELS_PER_COLUMN = 256  # `estimate_memory` has no level counts, so `fit` checks larger ones


@dataclass(frozen=True)
class MixedMixtureEngine(EmEngine):
    """A latent class model: within a component the columns are independent, and Gaussian or categorical.

    See Hunt and Jorgensen (CSDA 41, 2003). `regularization` times a column's variance, or its category
    frequencies, in the table is added to those of every component.
    """

    k: int
    restarts: int = 10
    regularization: float = 1e-3
    max_iterations: int = 300
    tolerance: float = 1e-4
    seed: int = 0

    @property
    def accepts_categories(self) -> bool:
        return True

    @property
    def _restart_sample_size(self) -> int:
        return max(_MIN_RESTART_ROWS, _RESTART_ROWS_PER_COMPONENT * self.k)

    def estimate_memory(self, row_count: int, column_count: int) -> int:
        level_count = column_count * min(row_count, _ESTIMATED_LEVELS_PER_COLUMN)
        scratch_bytes = passes.estimate_scratch_bytes(self.k, column_count, level_count, row_count)
        # Weights can make the restarts' samples larger than the table.
        sample_size, embedded_width = 2 * self._restart_sample_size, column_count * MAX_ONE_HOT_LEVELS
        sample_bytes = 8 * sample_size * (4 * column_count + 2 * embedded_width)
        kmeans_bytes = KMeansEngine(self.k).estimate_memory(sample_size, embedded_width)
        return 48 * row_count + scratch_bytes + sample_bytes + kmeans_bytes

    def fit(self, data: Features, execution: ExecutionContext) -> FitResult:
        return self.fit_from_labels(data, None, execution)

    def fit_from_labels(self, data: Features, labels: Ints | None, execution: ExecutionContext) -> FitResult:
        values, rng = data.values, np.random.default_rng(self.seed)
        require_enough_rows(values, self.k)
        ranges = compute_ranges(values, execution)
        require((ranges.lows <= ranges.highs).any(), "every value is missing, so there is nothing to cluster")
        level_counts, thresholds = classify_columns(ranges, data.categories)
        layout = create_layout(level_counts, thresholds)
        self._validate_level_count(int(level_counts.sum()), values, execution)

        weights, weight_scale = normalize_weights(data.weights)
        view = create_row_view(values, weights=weights)
        # A fixed seed and size give every fit of a table the same resolutions, and so comparable likelihoods.
        resolution_sample = draw_samples(view, _MIN_RESTART_ROWS, np.random.default_rng(0)).training
        resolutions = estimate_resolutions(resolution_sample[:, layout.gaussian_columns])
        marginals = compute_marginals(layout, ranges, resolutions, values, weights, execution)
        problem = MixedProblem(
            layout, marginals, self.regularization, execution, values, weights, get_total_weight(view)
        )

        if labels is None:
            samples = draw_samples(view, self._restart_sample_size, rng)
            restart_count = self.restarts if self.k > 1 else 1
            initializations = iter_initial_parameters(problem, samples.training, self.k, restart_count, rng)
            short_options = EmOptions(min(self.max_iterations, _SHORT_RUN_ITERATIONS), _SHORT_RUN_TOLERANCE)
            run = run_restarts(problem, samples, initializations, self._options, short_options, execution)
        else:
            run = run_em(problem, problem.estimate_from_labels(labels, self.k), self._options, execution)

        run = replace(run, log_likelihood=run.log_likelihood - _sum_log_gaps(problem, ranges))
        details = run.get_details(self._count_free_parameters(problem), weight_scale)
        details["weights"] = run.parameters.weights
        details["centers"] = _compute_centers(problem, ranges, run.parameters)
        state = {**run.parameters.to_state(), "level_counts": level_counts, "thresholds": thresholds}
        return FitResult(run.labels, state, details)

    def _validate_level_count(self, level_count: int, values: Matrix, execution: ExecutionContext) -> None:
        required_bytes = passes.estimate_scratch_bytes(self.k, values.shape[1], level_count, len(values))
        if required_bytes > execution.memory_limit:
            raise ResourceExhausted(
                f"{level_count:,} categories in {self.k} components need {required_bytes / 1e6:.0f} MB, "
                f"over the memory limit of {execution.memory_limit / 1e6:.0f} MB: lower k or exclude the "
                "columns with the most categories",
                reason=Reason.MEMORY_LIMIT,
                parameter="k",
            )

    def _count_free_parameters(self, problem: MixedProblem) -> int:
        """Count only the levels that occur in the table."""
        observed_level_columns = problem.layout.level_columns[problem.marginals.level_frequencies[:, 0] > 0]
        probability_count = len(observed_level_columns) - len(np.unique(observed_level_columns))
        return self.k * (2 * len(problem.layout.gaussian_columns) + probability_count + 1) - 1

    def create_predictor(self, state: State) -> Predictor:
        level_counts = as_int64(get_state_array(state, "level_counts", "i", None, within=range(2**31)))
        thresholds = as_float64(get_state_array(state, "thresholds", "f", len(level_counts)))
        layout = create_layout(level_counts, thresholds)
        tables = create_tables(MixedParameters.from_state(state, self.k, layout))

        def predict(values: Matrix, execution: ExecutionContext) -> EnginePrediction:
            self._validate_prediction(values, len(level_counts), execution)
            return passes.predict_rows(layout, tables, values, None, execution, with_probabilities=True)[0]

        return predict

    @classmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        cls(2, restarts=2, max_iterations=1).fit(Features.from_numeric(np.vander(np.arange(3.0))), execution)


def _sum_log_gaps(problem: MixedProblem, ranges: ColumnRanges) -> float:
    """Return the sum of log(high - low) over the observed cells of the two-valued numeric columns.

    Dividing a probability by that gap makes it a density, so that rescaling any numeric column changes the
    log-likelihood alike. For a 0/1 column the term is 0.
    """
    layout = problem.layout
    gaps = (ranges.highs - ranges.lows)[layout.discrete_columns]
    log_gaps = np.log(np.where((gaps > 0) & ~np.isnan(layout.thresholds), gaps, 1))
    return float((log_gaps[layout.level_columns] * problem.marginals.level_masses[:, 0]).sum())


def _compute_centers(problem: MixedProblem, ranges: ColumnRanges, parameters: MixedParameters) -> Floats:
    """Return (k, column_count) centers: a numeric column's mean, or the code of the modal category."""
    layout = problem.layout
    centers = np.full((len(parameters.weights), len(ranges.lows)), np.nan)
    centers[:, layout.gaussian_columns] = parameters.means.T
    probabilities = parameters.level_probabilities * (problem.marginals.level_frequencies > 0)
    level_ranges = pairwise(layout.level_offsets)
    for column, threshold, (start, stop) in zip(layout.discrete_columns, layout.thresholds, level_ranges):
        low, high = ranges.lows[column], ranges.highs[column]
        if low <= high and np.isnan(threshold):
            centers[:, column] = probabilities[start:stop].argmax(axis=0)
        elif low <= high:
            centers[:, column] = low + (high - low) * probabilities[stop - 1]
    return centers
