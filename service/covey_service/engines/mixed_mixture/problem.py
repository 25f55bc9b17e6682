"""The `EmProblem` of a mixed mixture: its M step, and the marginal distributions that regularize it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from covey_service.engines.mixed_mixture import passes
from covey_service.engines.mixed_mixture.columns import ColumnLayout, ColumnRanges
from covey_service.engines.mixed_mixture.components import (
    MIN_POSITIVE,
    ComponentTables,
    MixedParameters,
    create_tables,
)
from covey_service.engines.mixed_mixture.kernels import MixedStatistics
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext

# Added to each mass, so that a component with no observed cell in a column gets the marginal distribution.
_MASS_EPSILON = 1e-12
_MIN_RELATIVE_VARIANCE = 1e-12


class Marginals(NamedTuple):
    """Each column's distribution in the whole table. The trailing axis broadcasts over components."""

    means: Floats  # (gaussian_count, 1)
    variances: Floats  # (gaussian_count, 1)
    min_variances: Floats  # (gaussian_count, 1): the lower bound for a component
    level_masses: Floats  # (level_count, 1)
    level_frequencies: Floats  # (level_count, 1)


def _create_centered_tables(layout: ColumnLayout, means: Floats) -> ComponentTables:
    """Return tables for a hard assignment, which reads only their shapes and `means`."""
    k = means.shape[1]
    return create_tables(
        MixedParameters(np.ones(k), means, np.ones_like(means), np.ones((layout.level_offsets[-1], k)))
    )


def _normalize_levels(layout: ColumnLayout, level_masses: Floats) -> Floats:
    """Divide (level_count, k) masses by their column's total."""
    totals = np.add.reduceat(level_masses, layout.level_offsets[:-1])
    frequencies: Floats = level_masses / np.maximum(totals, MIN_POSITIVE)[layout.level_columns]
    return frequencies


def compute_marginals(
    layout: ColumnLayout,
    ranges: ColumnRanges,
    resolutions: Floats,
    values: Matrix,
    weights: Floats | None,
    execution: ExecutionContext,
) -> Marginals:
    """`resolutions` is (gaussian_count,): the step to which each column's values are rounded."""
    midranges = (ranges.lows[layout.gaussian_columns] + ranges.highs[layout.gaussian_columns])[:, None] / 2
    tables, labels = _create_centered_tables(layout, midranges), np.zeros(len(values), np.int64)
    statistics = passes.compute_statistics(layout, tables, values, weights, execution, labels)
    masses, sums, squared_sums = statistics.moments[:, :, :1].swapaxes(0, 1)
    shifts, mean_squares = sums / masses, squared_sums / masses
    variances = np.maximum(mean_squares - shifts**2, np.finfo(float).eps * mean_squares + MIN_POSITIVE)
    # The variance of the rounding error. A narrower Gaussian would give one value a probability far above 1.
    rounding_variances = resolutions[:, None] ** 2 / 12
    min_variances = rounding_variances.clip(_MIN_RELATIVE_VARIANCE * variances, variances).clip(MIN_POSITIVE)
    level_masses = statistics.level_masses[:-1, :1]
    level_frequencies = _normalize_levels(layout, level_masses)
    return Marginals(midranges + shifts, variances, min_variances, level_masses, level_frequencies)


@dataclass(frozen=True)
class MixedProblem:
    layout: ColumnLayout
    marginals: Marginals
    regularization: float
    execution: ExecutionContext
    values: Matrix
    weights: Floats | None  # (row_count,)
    total_weight: float

    def update_parameters(self, parameters: MixedParameters) -> tuple[MixedParameters, float]:
        tables = create_tables(parameters)
        statistics = passes.compute_statistics(self.layout, tables, self.values, self.weights, self.execution)
        return self._estimate_parameters(statistics, parameters.means), float(statistics.log_likelihood[0])

    def assign_rows(self, parameters: MixedParameters) -> tuple[Ints, float]:
        prediction, log_likelihood = passes.predict_rows(
            self.layout,
            create_tables(parameters),
            self.values,
            self.weights,
            self.execution,
            with_probabilities=False,
        )
        return prediction.labels, log_likelihood

    def with_rows(self, values: Matrix) -> "MixedProblem":
        return replace(self, values=values, weights=None, total_weight=len(values))

    def estimate_from_labels(self, labels: Ints, k: int) -> MixedParameters:
        """Return a mixture with one component for each of the `k` clusters in `labels`."""
        means = self.marginals.means.repeat(k, axis=1)
        tables = _create_centered_tables(self.layout, means)
        statistics = passes.compute_statistics(
            self.layout, tables, self.values, self.weights, self.execution, labels
        )
        return self._estimate_parameters(statistics, means)

    def _estimate_parameters(self, statistics: MixedStatistics, means: Floats) -> MixedParameters:
        """Return the regularized maximum-likelihood parameters, given `statistics` taken about `means`."""
        k, marginals, regularization = means.shape[1], self.marginals, self.regularization
        masses = statistics.masses[:k] + _MASS_EPSILON
        observed_masses, sums, squared_sums = statistics.moments[:, :, :k].swapaxes(0, 1)
        observed_masses = observed_masses + _MASS_EPSILON
        shifts = (sums + _MASS_EPSILON * (marginals.means - means)) / observed_masses
        marginal_squares = marginals.variances + (marginals.means - means) ** 2
        variances = (squared_sums + _MASS_EPSILON * marginal_squares) / observed_masses - shifts**2
        variances = np.maximum(variances + regularization * marginals.variances, marginals.min_variances)
        marginal_frequencies = marginals.level_frequencies
        level_masses = statistics.level_masses[:-1, :k] + _MASS_EPSILON * marginal_frequencies
        frequencies = _normalize_levels(self.layout, level_masses)
        smoothed = (frequencies + regularization * marginal_frequencies) / (1 + regularization)
        probabilities = np.where(marginal_frequencies > 0, smoothed.clip(MIN_POSITIVE, 1), 1.0)
        return MixedParameters(masses / masses.sum(), means + shifts, variances, probabilities)
