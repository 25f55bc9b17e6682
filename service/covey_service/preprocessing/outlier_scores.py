"""The outlier score of a row: its largest deviation from its cluster in any column, on a normal scale."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from covey_service.preprocessing.column_statistics import ColumnStatistics
from covey_service.preprocessing.moments import approximate_log
from covey_service.runtime.arrays import Array, Bools, Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext

# The least size of a reference cluster is 1% of the median size, within these bounds.
_MIN_REFERENCE_SIZE, _MAX_TINY_SIZE = 5, 30
_MAX_COMPARED_CLUSTERS = 64  # bounds the time for a row that has no reference cluster
_MIN_TAIL_COUNT = 10  # nonzero cells
_MIN_SIGN_AGREEMENT = 0.9  # the mean sign of the nonzero cells: at most 5% have the other sign
_MAX_SPARSE_FRACTION = 0.5  # a column with fewer nonzero cells is skewed, whatever they hold
_MIN_LOG_DEVIATION = 0.25  # a narrower lognormal distribution is nearly normal
_BLOCK_ROWS = 1 << 14
_BYTES_PER_BLOCK_ROW = 192  # the temporaries of one column
_BYTES_PER_GROUP_CELL = 256  # the scorer's parameters, and the temporaries that compute them


class _Tails(NamedTuple):
    """The long tail of each skewed column, as (group_count, column_count) arrays."""

    signs: Floats  # the tail's direction, or 0 if the column is not skewed
    log_means: Floats
    log_deviations: Floats
    powers: Floats  # the Box-Cox exponent that removes the skew of the standardized logarithm
    min_scores: Floats  # the score of being nonzero at all


@dataclass(frozen=True)
class OutlierScorer:
    """Scores rows against the groups of `statistics`. See `create_scorer`."""

    statistics: ColumnStatistics
    is_categorical: Bools  # (column_count,)
    is_flag: Bools  # (column_count,): numeric, with only the values 0 and 1
    means: Floats  # (group_count, column_count)
    deviations: Floats  # (group_count, column_count)
    tails: _Tails | None
    is_reference: Bools  # (group_count,): whether a row with this label is scored against this group
    compared_groups: Ints  # any other row gets its lowest score against these

    def score_rows(self, values: Matrix, labels: Ints, execution: ExecutionContext) -> Floats:
        """Return (row_count,) scores for `values`, which are in the table's columns and units."""
        scores, table_group = np.empty(len(values)), len(self.means) - 1

        def score_block(start: int, stop: int) -> None:
            block, block_labels = values[start:stop], labels[start:stop]
            groups = np.where((block_labels >= 0) & (block_labels < table_group), block_labels, table_group)
            block_scores = self._score_in_groups(block, groups)
            if len(rows := np.flatnonzero(~self.is_reference[groups])):
                block_scores[rows], unassigned = np.inf, block[rows]
                for group in self.compared_groups:
                    execution.raise_if_stopped()
                    block_scores[rows] = np.fmin(block_scores[rows], self._score_in_groups(unassigned, group))
            scores[start:stop] = block_scores

        execution.map_blocks(score_block, len(values), _BLOCK_ROWS)
        return scores

    def _score_in_groups(self, values: Matrix, groups: Ints) -> Floats:
        """`groups` has one entry for each row, or is a scalar. A missing cell is ignored."""
        scores = np.zeros(len(values))
        for column, cells in enumerate(values.T):
            score_cells = self._score_categories if self.is_categorical[column] else self._score_numbers
            scores = np.fmax(scores, score_cells(cells, column, groups))
        return scores

    def _score_categories(self, cells: Floats, column: int, groups: Ints) -> Floats:
        counts = self.statistics.get_category_counts(groups, column, np.nan_to_num(cells).astype(np.int64))
        return np.where(
            np.isnan(cells), 0.0, _score_frequency(counts, self.statistics.counts[groups, column])
        )

    def _score_numbers(self, cells: Floats, column: int, groups: Ints) -> Floats:
        means = self.means[groups, column]
        scores: Floats = np.abs(cells - means) / self.deviations[groups, column]
        if self.is_flag[column]:
            totals = self.statistics.counts[groups, column]
            flag_scores = _score_frequency(totals * np.where(cells == 1, means, 1 - means), totals)
            return np.where((cells == 0) | (cells == 1), flag_scores, scores)
        if self.tails is None:
            return scores
        signs, log_means, log_deviations, powers, min_scores = (array[groups, column] for array in self.tails)
        is_in_tail = signs * (cells - means) > 0
        if not is_in_tail.any():
            return scores
        with np.errstate(over="ignore"):
            tail_scores = np.expm1(powers * (approximate_log(cells) - log_means) / log_deviations) / powers
        return np.where(is_in_tail, np.minimum(scores, np.maximum(tail_scores, min_scores)), scores)


def estimate_scoring_bytes(statistics: ColumnStatistics, row_count: int, thread_count: int) -> int:
    """Return an upper bound on the bytes that `create_scorer` and `score_rows` allocate."""
    row_bytes: int = _BYTES_PER_BLOCK_ROW + 8 * statistics.means.shape[1]
    return _BYTES_PER_GROUP_CELL * statistics.means.size + row_bytes * min(
        row_count, thread_count * _BLOCK_ROWS
    )


