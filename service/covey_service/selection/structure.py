"""Tests whether a table has clusters, or one unimodal distribution explains it as well.

It has clusters if any of three tests says so: a valley in the density along a column or an independent
component, a category that depends on another column, or a k-means fit that is tighter than under each null
model. None depends on the columns' units.
"""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.special import chdtri, ndtri

from covey.sampling import sample_rows
from covey_service.engines.kmeans import KMeansEngine
from covey_service.engines.kmeans.sampling import normalize_weights
from covey_service.engines.mixture.projections import standardize_columns
from covey_service.runtime.arrays import Features, Floats, Ints, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.selection.null_models import NullModels, compute_normal_scores, find_sources
from covey_service.selection.projection import project_on_principal_axes
from covey_service.selection.ties import spread_ties

_MIN_ROWS, _SAMPLE_ROWS, _MAX_DEDUPLICATED_ROWS = 12, 2000, 8000
_MIN_RECORD_COUNT = 30
_MAX_COLUMNS, _MIN_ROWS_PER_COLUMN = 48, 4
# In deviations of the logarithm of a window's width; calibrated on uniform and heavy-tailed columns.
_VALLEY_Z_SCORE, _VALLEY_Z_SLOPE, _MAX_WIDE_WINDOWS = 3.9, 0.55, 25
_DEPENDENCE_P_VALUE = 0.01
_MIN_VALLEY_WIDTH = 0.15  # of the range of the central 80% of the rows
_MIN_LEVEL_FRACTION, _MIN_LEVEL_ROWS = 0.03, 8
_MIN_CORRELATION, _ASSOCIATION_P_VALUE = 0.3, 1e-3
_MAX_AXES = 5
_K_GROUPS = ((2, 3, 5, 8), (24,))  # each group gives one statistic
_MARGINS = np.array([0.01, 0.04])  # by group: the least relevant excess
_MIN_Z_SCORE = 3.5
_MIN_DRAWS, _MAX_DRAWS = 4, 16


def _draw_systematically(weights: Floats, draw_count: int, rng: np.random.Generator) -> Ints:
    """Return rows in proportion to `weights`, each as few times as possible."""
    order = rng.permutation(len(weights))
    totals = weights[order].cumsum()
    offsets = (np.arange(draw_count) + 0.5) * (totals[-1] / draw_count)
    return np.asarray(order[totals[:-1].searchsorted(offsets)])


def _draw_sample(data: Features, rng: np.random.Generator) -> Floats:
    """Return unweighted rows. An integer weight equals repeating the row."""
    weights = normalize_weights(data.weights)[0]
    weights = np.ones(len(data.values)) if weights is None else weights
    rows = np.arange(len(weights))
    if len(rows) > _MAX_DEDUPLICATED_ROWS:
        rows = _draw_systematically(weights, _MAX_DEDUPLICATED_ROWS, rng)
        weights = np.ones(len(rows))
    values = as_float64(data.values[rows])
    distinct, inverse = np.unique(np.where(np.isnan(values), np.inf, values), axis=0, return_inverse=True)
    weights = as_float64(np.bincount(inverse.ravel(), weights))
    row_count = weights.sum()
    level_count = 1 + np.count_nonzero(
        np.sort(distinct, axis=0)[1:] != np.sort(distinct, axis=0)[:-1], axis=0
    )
    if distinct.shape[1] > 1 and 2 * level_count.max() > len(distinct) >= _MIN_RECORD_COUNT:
        # Equal rows of continuous columns are copies, which add no evidence: use Kish's sample size.
        row_count = row_count**2 / (weights**2).sum()
    sample = distinct[_draw_systematically(weights, min(_SAMPLE_ROWS, round(row_count)), rng)]
    return np.where(np.isinf(sample), np.nan, sample)


