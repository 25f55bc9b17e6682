"""The null model: a Gaussian copula, which has the table's margins and rank correlations but one mode.

Categorical columns have no order, so they are independent of all other columns under the null.
"""

import math
from functools import cache
from statistics import NormalDist

import numpy as np

from covey_service.engines.subspace.auto.binning import BinnedTable
from covey_service.runtime.arrays import Floats, Ints

ANGLE_STEPS = 32  # `tabulate_copulas` has this many correlations on each side of 0, evenly spaced in arcsine
GRID_STEPS = 64
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 10, 2000
_WEAK_DEPENDENCE = 1.6
_MAX_CORRELATION = 0.999
_MIN_GROUP_CORRELATION = 0.5
_MIN_GROUP_Z_SCORE = 5.0
_NORMAL = NormalDist()
_Z_GRID = np.linspace(-7, 7, 2801)
_CDF_GRID = np.array([_NORMAL.cdf(z) for z in _Z_GRID])


def _compute_normal_cdf(z: Floats) -> Floats:
    return np.asarray(np.interp(z, _Z_GRID, _CDF_GRID))


def _compute_normal_quantiles(probabilities: Floats) -> Floats:
    return np.asarray(np.interp(probabilities, _CDF_GRID, _Z_GRID))


def _factorize_correlations(correlations: Floats) -> Floats:
    """Return F with unit rows such that F @ F.T is a positive definite matrix near `correlations`."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    factors = eigenvectors * np.sqrt(np.maximum(eigenvalues, 1 - _MAX_CORRELATION)) @ eigenvectors.T
    return np.asarray(factors / np.linalg.norm(factors, axis=1, keepdims=True))


@cache
def tabulate_copulas() -> Floats:
    """Return bivariate Gaussian copula CDFs, (2 * ANGLE_STEPS + 1, GRID_STEPS + 1, GRID_STEPS + 1)."""
    angles = np.linspace(-np.pi / 2, np.pi / 2, 2 * ANGLE_STEPS + 1)
    correlations = np.sin(angles).clip(-_MAX_CORRELATION, _MAX_CORRELATION)[:, None, None]
    first = _compute_normal_quantiles((np.arange(2 * GRID_STEPS) + 0.5) / (2 * GRID_STEPS))[:, None]
    second = _compute_normal_quantiles(np.linspace(0, 1, GRID_STEPS + 1))
    conditional = _compute_normal_cdf((second - correlations * first) / np.sqrt(1 - correlations**2))
    return np.pad(conditional.cumsum(axis=1)[:, 1::2] / (2 * GRID_STEPS), ((0, 0), (1, 0), (0, 0)))


class GaussianCopula:
    """The normal scores of a table's bins, from which correlations are estimated on any subset of rows."""

    def __init__(self, table: BinnedTable) -> None:
        self._codes = table.codes
        row_counts = table.bins.row_counts
        cumulative = np.pad(row_counts.cumsum(axis=1), ((0, 0), (1, 0)))
        self._thresholds = _compute_normal_quantiles(cumulative / cumulative[:, -1:])
        # A bin's score is the mean of the latent normal over the bin; 0 for a missing value.
        scores = -np.diff(np.exp(-(self._thresholds**2) / 2) / math.sqrt(2 * math.pi)) * cumulative[:, -1:]
        self._scores = np.where(table.bins.is_categorical[:, None], 0, scores / np.maximum(row_counts, 1))
        self._score_deviations = np.sqrt((self._scores**2 * row_counts).sum(axis=1) / len(table.codes))

    def estimate_correlations(self, columns: Ints, rows: Ints) -> Floats:
        """Return the latent correlation matrix of `columns`, from a sample of `rows`."""
        if len(rows) < _MIN_SAMPLE_SIZE:
            return np.eye(len(columns))
        scores = self._scores[columns, self._codes[np.ix_(rows[:_MAX_SAMPLE_SIZE], columns)]]
        scores -= scores.mean(axis=0)
        # Ties and missing values attenuate a correlation by the deviations of both columns' scores.
        scores /= np.linalg.norm(scores, axis=0) * self._score_deviations[columns] + 1e-9
        correlations: Floats = (scores.T @ scores).clip(-_MAX_CORRELATION, _MAX_CORRELATION)
        np.fill_diagonal(correlations, 1)
        return correlations

    def compute_dependence_ratios(self, columns: Ints, lows: Ints, highs: Ints, rows: Ints) -> Floats:
        """Return how much the preceding intervals raise the probability of each interval; at least 1.

        Interval k is bins `lows[k]` to `highs[k]` of `columns[k]`, and the copula is fitted to `rows`. After
        each truncation the latent vector is approximated by a normal (Mendell and Elston, 1974).
        """
        factors = _factorize_correlations(self.estimate_correlations(columns, rows))
        means, covariance, ratios = np.zeros(len(columns)), factors @ factors.T, np.ones(len(columns))
        bounds = self._thresholds[columns, [lows, highs + 1]].T.tolist()
        for index, (start, stop) in enumerate(bounds):
            deviation = math.sqrt(max(covariance[index, index], 1e-9))
            low, high = (start - means[index]) / deviation, (stop - means[index]) / deviation
            probability = _NORMAL.cdf(high) - _NORMAL.cdf(low)
            ratios[index] = probability / (_NORMAL.cdf(stop) - _NORMAL.cdf(start) + 1e-12)
            mean, variance = min(max(0, low), high), 0.0
            if probability > 1e-6:
                mean = (_NORMAL.pdf(low) - _NORMAL.pdf(high)) / probability
                variance = 1 + (low * _NORMAL.pdf(low) - high * _NORMAL.pdf(high)) / probability - mean**2
            slopes = covariance[index] / deviation
            means += slopes * mean
            covariance -= slopes[:, None] * slopes * (1 - min(max(variance, 0), 1))
        # Other clusters and sampling noise cause weak dependence, which is phased out.
        return np.minimum(ratios, ratios**2 / _WEAK_DEPENDENCE).clip(1)


def draw_null_points(points: Floats, correlations: Floats) -> Floats:
    """Return points with the margins of `points`, (columns, points), and a Gaussian copula."""
    latent = _factorize_correlations(correlations) @ np.random.default_rng(0).normal(size=points.shape)
    return np.take_along_axis(np.sort(points), latent.argsort(axis=1).argsort(axis=1), axis=1)


def find_correlated_groups(correlations: Floats, row_count: int, dependent_sets: list[Ints]) -> list[Ints]:
    """Return the connected groups of columns that strong correlations or `dependent_sets` link."""
    threshold = max(_MIN_GROUP_CORRELATION, math.tanh(_MIN_GROUP_Z_SCORE / math.sqrt(max(row_count - 3, 1))))
    labels = np.arange(len(correlations))
    for columns in [*(np.flatnonzero(np.abs(row) >= threshold) for row in correlations), *dependent_sets]:
        labels[np.isin(labels, labels[columns])] = labels[columns].min()
    return [np.flatnonzero(labels == label) for label in np.flatnonzero(np.bincount(labels) > 1)]
