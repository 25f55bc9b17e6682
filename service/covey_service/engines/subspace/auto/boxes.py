"""Box growth from seed rows, and alternating refits of its rows and columns.

Growth follows DOC (Procopiuc et al., SIGMOD 2002) and the refit P3C (Moise et al., ICDM 2006), with each
width estimated from the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from covey_service.engines.subspace.auto.binning import MAX_BINS, MISSING_CODE, BinnedTable, Bins
from covey_service.engines.subspace.auto.intervals import NO_ANCHOR, fit_category, fit_interval
from covey_service.runtime.arrays import Array, Bools, Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel, subkernel

MIN_ROWS = 5
MIN_INLIER_FRACTION = 0.9  # fraction of rows concentrated in an added column; less is a nested cluster
COLUMNS_PER_MISSING_VALUE = 3  # a member may lack one value per this many columns of the cluster
_MAX_ITERATIONS = 12
_TOLERANCE = 0.02  # relative change of the member count at convergence
MANY_COLUMNS = 20  # a cluster in more columns has no other rows near it


class Box(NamedTuple):
    """An interval of bins in each of some columns, with the corners cut off by an ellipsoid."""

    columns: Ints
    lows: Ints
    highs: Ints
    centers: Floats
    spreads: Floats

    def take(self, indices: Array) -> "Box":
        return Box._make(array[indices] for array in self)


def create_window(columns: Array, lows: Array, highs: Array) -> Box:
    """Create a box with no ellipsoid constraint."""
    size = len(columns)
    return Box(columns, lows, highs, np.zeros(size), np.full(size, np.inf))


def find_bin_range(mask: Bools) -> tuple[Ints, Ints]:
    """Return the first and last true index in each row of `mask`, with shape (columns, MAX_BINS)."""
    return mask.argmax(axis=1), MAX_BINS - 1 - mask[:, ::-1].argmax(axis=1)


def count_in_intervals(box: Box, histograms: Floats) -> tuple[Floats, Floats]:
    """Return, for each column of `box`, the row counts inside its interval and in total."""
    codes, selected = np.arange(MAX_BINS), histograms[box.columns]
    inside = (box.lows[:, None] <= codes) & (codes <= box.highs[:, None])
    return (selected * inside).sum(axis=1), selected.sum(axis=1)


def compute_squared_radius(size: int) -> float:
    """Return the squared radius, in deviations, that excludes under 1 in 2,000 Gaussian rows."""
    return size + 5 * math.sqrt(2 * size) + 4


@kernel
def _collect_members(
    codes: Array, bins: Bins, box: Box, radius: float, members: Ints, near_misses: Floats
) -> int:
    """Write the rows in `box` to `members` and return their count.

    Row k of `near_misses` is the histogram of the rows that only column k excludes.
    """
    size = len(box.columns)
    member_count = 0
    for row in range(len(codes)):
        violation_count = violated_index = 0
        for index in range(size):
            code = codes[row, box.columns[index]]
            outside = ((code < box.lows[index]) | (code > box.highs[index])) & (code != MISSING_CODE)
            violation_count += outside
            violated_index += outside * index
            if index & 3 == 3 and violation_count > 1:
                break
        if violation_count > 1:
            continue
        distance, missing_count = 0.0, 0
        for index in range(size):
            column = box.columns[index]
            if codes[row, column] == MISSING_CODE:
                missing_count += 1
            elif not violation_count or index != violated_index:
                offset = bins.centers[column, codes[row, column]] - box.centers[index]
                distance += (offset / box.spreads[index]) ** 2
        if distance > radius or missing_count > size // COLUMNS_PER_MISSING_VALUE:
            continue
        if violation_count:
            near_misses[violated_index, codes[row, box.columns[violated_index]]] += 1
        else:
            members[member_count] = row
            member_count += 1
    return member_count


@kernel
def _accumulate_histograms(codes: Array, rows: Ints, histograms: Floats) -> None:
    for row in rows:
        for column in range(codes.shape[1]):
            histograms[column, codes[row, column]] += 1


@subkernel
def _find_median_bin(histogram: Floats, rows: float) -> int:
    code, cumulative_count = 0, histogram[0]
    while 2 * cumulative_count < rows:
        code += 1
        cumulative_count += histogram[code]
    return code


@kernel
def _fit_intervals(
    bins: Bins, totals: Floats, rows: int, histograms: Floats, columns: Ints, near_misses: Floats,
    cumulative: Floats, fitted: Box, inlier_fractions: Floats, evidence: Floats,
) -> None:  # fmt: skip
    """Fit an interval in every column. The box's own columns use the rows that its other columns admit."""
    index = 0
    for column in range(len(histograms)):
        histogram, anchor = histograms[column], NO_ANCHOR
        observed_count = rows - histogram[MISSING_CODE]
        if index < len(near_misses) and columns[index] == column:
            anchor = _find_median_bin(histogram, observed_count)
            for code in range(MAX_BINS):
                histogram[code] += near_misses[index, code]
            index += 1
        if bins.is_categorical[column] or observed_count == 0:
            interval = fit_category(histogram, bins, column, totals[column])
        else:
            merges_close_peaks = len(columns) - (anchor != NO_ANCHOR) >= 2
            interval = fit_interval(
                histogram, cumulative, bins, column, totals[column], anchor, merges_close_peaks
            )
        fitted.lows[column], fitted.highs[column] = interval.low, interval.high
        fitted.centers[column], fitted.spreads[column] = interval.center, interval.spread
        # A column that most of the rows lack cannot describe them.
        inlier_fractions[column] = interval.rows / max(observed_count, rows / 2)
        evidence[column] = interval.evidence