def create_scorer(statistics: ColumnStatistics, categories: Ints) -> OutlierScorer:
    """Return the scorer of a model. docs/tables.md defines the score.

    A model without `log_sums` keeps the definition that it was stored under: every cluster is a reference,
    no column is skewed, and noise is scored against the table's mean in the clusters' pooled deviation.
    """
    counts, variances = statistics.counts, statistics.variances
    table_group, width = len(counts) - 1, counts.shape[1]
    is_reference, is_flag, tails = np.ones(len(counts), np.bool_), np.zeros(width, np.bool_), None
    compared_groups = np.empty(0, np.int64)
    if statistics.log_sums is None:
        prior_variances = (variances * counts)[:-1].sum(axis=0) / np.maximum(counts[:-1].sum(axis=0), 1)
    else:
        compared_groups = _select_reference_groups(statistics)
        is_reference = np.isin(np.arange(len(counts)), compared_groups)
        prior_variances = _compute_weighted_median(variances[compared_groups], counts[compared_groups])
        tails, is_flag = _fit_tails(statistics, statistics.log_sums), _detect_flags(statistics.log_sums)
    table_variances = np.where(variances[-1] > 0, variances[-1], 1.0)
    prior_variances = np.where(prior_variances > 0, prior_variances, table_variances)
    # One pseudo-row of the prior variance keeps a small or constant cluster from inflating every score.
    variances = (variances * counts + prior_variances) / (counts + 1)
    variances[table_group] = prior_variances
    return OutlierScorer(
        statistics,
        is_categorical=(categories > 0) & (len(statistics.category_keys) > 0),
        is_flag=is_flag,
        means=np.where(counts > 0, statistics.means, statistics.means[-1]),
        deviations=np.sqrt(variances),
        tails=tails,
        is_reference=is_reference,
        compared_groups=compared_groups[:_MAX_COMPARED_CLUSTERS],
    )


def _score_frequency(counts: Array, totals: Floats) -> Floats:
    """Return the deviation at which a normal density falls to the fraction `counts / totals` of its peak."""
    scores: Floats = np.sqrt(2 * np.log(np.maximum((totals + 0.5) / (counts + 0.5), 1.0)))
    return scores


def _compute_weighted_median(values: Array, weights: Array) -> Floats:
    """Return the median of each column of `values`, with `weights` of the same shape."""
    order = np.argsort(values, axis=0)
    cumulative_weights = np.take_along_axis(weights, order, axis=0).cumsum(axis=0)
    ranks = (2 * cumulative_weights >= cumulative_weights[-1]).argmax(axis=0)
    columns = np.arange(values.shape[1])
    medians: Floats = values[order[ranks, columns], columns]
    return medians


def _select_reference_groups(statistics: ColumnStatistics) -> Ints:
    """Return the clusters that have enough rows to define what is ordinary, largest first.

    If they hold under half of the clustered rows, return the whole table's group instead.
    """
    sizes = statistics.sizes[:-1]
    if sizes.sum() > 0:
        median_size = _compute_weighted_median(sizes[:, None], sizes[:, None])[0]
        min_size = min(median_size / 2, np.clip(median_size / 100, _MIN_REFERENCE_SIZE, _MAX_TINY_SIZE))
        has_spread = (statistics.variances[:-1] > 0).any(axis=1) | (sizes >= _MIN_REFERENCE_SIZE)
        clusters = np.flatnonzero((sizes >= min_size) & has_spread)
        if 2 * sizes[clusters].sum() >= sizes.sum():
            return clusters[np.argsort(-sizes[clusters], kind="stable")]
    return np.array([len(sizes)])


def _detect_flags(log_sums: Floats) -> Bools:
    """Return whether each column has a 1, and no other nonzero value."""
    nonzero_counts, sign_sums, _, log_square_sums, _ = log_sums[:, -1]
    is_flag: Bools = (nonzero_counts > 0) & (sign_sums == nonzero_counts) & (log_square_sums == 0)
    return is_flag


def _fit_tails(statistics: ColumnStatistics, log_sums: Floats) -> _Tails:
    """A column of one sign is skewed if it is mostly 0, or if a lognormal fits it better than a normal.

    A few outliers can give a symmetric column that likelihood too. Its logarithms are then skewed to the
    left, and the Box-Cox transform restores most of the outliers' distance.
    """
    nonzero_counts = np.where(log_sums[0] > 0, log_sums[0], np.nan)
    mean_signs, log_means, log_squares, log_cubes = log_sums[1:] / nonzero_counts
    log_deviations = np.sqrt(np.maximum(log_squares - log_means**2, _MIN_LOG_DEVIATION**2))
    log_skews = (log_cubes - 3 * log_means * log_squares + 2 * log_means**3) / log_deviations**3
    nonzero_fractions = nonzero_counts / np.maximum(statistics.counts, nonzero_counts)
    zero_odds = 1 / nonzero_fractions - 1
    nonzero_variances = (statistics.variances - zero_odds * statistics.means**2) / nonzero_fractions
    # Of two fitted distributions, the one with the lower entropy has the higher likelihood.
    is_lognormal = (np.exp(log_means) * log_deviations) ** 2 < nonzero_variances
    is_skewed = (
        (nonzero_counts >= _MIN_TAIL_COUNT)
        & (np.abs(mean_signs) >= _MIN_SIGN_AGREEMENT)
        & (is_lognormal | (nonzero_fractions < _MAX_SPARSE_FRACTION))
    )
    return _Tails(
        signs=np.where(is_skewed, np.sign(mean_signs), 0.0),
        log_means=log_means,
        log_deviations=log_deviations,
        powers=np.maximum(-log_skews / 3, 1e-9),
        min_scores=_score_frequency(nonzero_counts, statistics.counts),
    )
