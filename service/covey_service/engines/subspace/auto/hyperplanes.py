"""The feature space in which the table is split, and half-spaces in it."""

from typing import NamedTuple

import numpy as np

from covey_service.engines.subspace.auto.binning import Bins
from covey_service.runtime.arrays import Floats, Ints

# By increasing strength. The grid is fine, so that a few rows cannot change a feature much.
_WARPS = np.append(0, np.outer(np.geomspace(0.25, 64, 25), (1, -1)))
_ACCEPTED_SKEWNESS = 0.2
_CLIPPED_FRACTION = 0.005  # at each end of a column
_MIN_CATEGORY_FRACTION = 0.02
MIN_OBSERVED_LOADING = 0.5


def _warp_fractions(fractions: Floats, strength: float) -> Floats:
    """Compress the upper end of [0, 1] logarithmically, or the lower end if `strength` is negative."""
    if strength == 0:
        return fractions
    return np.asarray(np.sign(strength) * np.log1p(strength * (fractions - (strength < 0))))


class FeatureMap(NamedTuple):
    """Maps positions to features of unit variance. Every field has one entry per feature.

    A numeric column is clipped to [low, high] and warped to reduce its skewness. A category, which has a
    NaN warp, is the indicator of [low, high]. The field order is stored.
    """

    columns: Ints
    lows: Floats
    highs: Floats
    warps: Floats
    scales: Floats

    def compute_features(self, positions: Floats) -> Floats:
        """Return (features, rows) for `positions`, (columns, rows). A missing value stays NaN."""
        features = positions[self.columns]
        for feature, low, high, warp in zip(features, self.lows, self.highs, self.warps):
            if np.isnan(warp):
                feature[:] = np.where(np.isnan(feature), np.nan, (low <= feature) & (feature < high))
            else:
                feature[:] = _warp_fractions((feature.clip(low, high) - low) / (high - low), warp)
        features *= self.scales[:, None]
        return features


def _fit_warp(centers: Floats, weights: Floats) -> tuple[float, float, float, float]:
    """Return (low, high, warp, scale) for a histogram: the weakest warp that removes its skewness."""
    low, high = centers[weights.cumsum().searchsorted([_CLIPPED_FRACTION, 1 - _CLIPPED_FRACTION])]
    if low == high:
        low, high = centers[0], centers[-1]
    fractions = (centers.clip(low, high) - low) / (high - low)
    warped = np.array([_warp_fractions(fractions, strength) for strength in _WARPS])
    warped -= (warped @ weights)[:, None]
    deviations = np.sqrt(warped**2 @ weights)
    skewness = np.abs(warped**3 @ weights) / deviations**3
    best = np.argmax(skewness <= max(_ACCEPTED_SKEWNESS, 1.05 * skewness.min()))
    return low, high, _WARPS[best], 1 / deviations[best]


def fit_feature_map(bins: Bins) -> FeatureMap:
    records: list[tuple[float, ...]] = []
    for column in np.flatnonzero(bins.counts > 1).tolist():
        bin_count, edges = bins.counts[column], bins.edges[column]
        weights = bins.row_counts[column, :bin_count] / bins.row_counts[column].sum()
        if not bins.is_categorical[column]:
            records.append((column, *_fit_warp(bins.centers[column, :bin_count], weights)))
            continue
        for code in range(1 if bin_count == 2 else bin_count):
            if _MIN_CATEGORY_FRACTION <= weights[code] <= 1 - _MIN_CATEGORY_FRACTION:
                scale = (weights[code] * (1 - weights[code])) ** -0.5
                records.append((column, edges[code], edges[code + 1], np.nan, scale))
    columns, *parameters = np.array(records).reshape(-1, 5).T
    return FeatureMap(columns.astype(np.int64), *parameters)


class HalfSpace(NamedTuple):
    """The rows whose projection exceeds `threshold`. The arrays have one entry per feature."""

    weights: Floats
    means: Floats
    loadings: Floats  # each feature's fraction of the projection's variance
    threshold: float

    def compute_projections(self, features: Floats) -> Floats:
        """Return the projection of `features`, (features, rows), from each row's observed features.

        It is NaN where the missing features carry most of the variance: an imputed value would add a mode.
        """
        is_missing = np.isnan(features)
        if not is_missing.any():
            return np.asarray(self.weights @ features - self.weights @ self.means)
        observed_loadings = 1 - self.loadings @ is_missing
        projections = self.weights @ np.where(is_missing, 0, features - self.means[:, None])
        return projections / np.where(observed_loadings >= MIN_OBSERVED_LOADING, observed_loadings, np.nan)

    def get_complement(self) -> "HalfSpace":
        return self._replace(weights=-self.weights, threshold=-self.threshold)