class ColumnIntervals(NamedTuple):
    """The interval in which a set of rows is concentrated, for every column."""

    intervals: Box
    inlier_fractions: Floats  # fraction of the rows in each interval
    evidence: Floats  # nats, minus the penalty for choosing a column


def compute_histograms(table: BinnedTable, rows: Ints) -> Floats:
    histograms = np.zeros((table.codes.shape[1], MAX_BINS))
    _accumulate_histograms(table.codes, rows, histograms)
    return histograms


def fit_all_columns(table: BinnedTable, rows: Ints, columns: Ints, near_misses: Floats) -> ColumnIntervals:
    width = table.codes.shape[1]
    lows, highs = np.empty((2, width), np.int64)
    centers, spreads, inlier_fractions, evidence = np.empty((4, width))
    fitted = Box(np.arange(width), lows, highs, centers, spreads)
    histograms, cumulative = compute_histograms(table, rows), np.empty(MAX_BINS + 1)
    _fit_intervals(
        table.bins,
        table.observed_counts,
        len(rows),
        histograms,
        columns,
        near_misses,
        cumulative,
        fitted,
        inlier_fractions,
        evidence,
    )
    return ColumnIntervals(fitted, inlier_fractions, evidence - math.log(width))


def find_members(table: BinnedTable, box: Box) -> tuple[Ints, Floats]:
    """Return the rows in `box` and its near-miss histograms."""
    members, near_misses = np.empty(len(table.codes), np.int32), np.zeros((len(box.columns), MAX_BINS))
    return members[
        : _collect_members(
            table.codes, table.bins, box, compute_squared_radius(len(box.columns)), members, near_misses
        )
    ].copy(), near_misses


def find_nearby_rows(table: BinnedTable, box: Box, deviations: float) -> Ints:
    """Return the rows in the categories of `box` that lie within `deviations` of its center."""
    bins = table.bins
    is_near = np.abs(bins.centers[box.columns] - box.centers[:, None]) <= deviations * box.spreads[:, None]
    lows, highs = find_bin_range(is_near & (bins.row_counts[box.columns] > 0))
    is_categorical = bins.is_categorical[box.columns]
    lows = np.where(is_categorical, box.lows, np.minimum(lows, box.lows))
    highs = np.where(is_categorical, box.highs, np.maximum(highs, box.highs))
    return find_members(table, create_window(box.columns, lows, highs))[0]


def fit_other_columns(table: BinnedTable, rows: Ints, columns: Ints) -> ColumnIntervals:
    """Fit intervals to `rows`, with the evidence of `columns` set to -inf."""
    fitted = fit_all_columns(table, rows, columns, np.empty((0, MAX_BINS)))
    fitted.evidence[columns] = -np.inf
    return fitted


def add_columns(box: Box, intervals: Box, columns: Ints) -> Box:
    merged = Box._make(
        np.concatenate([selected, candidates[columns]]) for selected, candidates in zip(box, intervals)
    )
    return merged.take(np.argsort(merged.columns))


def expand_box(table: BinnedTable, box: Box, rows: Ints, narrowings: int, max_dimensions: int) -> Box:
    """Add the columns in which most of `rows` are concentrated, or else narrow to a concentrated subset."""
    for narrowed in range(narrowings + 1):
        fitted = fit_other_columns(table, rows, box.columns)
        ranked = np.argsort(-fitted.evidence, kind="stable")[: np.count_nonzero(fitted.evidence > 1)]
        remaining_dimensions = max_dimensions - len(box.columns)
        shared = ranked[fitted.inlier_fractions[ranked] >= MIN_INLIER_FRACTION][:remaining_dimensions]
        if len(shared) or not len(ranked) or not remaining_dimensions or narrowed == narrowings:
            return add_columns(box, fitted.intervals, shared)
        box, column = add_columns(box, fitted.intervals, ranked[:1]), ranked[0]
        codes = table.codes[rows, column]
        rows = rows[(codes >= fitted.intervals.lows[column]) & (codes <= fitted.intervals.highs[column])]
    return box


def refit_box(table: BinnedTable, box: Box, max_dimensions: int, execution: ExecutionContext) -> Box | None:
    """Refit until convergence; return None if under two columns or MIN_ROWS rows remain."""
    previous_count = 0
    for iteration in range(_MAX_ITERATIONS):
        execution.raise_if_stopped()
        rows, near_misses = find_members(table, box)
        if len(rows) < MIN_ROWS:
            return None
        fitted = fit_all_columns(table, rows, box.columns, near_misses)
        relevant = (fitted.evidence > 1) & (fitted.inlier_fractions >= MIN_INLIER_FRACTION)
        relevant[box.columns] = fitted.evidence[box.columns] > 0
        columns = np.flatnonzero(relevant)
        if len(columns) > max_dimensions:
            columns = np.sort(columns[np.argsort(-fitted.evidence[columns], kind="stable")[:max_dimensions]])
        if len(columns) < 2:
            return None
        # With no tolerance, a box on a ridge can grow slowly until it covers the ridge.
        has_converged = np.array_equal(columns, box.columns) and abs(
            len(rows) - previous_count
        ) <= _TOLERANCE * len(rows)
        box, previous_count = fitted.intervals.take(columns), len(rows)
        # A box in very many columns drifts along a ridge, or else has stopped changing.
        if has_converged or (len(columns) > MANY_COLUMNS and iteration >= 2):
            break
    return box
