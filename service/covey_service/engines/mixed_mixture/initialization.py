"""The initial parameters of a mixed mixture: k-means clusters of a numeric embedding of a sample."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from covey_service.engines.kmeans.validation import TooFewDistinctRows, create_distinct_rows_error
from covey_service.engines.mixed_mixture.components import MixedParameters
from covey_service.engines.mixed_mixture.problem import MixedProblem
from covey_service.engines.mixture.initialization import draw_kmeans_labels
from covey_service.runtime.arrays import Ints, Matrix
from covey_service.runtime.execution import ExecutionContext

MAX_ONE_HOT_LEVELS = 16  # per column; rarer levels are embedded as zeros
_MAX_STANDARD_SCORE = 3.0  # clipping keeps k-means from spending clusters on single outliers
_GAUSSIAN_SCALE = 0.5  # a variance of 1/4, like one indicator of a balanced flag
_SCAN_ROWS = 4096


def _embed_rows(problem: MixedProblem, sample: Matrix) -> tuple[Matrix, Ints]:
    """Standardize the Gaussian columns and one-hot encode the others. A missing cell gets the mean.

    Return the features, and how many of them each column has, starting with the Gaussian columns.
    """
    layout, marginals = problem.layout, problem.marginals
    scores = (sample[:, layout.gaussian_columns] - marginals.means.T) / np.sqrt(marginals.variances.T)
    parts = [_GAUSSIAN_SCALE * np.nan_to_num(scores.clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE))]
    level_ranges = pairwise(layout.level_offsets)
    for column, threshold, (start, stop) in zip(layout.discrete_columns, layout.thresholds, level_ranges):
        cells, frequencies = sample[:, column, None], marginals.level_frequencies[start:stop, 0]
        levels = np.sort(np.argsort(-frequencies, kind="stable")[:MAX_ONE_HOT_LEVELS])
        codes = cells if np.isnan(threshold) else cells > threshold
        parts.append(np.where(np.isnan(cells), frequencies[levels], codes == levels))
    feature_counts = [1] * len(layout.gaussian_columns) + [part.shape[1] for part in parts[1:]]
    return np.ascontiguousarray(np.hstack(parts)), np.array(feature_counts)


def _find_distinct_rows(values: Matrix, k: int, execution: ExecutionContext) -> Matrix:
    """Return the first `k` distinct rows of `values`. Raise `TooFewDistinctRows` if there are fewer."""
    distinct_rows = values[:0]
    for start in range(0, len(values), _SCAN_ROWS):
        execution.raise_if_stopped()
        rows = np.vstack([distinct_rows, values[start : start + _SCAN_ROWS]])
        first_indices = np.unique(np.nan_to_num(rows, nan=np.inf), axis=0, return_index=True)[1]
        distinct_rows = rows[np.sort(first_indices)]
        if len(distinct_rows) >= k:
            return distinct_rows[:k]
    raise create_distinct_rows_error(k, len(distinct_rows))


def iter_initial_parameters(
    problem: MixedProblem, sample: Matrix, k: int, restart_count: int, rng: np.random.Generator
) -> Iterator[MixedParameters]:
    """Yield from 1 to `restart_count` mixtures of `k` components.

    After the first, each column gets a random scale, so that different columns decide the partition.
    """
    execution, (embedded, feature_counts) = problem.execution, _embed_rows(problem, sample)
    is_varying = np.logical_or.reduceat(
        (embedded != embedded[0]).any(axis=0), feature_counts.cumsum() - feature_counts
    )
    column_scales = np.ones(len(feature_counts))
    try:
        for restart in range(restart_count):
            features = embedded * column_scales.repeat(feature_counts)
            labels = draw_kmeans_labels(features, k, "k-means++" if restart else "auto", rng, execution)
            yield problem.with_rows(sample).estimate_from_labels(labels, k)
            column_scales[is_varying] = rng.exponential(size=is_varying.sum())
    except TooFewDistinctRows:  # the table may have more distinct rows than the sample's embedding
        distinct_rows = _find_distinct_rows(problem.values, k, execution)
        yield problem.with_rows(distinct_rows).estimate_from_labels(np.arange(k), k)
