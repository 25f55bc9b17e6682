"""Cluster profiles: how each cluster differs from the whole table."""

import math

import numpy as np

from covey_service.preprocessing.column_statistics import CODE_SPAN, ColumnStatistics, compute_statistics
from covey_service.runtime.arrays import Array, Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel


@kernel
def _compute_effects(
    counts: Floats, means: Floats, variances: Floats, overall: Floats, effects: Floats
) -> None:
    """Write the table's means, and each cluster's difference from them in the table's standard deviations."""
    for cluster in range(len(effects)):
        for column in range(effects.shape[1]):
            overall[cluster, column], deviation = means[-1, column], math.sqrt(variances[-1, column])
            difference = means[cluster, column] - means[-1, column]
            effects[cluster, column] = (
                difference / deviation if deviation > 0 and counts[cluster, column] else 0.0
            )


def compute_profile(statistics: ColumnStatistics, categories: Ints) -> dict[str, Array]:
    """Return the arrays of the `Profile` message, by field name."""
    values = inside = statistics.means[:-1]
    overall, effects = np.empty((2, *inside.shape))
    _compute_effects(statistics.counts, statistics.means, statistics.variances, overall, effects)
    if len(statistics.category_keys):
        values, inside = inside.copy(), inside.copy()
        cells, codes = np.divmod(statistics.category_keys, CODE_SPAN)
        clusters, columns = np.divmod(cells, len(categories))
        fractions = statistics.category_counts / statistics.counts[clusters, columns]
        overall_fractions = (
            statistics.get_category_counts(len(inside), columns, codes) / statistics.counts[-1, columns]
        )
        excess = (fractions - overall_fractions) / np.sqrt(
            np.maximum(overall_fractions * (1 - overall_fractions), 1e-12)
        )
        # Per cell, the category with the largest excess frequency: a rare one must not win on one row.
        order = np.lexsort((overall_fractions - fractions, cells))
        best = order[np.unique(cells[order], return_index=True)[1]]
        best = best[clusters[best] < len(inside)]
        cell_indices = clusters[best], columns[best]
        values[cell_indices], inside[cell_indices], overall[cell_indices], effects[cell_indices] = (
            codes[best],
            fractions[best],
            overall_fractions[best],
            excess[best],
        )
    return {
        "sizes": statistics.sizes[:-1],
        "values": values,
        "inside": inside,
        "overall": overall,
        "effects": effects,
    }


def warm_up(execution: ExecutionContext) -> None:
    zero = np.zeros(1, np.int64)
    for dtype in (np.float64, np.float32):
        compute_profile(compute_statistics(np.ones((1, 1), dtype), zero, zero, 1, execution), zero)
