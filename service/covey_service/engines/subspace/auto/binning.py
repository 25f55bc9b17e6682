"""Scaling, content-based row ordering and binning of the searched table."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from covey_service.runtime.arrays import Array, Bools, Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel, subkernel

MAX_BINS = 256
MISSING_CODE = MAX_BINS - 1  # of a missing value; no bin has this index
_QUANTILES = 128
_TRIM_FRACTION = 0.02  # fraction at each end of a column that is excluded from its span
# Positions are rounded to this many steps a span, which hides the rounding of a change of unit.
# It is irrational, so that no round value falls midway between two steps.
POSITION_STEPS = np.pi * 2**28
MAX_POSITION = 1e12
_TAIL_CUTS = 0.75 + np.cumsum(1.6 ** np.arange(16)) / 32
_EVEN_CUTS = np.concatenate([-_TAIL_CUTS[::-1], np.linspace(-0.75, 0.75, 96), _TAIL_CUTS])
_CELLS_PER_TASK = 200_000
_MIN_EXPECTED_COPIES = 0.05  # above this expected count, equal rows are coincidence
_POINT_MASS_FACTOR = 20  # this multiple of the mean copy count is a point mass, not a duplicate record


class Bins(NamedTuple):
    """The bins of each column. Bins are non-empty, equal values share a bin, and positions are in spans."""

    counts: Ints  # bin count of each column
    row_counts: Floats  # (columns, MAX_BINS): rows in each bin
    edges: Floats  # (columns, MAX_BINS + 1): midpoints between adjacent values
    centers: Floats  # (columns, MAX_BINS): median of each bin
    is_categorical: Bools  # (columns,): whether the bins have no order; true of any two-valued column


@dataclass(frozen=True)
class BinnedTable:
    """Bin codes of the searched rows. Rows are ordered by content hash, so any prefix is a random sample."""

    codes: Array  # (rows, columns) uint8: bin index of each cell
    bins: Bins

    @cached_property
    def observed_counts(self) -> Floats:
        """The number of non-missing values in each column."""
        return np.asarray(self.bins.row_counts.sum(axis=1))


class Scale(NamedTuple):
    """Per-column affine map from input values to positions. The field order is stored."""

    origins: Floats
    spans: Floats


@subkernel
def scale_value(value: float, origin: float, span: float) -> float:
    if math.isnan(value):
        return math.nan
    return float(
        np.rint(min(max((value - origin) / span, -MAX_POSITION), MAX_POSITION) * POSITION_STEPS)
        / POSITION_STEPS
        + 0.0
    )


@kernel
def _scale_rows(values: Floats, scale: Scale, rows: Ints, columns: Ints, out: Floats) -> None:
    for slot in range(len(rows)):
        for index in range(len(columns)):
            column = columns[index]
            out[index, slot] = scale_value(
                values[rows[slot], column], scale.origins[column], scale.spans[column]
            )


@dataclass(frozen=True)
class ScaledTable:
    """The input values, their scale, and the indices of the searched rows in search order."""

    values: Floats
    scale: Scale
    order: Ints

    def get_positions(self, rows: Ints | slice, columns: Ints) -> Floats:
        """Return the scaled values of `rows` (in search order), with shape (columns, rows)."""
        source_rows = self.order[rows]
        positions = np.empty((len(columns), len(source_rows)))
        _scale_rows(self.values, self.scale, source_rows, columns, positions)
        return positions


def fit_scale(values: Floats, execution: ExecutionContext) -> Scale:
    rows, columns = values.shape
    origins, spans = np.empty(columns), np.empty(columns)

    def fit_block(start: int, stop: int) -> None:
        ordered = np.sort(np.ascontiguousarray(values[:, start:stop].T))  # NaN sorts last
        observed_counts = np.count_nonzero(~np.isnan(ordered), axis=1)
        indices, last, trimmed = (
            np.arange(stop - start),
            observed_counts - 1,
            (observed_counts * _TRIM_FRACTION).astype(np.int64),
        )
        low, high = ordered[indices, trimmed], ordered[indices, last - trimmed]
        origins[start:stop] = (low + high) / 2
        spans[start:stop] = np.where(high > low, high - low, ordered[indices, last] - ordered[:, 0])

    execution.map_blocks(fit_block, columns, max(1, _CELLS_PER_TASK // rows))
    return Scale(origins, spans)


def _hash_rows(scaled: ScaledTable, seed: int, execution: ExecutionContext) -> Array:
    rows, width = scaled.values.shape
    multipliers = np.random.default_rng(seed).integers(2**64, size=(width, 1), dtype=np.uint64) | np.uint64(1)

    def hash_block(start: int, stop: int) -> Array:
        bits = scaled.get_positions(slice(start, stop), np.arange(width)).view(np.uint64)
        mixed = (bits ^ (bits >> np.uint64(32))) * multipliers
        hashes: Array = ((mixed ^ (mixed >> np.uint64(29))) * multipliers).sum(axis=0)
        return hashes

    return np.concatenate(execution.map_blocks(hash_block, rows, max(1, _CELLS_PER_TASK // width)))


def _select_rows(values: Floats, hashes: Array, seed: int, execution: ExecutionContext) -> Ints:
    """Return row indices in a content-determined order, with duplicate records counted once.

    Duplicate records are not evidence of a cluster. Rows that are equal by chance, as in a few count columns,
    are all retained: dropping them would make independent columns dependent.
    """
    rows, columns = values.shape
    order = np.argsort(hashes)
    hashes = hashes[order]
    is_first = np.concatenate([[True], hashes[1:] != hashes[:-1]])
    if is_first.all():
        return order
    first_indices = np.flatnonzero(is_first)
    copies = np.diff(first_indices, append=rows)
    expected = np.full(len(first_indices), float(rows))
    for column in range(columns):
        execution.raise_if_stopped()
        _, levels = np.unique(values[order[first_indices], column], return_inverse=True)
        expected *= (np.bincount(levels, copies)[levels] - copies + 1) / rows
    keeps_copies = (expected > _MIN_EXPECTED_COPIES) | (
        copies >= _POINT_MASS_FACTOR * rows / len(first_indices)
    )
    selected: Ints = order[is_first | np.repeat(keeps_copies, copies)]
    return selected[np.random.default_rng(seed).permutation(len(selected))]


@kernel
def _cut_column(
    ordered: Floats, even_cuts: Floats, row_counts: Floats, edges: Floats, centers: Floats
) -> int:
    """Cut a sorted column at quantiles and at equal widths (which resolve gaps); return the bin count."""
    rows = len(ordered)
    count = start = cut_index = 0
    for stop in range(1, rows + 1):
        if stop < rows:
            if ordered[stop] == ordered[stop - 1]:
                continue
            while cut_index < len(even_cuts) and even_cuts[cut_index] <= ordered[stop - 1]:
                cut_index += 1
            is_even_cut = cut_index < len(even_cuts) and even_cuts[cut_index] <= ordered[stop]
            # A value that fills a whole quantile starts a new bin.
            lookahead = stop + rows // _QUANTILES
            is_point_mass = lookahead < rows and ordered[lookahead] == ordered[stop]
            is_quantile_cut = stop * _QUANTILES // rows > start * _QUANTILES // rows
            if count == MISSING_CODE - 1 or not (is_even_cut or is_point_mass or is_quantile_cut):
                continue
            edges[count + 1] = (ordered[stop - 1] + ordered[stop]) / 2
        row_counts[count], centers[count] = stop - start, ordered[(start + stop) // 2]
        count, start = count + 1, stop
    edges[0] = min(ordered[0], 2 * centers[0] - edges[1])
    edges[count] = max(ordered[-1], 2 * centers[count - 1] - edges[count - 1])
    return count


@kernel
def _encode_columns(
    positions: Floats, ordered: Floats, even_cuts: Floats, bins: Bins, first: int, codes: Array
) -> None:
    """Bin the columns from index `first`; `positions` has shape (columns, rows)."""
    for index in range(len(positions)):
        column = first + index
        edges = bins.edges[column]
        observed_count = len(codes)
        while math.isnan(ordered[index, observed_count - 1]):
            observed_count -= 1
        count = _cut_column(
            ordered[index, :observed_count], even_cuts, bins.row_counts[column], edges, bins.centers[column]
        )
        bins.counts[column] = count
        for row in range(len(codes)):
            code, stride = 0, MAX_BINS // 2
            while stride:
                probe = min(code + stride, count - 1)
                code = probe if edges[probe] <= positions[index, row] else code
                stride >>= 1
            codes[row, column] = MISSING_CODE if math.isnan(positions[index, row]) else code


def bin_table(
    values: Floats, is_categorical: Bools, seed: int, execution: ExecutionContext
) -> tuple[ScaledTable, BinnedTable]:
    """Bin `values`, (rows, columns), in which NaN is missing and each column has two distinct values."""
    scale = fit_scale(values, execution)
    hashes = _hash_rows(ScaledTable(values, scale, np.arange(len(values))), seed, execution)
    selected_rows = _select_rows(values, hashes, seed, execution)
    scaled = ScaledTable(values, scale, selected_rows)
    columns = values.shape[1]
    codes = np.empty((len(selected_rows), columns), np.uint8)
    bins = Bins(
        np.empty(columns, np.int64),
        np.zeros((columns, MAX_BINS)),
        np.zeros((columns, MAX_BINS + 1)),
        np.zeros((columns, MAX_BINS)),
        is_categorical.copy(),
    )

    def encode_block(start: int, stop: int) -> None:
        positions = scaled.get_positions(slice(None), np.arange(start, stop))
        _encode_columns(positions, np.sort(positions), _EVEN_CUTS, bins, start, codes)

    execution.map_blocks(encode_block, columns, max(1, _CELLS_PER_TASK // len(selected_rows)))
    bins.is_categorical[bins.counts <= 2] = True
    return scaled, BinnedTable(codes, bins)
