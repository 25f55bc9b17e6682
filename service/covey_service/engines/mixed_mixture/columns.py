"""The distribution that models each column.

A numeric column with more than two distinct values is Gaussian. Any other column is discrete: its levels are
its categories, or its one or two numeric values. The levels of all columns are numbered consecutively.
"""

from typing import NamedTuple

import numpy as np

from covey_service.runtime.arrays import Floats, Ints, Matrix, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_VALUES_PER_TASK = 1 << 18


class ColumnLayout(NamedTuple):
    gaussian_columns: Ints  # (gaussian_count,) column indices
    discrete_columns: Ints  # (discrete_count,) column indices
    level_offsets: Ints  # (discrete_count + 1,): the index of each discrete column's first level
    # (discrete_count,): a numeric value above this is level 1, and any other level 0. NaN for categories.
    thresholds: Floats

    @property
    def level_columns(self) -> Ints:
        """(level_count,): the index of each level's column in `discrete_columns`."""
        return np.arange(len(self.discrete_columns)).repeat(np.diff(self.level_offsets))


def create_layout(level_counts: Ints, thresholds: Floats) -> ColumnLayout:
    """Both arguments are (column_count,). `level_counts` is 0 for a Gaussian column."""
    discrete_columns = np.flatnonzero(level_counts)
    level_offsets = np.concatenate([[0], level_counts[discrete_columns].cumsum()])
    return ColumnLayout(
        np.flatnonzero(level_counts == 0), discrete_columns, level_offsets, thresholds[discrete_columns]
    )


class ColumnRanges(NamedTuple):
    """Each array is (column_count,). A column without values has the range from inf to -inf."""

    lows: Floats
    highs: Floats
    interior_flags: Floats  # 1 if a value lies strictly between the low and the high, or else 0


@kernel
def _extend_ranges(values: Matrix, lows: Floats, highs: Floats, interior_flags: Floats) -> None:
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value, low, high = values[row, column], lows[column], highs[column]
            is_third_value = (low < high) & (value != low) & (value != high) & (value == value)
            interior_flags[column] = 1.0 if is_third_value else interior_flags[column]
            lows[column] = value if value < low else low
            highs[column] = value if value > high else high


def compute_ranges(values: Matrix, execution: ExecutionContext) -> ColumnRanges:
    column_count = values.shape[1]

    def scan_rows(rows: Matrix) -> ColumnRanges:
        ranges = ColumnRanges(
            np.full(column_count, np.inf), np.full(column_count, -np.inf), np.zeros(column_count)
        )
        _extend_ranges(as_float64(rows), *ranges)
        return ranges

    parts = execution.map_blocks(
        lambda start, stop: scan_rows(values[start:stop]), len(values), _VALUES_PER_TASK // column_count + 1
    )
    extremes = np.array([bounds for part in parts for bounds in (part.lows, part.highs)])
    merged = scan_rows(np.where(np.isfinite(extremes), extremes, np.nan))
    return merged._replace(interior_flags=np.max([part.interior_flags for part in [*parts, merged]], axis=0))


def classify_columns(ranges: ColumnRanges, categories: Ints) -> tuple[Ints, Floats]:
    """Return the arguments of `create_layout`. `categories` is as in `Features`."""
    numeric_level_counts = np.where(ranges.interior_flags, 0, 1 + (ranges.lows < ranges.highs))
    lows, highs = np.nan_to_num(ranges[:2], posinf=0, neginf=0)
    midpoints = (lows + highs) / 2
    thresholds = np.where(midpoints < highs, midpoints, lows)  # the midpoint of adjacent floats can round up
    return np.where(categories, categories, numeric_level_counts), np.where(categories, np.nan, thresholds)


def estimate_resolutions(sample: Matrix) -> Floats:
    """Return the smallest gap between distinct values in each column of `sample`, or 0 if there is none."""
    gaps = np.diff(np.sort(sample.T))
    resolutions: Floats = np.nan_to_num(gaps.min(axis=1, initial=np.inf, where=gaps > 0), posinf=0)
    return resolutions
