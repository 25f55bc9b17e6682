"""The sufficient statistics of each concept, and its score in the category utility.

A concept's score is the expected number of its rows' values that it predicts correctly; missing values are
not counted. In a nominal column, the probability of a correct prediction is the sum of the squared category
frequencies (Fisher, Machine Learning 2, 1987). In a numeric column, CLASSIT (Gennari, Langley and Fisher,
Artificial Intelligence 40, 1989) uses 1 / max(std, acuity). Here it is acuity / sqrt(std^2 + acuity^2),
which is dimensionless and has a maximum of 1, like a nominal column. With CLASSIT's hard lower bound, a
large concept with std < acuity would score a distant row the same as a near one.
"""

import math
from typing import NamedTuple

import numpy as np

from covey_service.engines.cobweb.links import ROOT
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

# A column's default acuity, as a fraction of its standard deviation in the rows inserted so far.
_DEFAULT_ACUITY_FRACTION = 0.25
# The last axis of `moments`. COUNT counts the non-missing values. SUM_SQUARES sums the squared deviations
# of a numeric column, or the squared category counts of a nominal one.
COUNT, MEAN, SUM_SQUARES = range(3)


class ConceptStatistics(NamedTuple):
    sizes: Ints  # (node_count,): row counts
    moments: Floats  # (node_count, column_count, 3)
    category_counts: Ints  # (node_count, total_category_count)
    # (column_count + 1,): each column's range in `category_counts`, which is empty for a numeric column
    category_offsets: Ints
    precisions: Floats  # (column_count,): 1 / acuity^2


@inline_kernel
def _compute_updated_sum_squares(concepts: ConceptStatistics, node: int, column: int, value: float) -> float:
    """Return a numeric column's sum of squared deviations with `value` included (Welford's update)."""
    count, deviation = concepts.moments[node, column, COUNT], value - concepts.moments[node, column, MEAN]
    return float(concepts.moments[node, column, SUM_SQUARES] + deviation * (deviation * count / (count + 1)))


@kernel
def update_precisions(concepts: ConceptStatistics, row: Floats, acuity: float) -> None:
    """Set `concepts.precisions`. An `acuity` of 0 selects the default, from the root's rows and `row`."""
    for column in range(len(row)):
        count, sum_squares = (
            concepts.moments[ROOT, column, COUNT],
            concepts.moments[ROOT, column, SUM_SQUARES],
        )
        if not math.isnan(row[column]):
            count, sum_squares = count + 1, _compute_updated_sum_squares(concepts, ROOT, column, row[column])
        squared_acuity = (
            acuity * acuity if acuity else _DEFAULT_ACUITY_FRACTION**2 * sum_squares / max(count, 1.0)
        )
        concepts.precisions[column] = 1.0 / max(squared_acuity, 1e-300)


@inline_kernel
def _score_numeric_column(count: float, sum_squares: float, precision: float) -> float:
    return count * math.sqrt(count / (count + sum_squares * precision)) if count else 0.0


@inline_kernel
def score_concept(concepts: ConceptStatistics, node: int, row: Floats) -> tuple[float, float]:
    """Return the score of `node`, and the gain in that score from adding `row`."""
    score = gain = 0.0
    for column in range(len(row)):
        count, sum_squares = (
            concepts.moments[node, column, COUNT],
            concepts.moments[node, column, SUM_SQUARES],
        )
        offset, value = concepts.category_offsets[column], row[column]
        cardinality = concepts.category_offsets[column + 1] - offset
        if cardinality:
            matches = concepts.category_counts[node, offset + int(value)] if 0 <= value < cardinality else 0
            old_score = sum_squares / max(count, 1.0)
            new_score = (sum_squares + 2 * matches + 1) / (count + 1)
        else:
            new_sum_squares = _compute_updated_sum_squares(concepts, node, column, value)
            old_score = _score_numeric_column(count, sum_squares, concepts.precisions[column])
            new_score = _score_numeric_column(count + 1, new_sum_squares, concepts.precisions[column])
        score += old_score
        if not math.isnan(value):
            gain += new_score - old_score
    return score, gain


@subkernel
def add_row(concepts: ConceptStatistics, node: int, row: Floats) -> None:
    """Add `row` to the statistics of `node`. Its category codes must be within their columns' ranges."""
    concepts.sizes[node] += 1
    moments = concepts.moments
    for column in range(len(row)):
        value, count = row[column], moments[node, column, COUNT]
        if math.isnan(value):
            continue
        if concepts.category_offsets[column + 1] > concepts.category_offsets[column]:
            category = concepts.category_offsets[column] + int(value)
            moments[node, column, SUM_SQUARES] += 2 * concepts.category_counts[node, category] + 1
            concepts.category_counts[node, category] += 1
        else:
            moments[node, column, SUM_SQUARES] = _compute_updated_sum_squares(concepts, node, column, value)
            moments[node, column, MEAN] += (value - moments[node, column, MEAN]) / (count + 1)
        moments[node, column, COUNT] = count + 1


@subkernel
def merge_statistics(concepts: ConceptStatistics, left: int, right: int, target: int) -> None:
    """Set the statistics of the node `target` to those of the union of the nodes `left` and `right`."""
    concepts.sizes[target] = concepts.sizes[left] + concepts.sizes[right]
    moments = concepts.moments
    for column in range(moments.shape[1]):
        count = moments[left, column, COUNT] + moments[right, column, COUNT]
        right_fraction = moments[right, column, COUNT] / max(count, 1.0)
        mean_difference = moments[right, column, MEAN] - moments[left, column, MEAN]
        between_squares = mean_difference * (mean_difference * right_fraction * moments[left, column, COUNT])
        count_products = 0
        for category in range(concepts.category_offsets[column], concepts.category_offsets[column + 1]):
            left_count = simd.load_scalar(concepts.category_counts[left], category)
            right_count = simd.load_scalar(concepts.category_counts[right], category)
            concepts.category_counts[target, np.uint64(category)] = left_count + right_count
            count_products += left_count * right_count
        within_squares = moments[left, column, SUM_SQUARES] + moments[right, column, SUM_SQUARES]
        moments[target, column, COUNT] = count
        moments[target, column, MEAN] = moments[left, column, MEAN] + mean_difference * right_fraction
        moments[target, column, SUM_SQUARES] = within_squares + between_squares + 2 * count_products
