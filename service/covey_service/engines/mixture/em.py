"""Expectation-maximization (Dempster, Laird and Rubin, JRSS B 39, 1977) for any family of components."""

import math
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from covey.errors import InvalidArgument, Reason, ResourceExhausted
from covey_service.engines.base import ClusteringEngine, FitDetails
from covey_service.runtime.arrays import Ints, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require_range, require_width

Parameters = TypeVar("Parameters")

MAX_COMPONENTS = 100_000
_MAX_RESTARTS = 100_000
_MAX_ITERATIONS = 1_000_000
_MAX_REGULARIZATION = 1e6


class SingularCovariance(InvalidArgument):
    """A component has no density. This ends a fit, but only skips a restart."""


class EmProblem(Protocol[Parameters]):
    """A family of mixtures and the rows to fit. A log-likelihood is the weighted sum over those rows."""

    @property
    def total_weight(self) -> float: ...

    def update_parameters(self, parameters: Parameters) -> tuple[Parameters, float]:
        """Run one iteration. Return the new parameters, and the log-likelihood of the old ones."""

    def assign_rows(self, parameters: Parameters) -> tuple[Ints, float]:
        """Return the labels, which are empty for a partitioned table, and the log-likelihood."""

    def with_rows(self, values: Matrix) -> "EmProblem[Parameters]":
        """Return the problem of the same family on the unweighted rows `values`."""


class EmOptions(NamedTuple):
    max_iterations: int
    tolerance: float  # converged when the mean log-likelihood changes by less than this


@dataclass(frozen=True)
class EmRun(Generic[Parameters]):
    parameters: Parameters
    labels: Ints
    log_likelihood: float  # the weighted sum over the rows
    total_weight: float
    iteration_count: int
    is_converged: bool

    def get_details(self, parameter_count: int, weight_scale: float) -> FitDetails:
        """Return the details of any mixture. `weight_scale` is the factor from `normalize_weights`."""
        deviance = -2 * weight_scale * self.log_likelihood
        return {
            "log_likelihood": self.log_likelihood / self.total_weight,
            "bic": parameter_count * (math.log(self.total_weight) + math.log(weight_scale)) + deviance,
            "aic": 2 * parameter_count + deviance,
            "iterations": self.iteration_count,
            "converged": self.is_converged,
        }


def iterate_em(
    problem: EmProblem[Parameters], parameters: Parameters, options: EmOptions, execution: ExecutionContext
) -> tuple[Parameters, int, bool]:
    """Iterate from `parameters`. Return the final ones, the iteration count and whether EM converged."""
    previous_mean, iteration_count, is_converged = -math.inf, 0, False
    while iteration_count < options.max_iterations and not is_converged:
        pending_count = options.max_iterations - iteration_count
        execution.report_progress("expectation maximisation", iteration_count, pending_count)
        parameters, log_likelihood = problem.update_parameters(parameters)
        mean_log_likelihood = log_likelihood / problem.total_weight
        is_converged = abs(mean_log_likelihood - previous_mean) < options.tolerance
        previous_mean, iteration_count = mean_log_likelihood, iteration_count + 1
    return parameters, iteration_count, is_converged


def run_em(
    problem: EmProblem[Parameters], parameters: Parameters, options: EmOptions, execution: ExecutionContext
) -> EmRun[Parameters]:
    """Iterate from `parameters`, and assign the rows."""
    parameters, iteration_count, is_converged = iterate_em(problem, parameters, options, execution)
    return EmRun(
        parameters, *problem.assign_rows(parameters), problem.total_weight, iteration_count, is_converged
    )


class EmEngine(ClusteringEngine):
    """The parameters, validation and limits that the mixture engines share."""

    k: int
    restarts: int
    regularization: float
    max_iterations: int
    tolerance: float
    seed: int

    def __post_init__(self) -> None:
        require_range("k", self.k, 1, MAX_COMPONENTS)
        require_range("restarts", self.restarts, 1, _MAX_RESTARTS)
        require_range("regularization", self.regularization, 0, _MAX_REGULARIZATION)
        require_range("max_iterations", self.max_iterations, 1, _MAX_ITERATIONS)
        require_range("tolerance", self.tolerance, 0)
        require_range("seed", self.seed, 0)

    @property
    def accepts_weights(self) -> bool:
        return True

    @property
    def has_likelihood(self) -> bool:
        return True

    @property
    def _options(self) -> EmOptions:
        return EmOptions(self.max_iterations, self.tolerance)

    def estimate_prediction_bytes(self, cluster_count: int) -> int:
        return 16 * cluster_count

    def _validate_prediction(self, values: Matrix, column_count: int, execution: ExecutionContext) -> None:
        require_width(values, column_count)
        if 8 * len(values) * (self.k + 2) > execution.memory_limit:
            raise ResourceExhausted(
                f"the probabilities of {len(values)} rows in {self.k} components exceed the memory "
                f"limit of {execution.memory_limit / 1e6:.0f} MB: predict fewer rows per call",
                reason=Reason.MEMORY_LIMIT,
            )
