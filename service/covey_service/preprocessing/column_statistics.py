"""Per-cluster means, variances and category counts: the source of profiles and outlier scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from covey_service.engines.base import State, get_state_array
from covey_service.preprocessing import moments
from covey_service.runtime.arrays import Array, Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require

CODE_SPAN = 1 << 24  # more than any column's categories
_LOG_SUM_COUNT = moments.STATISTIC_COUNT - moments.NONZERO_COUNT


@dataclass(frozen=True)
class ColumnStatistics:
    """Statistics by group. The groups are the clusters, and last the whole table.

    With weights, every count is a sum of weights, and `sizes` and `category_counts` are float64.
    """

    sizes: Array  # (group_count,)
    counts: Floats  # (group_count, column_count): the cells that are not missing
    means: Floats  # (group_count, column_count)
    variances: Floats  # (group_count, column_count)
    # The categories that occur, ascending, as (cluster * columns + column) * CODE_SPAN + code.
    category_keys: Ints
    category_counts: Array
    # (5, group_count, column_count): the statistics of `moments` from NONZERO_COUNT on. A model of version
    # 0.1.0 has none.
    log_sums: Floats | None

    def to_state(self) -> State:
        arrays = {
            "sizes": self.sizes,
            "counts": self.counts,
            "means": self.means,
            "variances": self.variances,
            "category_keys": self.category_keys,
            "category_counts": self.category_counts,
        }
        return arrays if self.log_sums is None else arrays | {"log_sums": self.log_sums}

    @classmethod
    def from_state(cls, state: State, width: int) -> "ColumnStatistics":
        count_kind = "f" if "sizes" in state and state["sizes"].dtype.kind == "f" else "i"
        sizes, keys = (
            get_state_array(state, "sizes", count_kind, None),
            get_state_array(state, "category_keys", "i", None),
        )
        require(len(sizes) > 0, "the model's moments are empty")
        counts, means, variances = (
            get_state_array(state, name, "f", len(sizes), width) for name in ("counts", "means", "variances")
        )
        category_counts = get_state_array(state, "category_counts", count_kind, len(keys))
        log_sums = None
        if "log_sums" in state:
            log_sums = get_state_array(state, "log_sums", "f", _LOG_SUM_COUNT, len(sizes), width)
        return cls(sizes, counts, means, variances, keys, category_counts, log_sums)

    def get_category_counts(self, clusters: Ints | int, column: Ints | int, codes: Ints) -> Array:
        """Return the number of rows in `clusters` that have the category `codes` in `column`; broadcasts."""
        keys = (clusters * self.means.shape[1] + column) * CODE_SPAN + codes
        offset = np.minimum(np.searchsorted(self.category_keys, keys), len(self.category_keys) - 1)
        return np.where(self.category_keys[offset] == keys, self.category_counts[offset], 0)


def compute_statistics(
    values: Matrix,
    categories: Ints,
    labels: Ints,
    clusters: int,
    execution: ExecutionContext,
    weights: Floats | None = None,
) -> ColumnStatistics:
    """Summarize `values` (row_count, column_count) by `labels`, which run from -1 to `clusters` - 1.

    `weights` (row_count,) are positive float64. An integer weight equals repeating the row.
    """
    sizes, statistics = moments.compute_moments(values, labels, clusters, weights, execution)
    return ColumnStatistics(
        sizes.astype(np.int64) if weights is None else sizes,
        statistics[moments.COUNT],
        statistics[moments.MEAN],
        statistics[moments.VARIANCE],
        *_count_categories(values, categories, labels, clusters, weights),
        log_sums=statistics[moments.NONZERO_COUNT :],
    )


def _count_keys(keys: Ints, weights: Floats | None) -> tuple[Ints, Array]:
    """Return the distinct `keys`, and the count or the total weight of each."""
    if weights is None:
        return np.unique(keys, return_counts=True)
    distinct_keys, key_indices = np.unique(keys, return_inverse=True)
    return distinct_keys, np.bincount(key_indices, weights).astype(np.float64)


def _count_categories(
    values: Matrix, categories: Ints, labels: Ints, clusters: int, weights: Floats | None
) -> tuple[Ints, Array]:
    histograms = []
    for column in categories.nonzero()[0]:
        is_present = ~np.isnan(values[:, column])
        is_clustered = is_present & (labels >= 0)
        for groups, row_mask in ((labels[is_clustered], is_clustered), (clusters, is_present)):
            keys = (groups * values.shape[1] + column) * CODE_SPAN + values[row_mask, column].astype(np.int64)
            histograms.append(_count_keys(keys, None if weights is None else weights[row_mask]))
    if not histograms:
        return np.empty(0, np.int64), np.empty(0, np.int64 if weights is None else np.float64)
    keys, counts = map(np.concatenate, zip(*histograms))
    order = np.argsort(keys)
    return keys[order], counts[order]


def merge_statistics(parts: Sequence[ColumnStatistics]) -> ColumnStatistics:
    """Return the statistics of a numeric table from those of its partitions."""
    counts = np.array([part.counts for part in parts])
    means = np.nan_to_num([part.means for part in parts])
    total = counts.sum(axis=0)
    fractions = counts / np.maximum(total, 1)
    # Around one part's mean, so that a constant column has a variance of exactly 0.
    origin = np.take_along_axis(means, counts.argmax(axis=0)[None], axis=0)[0]
    mean = origin + (fractions * (means - origin)).sum(axis=0)
    variances = (fractions * (np.array([part.variances for part in parts]) + (means - mean) ** 2)).sum(axis=0)
    sizes = np.sum([part.sizes for part in parts], axis=0)
    log_sums = np.sum([part.log_sums for part in parts if part.log_sums is not None], axis=0)
    return replace(
        parts[0],
        log_sums=log_sums,
        sizes=sizes,
        counts=total,
        means=np.where(total > 0, mean, np.nan),
        variances=variances,
    )
