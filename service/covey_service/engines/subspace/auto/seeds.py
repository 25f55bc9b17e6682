"""Seed generation: windows in column pairs with more unexplained rows than their copula predicts."""

import math
from typing import NamedTuple

import numpy as np

from covey_service.engines.subspace.auto.binning import BinnedTable
from covey_service.engines.subspace.auto.boxes import Box, create_window
from covey_service.engines.subspace.auto.copula import ANGLE_STEPS, GRID_STEPS, tabulate_copulas
from covey_service.engines.subspace.auto.histograms import compute_association
from covey_service.runtime.arrays import Array, Bools, Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

MAX_WINDOWS = 256  # per scan
_MIN_SCORE = 4.0  # nats
_TASKS_PER_REPORT = 64
_WIDE_COLUMNS = 256  # beyond this the windows, not the rows, dominate the time, so the grid is coarser
_TASK_WORK = 4_000_000


class Seed(NamedTuple):
    box: Box
    rows: Ints  # those in the box whose cells no cluster explains
    is_significant: bool  # whether the window is significant before growth


class SeedWindow(NamedTuple):
    """A window from the pair scan."""

    box: Box
    min_rows: float  # with fewer unexplained rows, most of its excess has been explained since
    excess: float  # nats above the expected maximum score under the null


@subkernel
def _fill_summed_area(first: Array, second: Array, side: int, sums: Array) -> None:
    """`sums[i, j]` becomes the number of unexplained rows before cell i of one column and j of the other."""
    for i in range(side + 2):
        for j in range(side + 2):
            sums[i, j] = 0
    for row in range(len(first)):
        sums[first[row], second[row]] += 1
    for i in range(1, side + 1):
        running = 0
        for j in range(1, side + 1):
            running += sums[i, j]
            sums[i, j] = sums[i - 1, j] + running


@subkernel
def _insert_window(best: Floats, score: float, i: int, j: int, size: int, min_rows: float) -> None:
    """Replace a lower-scoring window that overlaps this one, or else the lowest-scoring one."""
    slot = 0
    for other in range(len(best)):
        top, left, extent = best[other, 1], best[other, 2], best[other, 3]
        if top < i + size and i < top + extent and left < j + size and j < left + extent:
            slot = other
            break
        if best[other, 0] < best[slot, 0]:
            slot = other
    if score > best[slot, 0]:
        best[slot, 0], best[slot, 1], best[slot, 2], best[slot, 3], best[slot, 4] = (
            score,
            i,
            j,
            size,
            min_rows,
        )


@inline_kernel
def _may_be_significant(inside: float, expected: float, fraction: float) -> bool:
    excess = inside - expected
    return (excess > 2) & (excess * excess > 1.5 * _MIN_SCORE * expected * (1 - fraction))


@inline_kernel
def _compute_dependence(copula: Floats, sums: Array, side: int, i: int, j: int, size: int) -> float:
    """Return the probability of a window under `copula`, relative to independent columns; at least 1."""
    scale = GRID_STEPS / sums[side, side]
    top, bottom = int(sums[i, side] * scale + 0.5), int(sums[i + size, side] * scale + 0.5)
    left, right = int(sums[side, j] * scale + 0.5), int(sums[side, j + size] * scale + 0.5)
    probability = copula[bottom, right] - copula[top, right] - copula[bottom, left] + copula[top, left]
    return max(1.0, float(probability) * GRID_STEPS**2 / max(1, (bottom - top) * (right - left)))