def _has_valley(column: Floats, test_count: int) -> bool:
    """Whether a wide window of the sorted `column` is significantly sparser than windows on both sides.

    The threshold grows with the number of windows and with `test_count`, the number of such columns.
    """
    values, window = np.sort(column), 4
    while 3 * window < len(values):
        min_width = _MIN_VALLEY_WIDTH * (values[-1 - len(values) // 10] - values[len(values) // 10])
        widths = values[window:] - values[:-window]
        before, after = np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1]
        window_count = test_count * min(len(values) / window, _MAX_WIDE_WINDOWS)
        z_score = _VALLEY_Z_SCORE + _VALLEY_Z_SLOPE * math.log(window_count)
        if (
            widths > np.maximum(np.maximum(before, after) * math.exp(z_score / math.sqrt(window)), min_width)
        ).any():
            return True
        window *= 2
    return False


def _are_independent(sources: Floats) -> bool:
    """Whether no column's magnitude is correlated with the others or their magnitudes: a chi-squared test."""
    row_count, source_count = sources.shape
    scores = compute_normal_scores(sources)
    magnitudes, is_pair = standardize_columns(np.abs(scores)), ~np.eye(source_count, dtype=np.bool_)
    products = np.append((magnitudes.T @ scores)[is_pair], (magnitudes.T @ magnitudes)[np.triu(is_pair)])
    return source_count == 1 or bool(
        (products**2).sum() / row_count < chdtri(len(products), _DEPENDENCE_P_VALUE)
    )


def _encode_levels(nominal: Floats) -> Floats:
    """Return an indicator for each frequent level of each column; for two levels, only that of the higher."""
    min_count, indicators = max(_MIN_LEVEL_ROWS, _MIN_LEVEL_FRACTION * len(nominal)), []
    for column in nominal.T:
        levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        is_frequent = np.minimum(counts, counts.sum() - counts) >= min_count
        is_frequent[0] &= len(levels) > 2
        indicators += [column == level for level in levels[is_frequent]]
    return np.array(indicators, np.float64).reshape(-1, len(nominal)).T


def _has_dependent_level(indicators: Floats, scores: Floats) -> bool:
    """Whether one of `indicators` is correlated with another or with a column of `scores`."""
    row_count, standardized = len(indicators), standardize_columns(indicators)
    # Exclusive indicators are levels of one variable, which can have arrived as one-hot columns.
    is_tested = np.triu(indicators.T @ indicators > 0, 1)
    correlations = np.append((standardized.T @ standardized)[is_tested], standardized.T @ scores) / row_count
    z_score = -ndtri(_ASSOCIATION_P_VALUE / 2 / max(1, len(correlations)))
    return bool((np.abs(correlations) > max(_MIN_CORRELATION, z_score / math.sqrt(row_count))).any())


def _measure_tightness(scores: Floats, k_groups: list[list[int]], execution: ExecutionContext) -> Floats:
    """Return, for each group of k, the mean log of the factor by which k-means reduces the deviation."""
    points = Features.from_numeric(project_on_principal_axes(scores, _MAX_AXES))
    total = (points.values**2).sum()

    def measure_k(k: int) -> float:
        inertia = KMeansEngine(k, restarts=2).fit(points, execution).details["inertia"]
        return -math.log(inertia / total + 1e-9) / 2

    return np.array([np.mean([measure_k(k) for k in ks]) for ks in k_groups])


def _exceeds_null(observed: Floats, draws: Iterator[Floats]) -> bool:
    """Whether any statistic of `observed` exceeds those of `draws`. Stops once the result is clear."""
    statistics = list(islice(draws, _MIN_DRAWS))
    while True:
        excess = observed - np.mean(statistics, axis=0) - _MARGINS[: len(observed)]
        z_score = (excess / (np.std(statistics, axis=0, ddof=1) + 1e-12)).max()
        if not 0 < z_score < 4 * _MIN_Z_SCORE or len(statistics) >= _MAX_DRAWS:
            return bool(z_score > _MIN_Z_SCORE)
        statistics += islice(draws, _MIN_DRAWS)


def _has_joint_structure(numeric: Floats, rng: np.random.Generator, execution: ExecutionContext) -> bool:
    """Whether several `numeric` columns have clusters together that no single one shows."""
    is_missing = np.isnan(numeric)
    filled = spread_ties(np.where(is_missing, np.nanmedian(numeric, axis=0), numeric), rng)
    sources = find_sources(filled)
    if any(_has_valley(source, sources.shape[1]) for source in sources[~is_missing.any(axis=1)].T):
        return True
    if _are_independent(sources):  # a linear map of independent unimodal sources, such as a rotated box
        return False
    scores = compute_normal_scores(numeric)
    max_k = len(np.unique(scores, axis=0)) // _MIN_ROWS_PER_COLUMN
    k_groups = [group for ks in _K_GROUPS if (group := [k for k in ks if k <= max_k])]
    if not k_groups:
        return False
    observed, models = _measure_tightness(scores, k_groups, execution), NullModels(scores, is_missing, rng)
    draws = (_measure_tightness(table, k_groups, execution) for table in models.iter_gaussian_copulas())
    return _exceeds_null(observed, draws)


def detect_structure(data: Features, seed: int, execution: ExecutionContext) -> bool:
    """Whether a seeded sample of `data` has clusters. `data` can have categories, NaN and weights."""
    execution.report_progress("testing for structure")
    rng = np.random.default_rng(seed)
    sample = _draw_sample(data, rng)
    if len(sample) < _MIN_ROWS:
        return False
    level_counts = 1 + (np.diff(np.sort(sample, axis=0), axis=0) > 0).sum(axis=0)
    is_nominal = (data.categories > 0) | (level_counts == 2)
    numeric, nominal = sample[:, ~is_nominal & (level_counts > 1)], sample[:, is_nominal & (level_counts > 1)]
    if any(
        _has_valley(spread_ties(column[~np.isnan(column), None], rng)[:, 0], numeric.shape[1])
        for column in numeric.T
    ):
        return True
    max_column_count = min(_MAX_COLUMNS, len(sample) // _MIN_ROWS_PER_COLUMN)
    numeric = numeric[:, sample_rows(numeric.shape[1], max_column_count, seed)]
    indicators = _encode_levels(nominal[:, sample_rows(nominal.shape[1], 4 * _MAX_COLUMNS, seed)])
    if _has_dependent_level(indicators, compute_normal_scores(numeric)):
        return True
    return numeric.shape[1] > 1 and _has_joint_structure(numeric, rng, execution)
