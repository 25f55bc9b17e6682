"""The strength of a lattice cluster, on a scale that is comparable across subspace dimensions.

The strength is the Poisson log-likelihood ratio, in nats, of the cluster's size against the expected row
count of its bounding box. The null model has independent columns with the table's marginal distributions.
That model would explain every one-column cluster, so the marginal of one column is taken as uniform
instead: the column in which the box is densest.
"""

import math

from covey_service.engines.subspace.table import ColumnMajorTable
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.jit import inline_kernel, kernel


@inline_kernel
def _count_in_interval(sorted_values: Floats, low: float, high: float) -> int:
    """Count by two interleaved branchless binary searches. `low` and `high` must be in `sorted_values`."""
    first = last = 0
    length = len(sorted_values)
    while length > 1:
        half = length // 2
        first += half * (sorted_values[first + half - 1] < low)
        last += half * (sorted_values[last + half] <= high)
        length -= half
    return last - first + 1


@inline_kernel
def _compute_uniform_fraction(sorted_values: Floats, distinct_count: int, width: float) -> float:
    """Return the fraction of rows that a uniform distribution puts in an interval of this `width`.

    The range is estimated from the central 90%, so that a long tail does not inflate the density ratio.
    """
    tail_count = len(sorted_values) // 20
    value_range = (sorted_values[len(sorted_values) - 1 - tail_count] - sorted_values[tail_count]) / 0.9
    return width / value_range + 1 / distinct_count if value_range else 1.0


@kernel
def compute_strengths(
    table: ColumnMajorTable, columns: Ints, sizes: Ints, members: Ints, out: Floats
) -> None:
    """Write each cluster's strength to `out`. `members` concatenates the rows of clusters of `sizes`."""
    row_count, start = table.values.shape[1], 0
    for cluster, size in enumerate(sizes):
        log_ratio, max_density_ratio = math.log(size / row_count), 1.0
        for column in columns:
            values, sorted_values = table.values[column], table.sorted_values[column]
            low = high = values[members[start]]
            for index in range(start + 1, start + size):
                low, high = min(low, values[members[index]]), max(high, values[members[index]])
            fraction = _count_in_interval(sorted_values, low, high) / row_count
            log_ratio -= math.log(fraction)
            uniform_fraction = _compute_uniform_fraction(
                sorted_values, table.distinct_counts[column], high - low
            )
            max_density_ratio = max(max_density_ratio, fraction / uniform_fraction)
        log_ratio += math.log(max_density_ratio)
        out[cluster] = size * (log_ratio + math.expm1(-log_ratio)) if log_ratio > 0 else 0.0
        start += size