@kernel
def _scan_windows(
    cells: Array, side: int, firsts: Ints, seconds: Ints, copulas: Floats, copula_indices: Ints, sums: Array,
    best: Floats,
) -> None:  # fmt: skip
    """Write the best square windows of each pair as (score, first cell, second cell, size, min_rows)."""
    for pair in range(len(firsts)):
        copula = copulas[copula_indices[firsts[pair], seconds[pair]]]
        _fill_summed_area(cells[firsts[pair]], cells[seconds[pair]], side, sums)
        total = float(sums[side, side])
        size = 1 if total > 6 * side * side else 2
        while size <= side // 2 and total > 0:
            stride = max(1, size // 2)
            for i in range(0, side - size + 1, stride):
                first_margin = float(sums[i + size, side] - sums[i, side])
                fraction = first_margin / total
                for j in range(0, side - size + 1, stride):
                    second_margin = float(sums[side, j + size] - sums[side, j])
                    inside = float(
                        sums[i + size, j + size] - sums[i, j + size] - sums[i + size, j] + sums[i, j]
                    )
                    expected = fraction * second_margin
                    # Pearson's statistic avoids nearly all of the logarithms.
                    if not _may_be_significant(inside, expected, fraction):
                        continue
                    dependence = _compute_dependence(copula, sums, side, i, j, size)
                    if _may_be_significant(inside, dependence * expected, fraction):
                        score = compute_association(inside, first_margin, second_margin, total, dependence)
                        if score > _MIN_SCORE:
                            _insert_window(
                                best[pair], score, i, j, size, (inside + dependence * expected) / 2
                            )
            size *= 2


@kernel
def _coarsen_codes(
    codes: Array, cover_counts: Array, grid_cells: Array, explained: int, start: int, stop: int, cells: Array
) -> None:
    for row in range(start, stop):
        for column in range(codes.shape[1]):
            cells[column, row] = (
                explained if cover_counts[row, column] else grid_cells[column, codes[row, column]]
            )


def scan_pairs(
    table: BinnedTable,
    cover_counts: Array,
    correlations: Floats,
    is_scanned: Bools,
    level: int,
    clusters: int,
    execution: ExecutionContext,
) -> list[SeedWindow]:
    """Return the highest-scoring windows of the pairs with a column in `is_scanned`, best first."""
    rows, width = table.codes.shape
    side = 16 if rows < 1000 else 32 if rows < 30_000 else 64
    if width > _WIDE_COLUMNS:
        side = max(16, side // 2)
    row_counts = table.bins.row_counts
    grid_cells = (
        1 + (row_counts.cumsum(axis=1) - row_counts / 2) * side // table.observed_counts[:, None]
    ).astype(np.uint8)
    copulas = tabulate_copulas()
    copula_indices = np.rint(ANGLE_STEPS * (1 + np.arcsin(correlations) * 2 / np.pi)).astype(np.int8)
    cells = np.empty((width, rows), np.uint8)
    execution.map_blocks(
        lambda start, stop: _coarsen_codes(
            table.codes, cover_counts, grid_cells, side + 1, start, stop, cells
        ),
        rows,
        max(64, _TASK_WORK // width),
    )
    pairs = width * (width - 1) // 2
    slots = min(64, 1 + MAX_WINDOWS // pairs)

    def scan_block(start: int, stop: int) -> Floats:
        # Pair p joins a column with the one p // width + 1 further on, cyclically.
        distances, firsts = np.divmod(np.arange(start, stop), width)
        seconds = (firsts + distances + 1) % width
        firsts, seconds = np.minimum(firsts, seconds), np.maximum(firsts, seconds)
        is_selected = is_scanned[firsts] | is_scanned[seconds]
        firsts, seconds = firsts[is_selected], seconds[is_selected]
        best = np.zeros((len(firsts), slots, 5))
        sums = np.empty((side + 2, side + 2), np.int32)
        _scan_windows(cells, side, firsts, seconds, copulas, copula_indices, sums, best)
        records = np.column_stack([best.reshape(-1, 5), firsts.repeat(slots), seconds.repeat(slots)])
        return _select_top_windows(records)

    size = max(1, _TASK_WORK // (rows + 4 * side * side))
    strongest: Floats = np.empty((0, 7))
    for done in range(0, pairs, _TASKS_PER_REPORT * size):
        execution.report_progress("scanning pairs of columns", done, pairs - done, level, clusters)
        starts = range(done, min(done + _TASKS_PER_REPORT * size, pairs), size)
        blocks = execution.map_tasks(lambda start: scan_block(start, min(start + size, pairs)), starts)
        strongest = _select_top_windows(np.concatenate([strongest, *blocks]))
    threshold = math.log(pairs * side * side) + 4
    windows = []
    for score, i, j, extent, min_rows, first, second in strongest.tolist():
        columns = np.array([first, second], np.int64)
        (low, stop), (other_low, other_stop) = (
            grid_cells[column].searchsorted((int(cell) + 1, int(cell + extent) + 1))
            for column, cell in zip(columns, (i, j))
        )
        box = create_window(columns, np.array([low, other_low]), np.array([stop - 1, other_stop - 1]))
        windows.append(SeedWindow(box, min_rows, score - threshold))
    return windows


def _select_top_windows(windows: Floats) -> Floats:
    windows = windows[windows[:, 0] > 0]
    return windows[np.argsort(-windows[:, 0], kind="stable")[:MAX_WINDOWS]]


@kernel
def _collect_unexplained(codes: Array, cover_counts: Array, box: Box, rows: Ints) -> int:
    row_count = 0
    for row in range(len(codes)):
        inside = True
        for index in range(len(box.columns)):
            code = codes[row, box.columns[index]]
            inside &= (
                (box.lows[index] <= code)
                & (code <= box.highs[index])
                & (cover_counts[row, box.columns[index]] == 0)
            )
        rows[row_count] = row
        row_count += inside
    return row_count


def create_seed(window: SeedWindow, table: BinnedTable, cover_counts: Array) -> Seed | None:
    """Return the seed of `window`, or None if clusters accepted since the scan explain it."""
    rows = np.empty(len(cover_counts) + 1, np.int32)
    row_count = _collect_unexplained(table.codes, cover_counts, window.box, rows)
    return (
        Seed(window.box, rows[:row_count].copy(), window.excess > 0) if row_count >= window.min_rows else None
    )
