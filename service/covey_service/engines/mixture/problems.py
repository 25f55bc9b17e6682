"""The `EmProblem` of a Gaussian mixture, on rows in memory or in partitions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from covey_service.engines.capabilities import Partitions
from covey_service.engines.mixture import passes
from covey_service.engines.mixture.components import (
    COVARIANCE_CODES,
    FactorizedComponents,
    MixtureParameters,
    factorize_components,
)
from covey_service.engines.mixture.statistics import SufficientStatistics, estimate_parameters, sum_statistics
from covey_service.runtime.arrays import Floats, Ints, Matrix, as_float64
from covey_service.runtime.execution import ExecutionContext


@dataclass(frozen=True)
class GaussianProblem(ABC):
    covariance: str
    regularization: float
    execution: ExecutionContext
    total_weight: float

    @abstractmethod
    def _compute_statistics(self, components: FactorizedComponents) -> SufficientStatistics: ...

    @abstractmethod
    def _run_final_pass(self, components: FactorizedComponents) -> tuple[Ints, float]:
        """Return the labels and the summed log-likelihood."""

    def update_parameters(self, parameters: MixtureParameters) -> tuple[MixtureParameters, float]:
        statistics = self._compute_statistics(
            factorize_components(parameters, self.covariance, self.execution)
        )
        updated = estimate_parameters(statistics, parameters.centers, self.covariance, self.regularization)
        return updated, float(statistics.log_likelihood[0])

    def assign_rows(self, parameters: MixtureParameters) -> tuple[Ints, float]:
        return self._run_final_pass(factorize_components(parameters, self.covariance, self.execution))

    def with_rows(self, values: Matrix) -> "InMemoryProblem":
        return InMemoryProblem(self.covariance, self.regularization, self.execution, len(values), values)


@dataclass(frozen=True)
class InMemoryProblem(GaussianProblem):
    values: Matrix
    weights: Floats | None = None  # (row_count,)

    def _compute_statistics(self, components: FactorizedComponents) -> SufficientStatistics:
        return passes.compute_expected_statistics(self.values, components, self.execution, self.weights)

    def _run_final_pass(self, components: FactorizedComponents) -> tuple[Ints, float]:
        prediction, log_likelihood = passes.predict_rows(
            self.values, components, self.execution, with_probabilities=False, weights=self.weights
        )
        return prediction.labels, log_likelihood

    def estimate_from_labels(self, labels: Ints, k: int) -> MixtureParameters:
        """Return a mixture with one component for each of the `k` non-empty clusters in `labels`."""
        # Deviations from a member row, unlike those from a rounded mean, are exactly 0 in a constant column.
        member_rows = np.zeros(k, np.int64)
        member_rows[labels] = np.arange(len(labels))
        centers = as_float64(self.values[member_rows])
        statistics = passes.compute_label_statistics(
            self.values, labels, COVARIANCE_CODES[self.covariance], centers, self.execution, self.weights
        )
        return estimate_parameters(statistics, centers, self.covariance, self.regularization)


@dataclass(frozen=True)
class PartitionedProblem(GaussianProblem):
    partitions: Partitions

    def _compute_statistics(self, components: FactorizedComponents) -> SufficientStatistics:
        return sum_statistics(self.partitions.map_partitions(passes.compute_expected_statistics, components))

    def _run_final_pass(self, components: FactorizedComponents) -> tuple[Ints, float]:
        log_likelihoods = self.partitions.map_partitions(passes.compute_log_likelihood, components)
        return np.empty(0, np.int64), sum(log_likelihoods)
