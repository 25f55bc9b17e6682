"""Null models: random tables that have a sample's margins and correlations, and no clusters.

Every table is in normal scores, which no monotone transform of a column changes.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from covey_service.engines.mixture.projections import find_independent_components, standardize_columns
from covey_service.runtime.arrays import Bools, Floats

_CALIBRATION_STEPS = 4
_MIN_RELATIVE_VARIANCE = 1e-10


def compute_normal_scores(values: Floats) -> Floats:
    """Return the standardized normal quantile of each cell's midrank in its column, or 0 for a NaN."""
    scores = np.zeros(values.shape)
    for column, column_scores in zip(values.T, scores.T):
        is_present = ~np.isnan(column)
        _, inverse, counts = np.unique(column[is_present], return_inverse=True, return_counts=True)
        column_scores[is_present] = ndtri((counts.cumsum() - counts / 2) / counts.sum())[inverse]
    return standardize_columns(scores)


def _whiten_columns(values: Floats) -> Floats:
    """Return the principal components of `values` that vary, with variance 1."""
    standardized = standardize_columns(values)
    variances, axes = np.linalg.eigh(standardized.T @ standardized / len(values))
    is_kept = variances > _MIN_RELATIVE_VARIANCE * variances[-1]
    return np.asarray(standardized @ (axes[:, is_kept] / np.sqrt(variances[is_kept])))


def find_sources(values: Floats) -> Floats:
    """Return the independent components of the finite `values` as columns, with mean 0 and variance 1."""
    return find_independent_components(_whiten_columns(values).T).T


def _compute_matrix_root(correlations: Floats) -> Floats:
    """Return the symmetric square root of the nearest positive semidefinite matrix."""
    variances, axes = np.linalg.eigh(correlations)
    return np.asarray(axes * np.sqrt(np.maximum(variances, 0)) @ axes.T)


class NullModels:
    """Draws tables whose columns are permutations of those of `scores`, with missing cells left in place."""

    def __init__(self, scores: Floats, is_missing: Bools, rng: np.random.Generator) -> None:
        """`scores` is from `compute_normal_scores`, and has more rows than columns."""
        self._is_missing, self._rng = is_missing, rng
        self._sorted_scores = np.take_along_axis(scores, self._sort_rows(scores), axis=0)
        self._correlations = scores.T @ scores / len(scores)

    def _sort_rows(self, values: Floats) -> np.ndarray:
        return np.where(self._is_missing, np.inf, values).argsort(axis=0)

    def _apply_margins(self, drawn: Floats) -> Floats:
        table = np.empty_like(drawn)
        np.put_along_axis(table, self._sort_rows(drawn), self._sorted_scores, axis=0)
        return table

    def iter_gaussian_copulas(self) -> Iterator[Floats]:
        """Ties weaken correlations, so the latent ones are corrected as in Ruscio and Kaczetow (2008)."""
        latent_correlations = self._correlations.copy()
        step_count = _CALIBRATION_STEPS
        while True:
            noise = _whiten_columns(self._rng.normal(size=self._is_missing.shape))
            for _ in range(step_count):
                table = self._apply_margins(noise @ _compute_matrix_root(latent_correlations))
                latent_correlations += self._correlations - table.T @ table / len(table)
            yield table
            step_count = 2
