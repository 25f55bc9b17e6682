"""The rows that AutoCluster fits: a seeded sample, without the rows that lie far from all others."""

import math
from dataclasses import dataclass

import numpy as np

from covey.sampling import sample_rows
from covey.tables.table import Table
from covey_service.preprocessing.encoding import count_features
from covey_service.runtime.arrays import Bools, Floats, Ints, Matrix
from covey_service.runtime.validation import require

# (most features, rows). Shapes in few columns need a dense sample, and are cheap to fit.
_SAMPLE_SIZES = ((3, 10_000), (100, 4000), (math.inf, 2000))
_MIN_ROWS_PER_CLUSTER = 20
_MIN_ROWS_FOR_ISOLATION = 20
_MAX_ISOLATED_PER_TAIL = 5  # a larger group can be a cluster
_MAX_ISOLATED_FRACTION = 0.05
_MAX_REPEATED_ROWS = 2**53


@dataclass(frozen=True)
class Sample:
    table: Table
    rows: Ints  # ascending indices into the whole table; a row repeats according to its weight
    drawn_count: int  # before the isolated rows were removed
    fraction: float  # `drawn_count` over the table's total weight


def get_sample_size(feature_count: int, k: int | None) -> int:
    size = next(size for max_feature_count, size in _SAMPLE_SIZES if feature_count <= max_feature_count)
    return max(size, _MIN_ROWS_PER_CLUSTER * (k or 0))


def draw_sample(
    table: Table,
    weights: Floats | None,
    skips_missing: bool,
    k: int | None,
    min_cluster_size: int | None,
    seed: int,
) -> Sample:
    """An integer weight gives the sample of the table in which the row is repeated."""
    size = get_sample_size(count_features(table.columns, table.values.shape[1], False), k)
    if skips_missing:
        weights = ~np.isnan(table.values).any(axis=1) * (1.0 if weights is None else weights)
        message = f"missing='skip' leaves no rows: all {len(weights)} have missing values"
        require(bool(weights.any()), message, parameter="missing")
    total_weight = len(table.values) if weights is None else float(weights.sum())
    rows = sample_rows(len(table.values), size, seed) if weights is None else _draw_rows(weights, size, seed)
    values, fraction = table.values[rows], len(rows) / total_weight
    max_isolated_count = min(_MAX_ISOLATED_PER_TAIL, max(len(rows) // 100, 1))
    if min_cluster_size:
        max_isolated_count = min(max_isolated_count, math.ceil(min_cluster_size * fraction) - 1)
    is_numeric = [not column.categories for column in table.columns] or slice(None)
    is_kept = ~_find_isolated_rows(values[:, is_numeric], max_isolated_count)
    if np.count_nonzero(is_kept) < (k or 0):
        is_kept[:] = True
    return Sample(Table(values[is_kept], table.columns), rows[is_kept], len(rows), fraction)


def _draw_rows(weights: Floats, size: int, seed: int) -> Ints:
    totals = weights.cumsum()
    is_integral = (weights == np.rint(weights)).all() and totals[-1] < _MAX_REPEATED_ROWS
    # Fractional weights give only proportions, so each row counts once on average.
    repeated_count = int(totals[-1] if is_integral else np.count_nonzero(weights))
    offsets = (sample_rows(repeated_count, size, seed) + 0.5) * (totals[-1] / repeated_count)
    return np.asarray(totals.searchsorted(np.minimum(offsets, totals[-1])))


def _find_isolated_rows(values: Matrix, max_count: int) -> Bools:
    """Find the rows with one of a column's `max_count` extreme values, beyond the others by their range."""
    row_count = len(values)
    if row_count < _MIN_ROWS_FOR_ISOLATION or max_count < 1 or not values.size:
        return np.zeros(row_count, np.bool_)
    ordered, columns = np.sort(values, axis=0), np.arange(values.shape[1])
    last_indices = np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1 - max_count, max_count)
    low, high = ordered[max_count].astype(np.float64), ordered[last_indices, columns].astype(np.float64)
    ranges = np.where(high > low, high - low, np.inf)
    excess = np.nan_to_num(np.maximum(low - values, values - high) / ranges).max(axis=1)
    # In a wide table of heavy tails, most rows are extreme in some column.
    cutoff = np.sort(excess)[-1 - int(_MAX_ISOLATED_FRACTION * row_count)]
    return np.asarray(excess > max(1.0, cutoff))
