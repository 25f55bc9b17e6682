"""The choice among several initializations of EM.

On a small table each restart runs to convergence. On a large one each gets a short run on a sample, as in
emEM (Biernacki, Celeux and Govaert, CSDA 41, 2003), and only the best continues on all rows. Short runs are
compared on a second sample, so that overfitting the first is no advantage.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from covey_service.engines.kmeans.row_view import RowView, take_rows
from covey_service.engines.kmeans.sampling import sample_stratified
from covey_service.engines.mixture.em import (
    EmOptions,
    EmProblem,
    EmRun,
    Parameters,
    SingularCovariance,
    iterate_em,
    run_em,
)
from covey_service.runtime.arrays import Matrix
from covey_service.runtime.execution import ExecutionContext

_MIN_IMPROVEMENT = 1e-6  # in the mean log-likelihood; far above its rounding error


class RestartSamples(NamedTuple):
    """Unweighted float64 rows, in which a row of the table is repeated according to its weight."""

    training: Matrix
    validation: Matrix | None  # None if `training` has every row


def _repeat_by_weight(view: RowView) -> Matrix:
    rows = np.arange(view.row_count)
    return take_rows(view, rows.repeat(np.ceil(view.weights).astype(np.int64)) if len(view.weights) else rows)


def draw_samples(view: RowView, sample_size: int, rng: np.random.Generator) -> RestartSamples:
    """Draw `sample_size` rows twice. Rounding up fractional weights can double a small table's rows."""
    training = sample_stratified(view, sample_size, rng)
    validation = None if training is view else _repeat_by_weight(sample_stratified(view, sample_size, rng))
    return RestartSamples(_repeat_by_weight(training), validation)


def run_restarts(
    problem: EmProblem[Parameters],
    samples: RestartSamples,
    initializations: Iterable[Parameters],
    options: EmOptions,
    short_options: EmOptions,
    execution: ExecutionContext,
    baseline: EmRun[Parameters] | None = None,
    is_admissible: Callable[[Parameters], bool] = lambda _: True,
) -> EmRun[Parameters]:
    """Return the run on `problem` with the highest log-likelihood, among `baseline` and `initializations`.

    A run replaces an earlier one only if it is better by more than `options.tolerance`, and `is_admissible`
    accepts it. Without a `baseline`, the first initialization must be admissible and must not fail.
    """
    min_improvement = max(options.tolerance, _MIN_IMPROVEMENT)
    if samples.validation is not None:
        training, validation = problem.with_rows(samples.training), problem.with_rows(samples.validation)
        best_log_likelihood = validation.assign_rows(baseline.parameters)[1] if baseline else -math.inf
        finalists = []
        for initial_parameters in initializations:
            with suppress(SingularCovariance):
                parameters = iterate_em(training, initial_parameters, short_options, execution)[0]
                log_likelihood = validation.assign_rows(parameters)[1]
                improvement = (log_likelihood - best_log_likelihood) / validation.total_weight
                if improvement > min_improvement and is_admissible(parameters):
                    finalists, best_log_likelihood = [parameters], log_likelihood
        initializations = finalists
    best_run = baseline
    for initial_parameters in initializations:
        with suppress(SingularCovariance):
            run = run_em(problem, initial_parameters, options, execution)
            best_log_likelihood = best_run.log_likelihood if best_run else -math.inf
            improvement = (run.log_likelihood - best_log_likelihood) / problem.total_weight
            if improvement > min_improvement and is_admissible(run.parameters):
                best_run = run
    assert best_run is not None
    return best_run
