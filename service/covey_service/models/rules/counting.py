"""Counts the rows that match each rule, exactly, in one pass over a table."""

import math

import numpy as np

from covey_service.engines.subspace.clusters import RaggedArray
from covey_service.models.rules.rule_set import CODES, COLUMN, HIGH, LOW, MAX_CONDITIONS, SIGN, UNUSED
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, allocate_aligned, as_int64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

_TILE_ROWS, _MIN_TASK_ROWS, _MAX_TASKS = 512, 1 << 14, 64
_TRANSPOSED_ROWS = 32  # few enough to stay in the L1 cache
_WEIGHTS, _LABELS, _KEPT, _CELLS = range(4)  # a tile's rows, with one for each tested column from _CELLS on
_MIN_SORTED_RULES = 100  # with fewer, testing every rule is faster than sorting the rows
_SORT_KEY_COUNT, _KEY_SAMPLE_ROWS = 256, 1024


@subkernel
def _load_tile(
    values: Matrix, labels: Ints, weights: Floats, rows: Ints, columns: Ints, tile: Floats
) -> None:
    """Transpose `rows` into `tile`, and pad it with weight 0. Empty `weights` mean weights of 1."""
    for index in range(len(rows)):
        row = simd.load_scalar(rows, index)
        weight = simd.load_scalar(weights, row) if len(weights) else 1.0
        simd.store_scalar(tile, _WEIGHTS * _TILE_ROWS + index, weight)
        simd.store_scalar(tile, _LABELS * _TILE_ROWS + index, simd.load_scalar(labels, row))
    for start in range(0, len(rows), _TRANSPOSED_ROWS):
        for offset in range(len(columns)):
            column = simd.load_scalar(columns, offset)
            for index in range(start, min(start + _TRANSPOSED_ROWS, len(rows))):
                cell = simd.load_scalar(rows, index) * values.shape[1] + column
                simd.prefetch_element(values, cell + 2 * _TRANSPOSED_ROWS * values.shape[1])
                value = simd.load_scalar(values, cell)
                simd.store_scalar(tile, (_CELLS + offset) * _TILE_ROWS + index, value)
    for index in range(len(rows), _TILE_ROWS):
        tile[_WEIGHTS, index] = 0.0


@inline_kernel
def _apply_condition(
    conditions: Floats, rule: int, slot: int, tile: Floats, source: int, row_count: int
) -> None:
    """Copy the weights at the flat index `source` to the _KEPT row, with 0 where the condition fails."""
    first_cell = (_CELLS + int(conditions[rule, slot, COLUMN])) * _TILE_ROWS
    sign, low, high = conditions[rule, slot, SIGN], conditions[rule, slot, LOW], conditions[rule, slot, HIGH]
    for offset in range(0, row_count, simd.get_lane_count(simd.zero_strip(tile))):
        cells, kept = simd.load_strip(tile, first_cell + offset), simd.load_strip(tile, source + offset)
        kept = simd.select_lanes((cells >= low) & (cells < high), kept, 0.0)
        if sign:
            listed = simd.zero_strip(tile)
            for field in range(CODES, conditions.shape[2]):
                listed = simd.select_lanes(cells == conditions[rule, slot, field], kept, listed)
            kept = listed if sign > 0 else kept - listed
        simd.store_vector(tile, _KEPT * _TILE_ROWS + offset, kept)


@kernel
def _count_matches(
    values: Matrix,
    labels: Ints,
    weights: Floats,
    rows: Ints,
    columns: Ints,
    conditions: Floats,
    ranges: Floats,
    tile: Floats,
    counts: Floats,
) -> None:
    """Add each rule's matches and hits among `rows` to `counts` (2, rule_count).

    A condition's COLUMN is an index into `columns`. `ranges` (rule_count, 2) is empty, or has each rule's
    bounds on `columns[0]`, by which `rows` are then roughly sorted, so that a tile skips most rules.
    """
    zeros = simd.zero_strip(tile)
    for start in range(0, len(rows), _TILE_ROWS):
        tile_rows = rows[start : start + _TILE_ROWS]
        _load_tile(values, labels, weights, tile_rows, columns, tile)
        low, high = math.inf, -math.inf
        if len(ranges):
            for index in range(len(tile_rows)):
                value = tile[_CELLS, index] if tile[_CELLS, index] == tile[_CELLS, index] else 0.0
                low, high = min(low, value), max(high, value)
        for rule in range(len(conditions)):
            if len(ranges) and (high < ranges[rule, 0] or low > ranges[rule, 1]):
                continue
            source = _WEIGHTS * _TILE_ROWS
            for slot in range(MAX_CONDITIONS):
                if conditions[rule, slot, COLUMN] != UNUSED:
                    _apply_condition(conditions, rule, slot, tile, source, len(tile_rows))
                    source = _KEPT * _TILE_ROWS
            matches = hits = zeros
            for offset in range(0, len(tile_rows), simd.get_lane_count(zeros)):
                kept = simd.load_strip(tile, source + offset)
                is_member = simd.load_strip(tile, _LABELS * _TILE_ROWS + offset) == float(rule)
                matches += kept
                hits += simd.select_lanes(is_member, kept, 0.0)
            counts[0, rule] += simd.reduce_sum(matches)
            counts[1, rule] += simd.reduce_sum(hits)


def _sort_rows(cells: Floats) -> Ints:
    """Return row indices in roughly ascending order of `cells`, by a radix sort."""
    sample = np.nan_to_num(cells[:: len(cells) // _KEY_SAMPLE_ROWS + 1], posinf=0, neginf=0)
    low, high = np.quantile(sample, [0.002, 0.998])
    with np.errstate(all="ignore"):
        keys = ((cells - low) * ((_SORT_KEY_COUNT - 1) / (high - low))).clip(0, _SORT_KEY_COUNT - 1)
        return np.argsort(keys.astype(np.uint8), kind="stable")


def _renumber_columns(conditions: Floats) -> tuple[Floats, Ints]:
    """Return a copy of `conditions` that indexes the tested columns, and those, most often tested first."""
    rule_columns = conditions[..., COLUMN].astype(np.int64)
    use_counts = np.bincount(rule_columns.ravel() + 1, minlength=2)[1:]
    columns = (-use_counts).argsort(kind="stable")[: np.count_nonzero(use_counts)]
    column_offsets = np.full(len(use_counts) + 1, UNUSED)
    column_offsets[columns] = np.arange(len(columns))
    conditions = conditions.copy()
    conditions[..., COLUMN] = column_offsets[rule_columns]
    return conditions, columns


def count_member_matches(
    conditions: Floats, values: Matrix, cluster_rows: RaggedArray, execution: ExecutionContext
) -> Floats:
    """Return (rule_count,): how many of its own `cluster_rows` each rule matches."""
    rule_columns = conditions[..., COLUMN].astype(np.int64).clip(0)
    conditions = conditions.copy()
    conditions[..., COLUMN] = np.where(conditions[..., COLUMN] == UNUSED, UNUSED, np.arange(MAX_CONDITIONS))
    labels, weights, ranges = np.zeros(len(values), np.int64), np.empty(0), np.empty((0, 2))
    tile = allocate_aligned((_CELLS + MAX_CONDITIONS, _TILE_ROWS), np.float64)
    counts = np.zeros((len(conditions), 2, 1))
    for rows, columns, rule, rule_counts in zip(cluster_rows, rule_columns, conditions[:, None], counts):
        execution.raise_if_stopped()
        _count_matches(values, labels, weights, as_int64(rows), columns, rule, ranges, tile, rule_counts)
    return counts[:, 0, 0]


def count_matches(
    conditions: Floats, values: Matrix, labels: Ints, weights: Floats | None, execution: ExecutionContext
) -> Floats:
    """Return (2, rule_count): the weight of each rule's matches, and of those that have its label."""
    columns = np.arange(values.shape[1])
    if len(columns) > MAX_CONDITIONS or len(conditions) >= _MIN_SORTED_RULES:
        conditions, columns = _renumber_columns(conditions)
    sorted_rows, ranges = None, np.empty((0, 2))
    if len(conditions) >= _MIN_SORTED_RULES and len(columns):
        sorted_rows, is_bounded = _sort_rows(values[:, columns[0]]), conditions[..., COLUMN] == 0
        ranges = np.full((len(conditions), 2), (-np.inf, np.inf))
        ranges[is_bounded.any(axis=1)] = conditions[is_bounded][:, LOW : HIGH + 1]
    row_weights = np.empty(0) if weights is None else weights

    def count_block(start: int, stop: int) -> Floats:
        rows = np.arange(start, stop) if sorted_rows is None else sorted_rows[start:stop]
        tile = allocate_aligned((_CELLS + len(columns), _TILE_ROWS), np.float64)
        counts = np.zeros((2, len(conditions)))
        _count_matches(values, labels, row_weights, rows, columns, conditions, ranges, tile, counts)
        return counts

    block_size = max(_MIN_TASK_ROWS, -(-len(values) // _MAX_TASKS))
    return sum(execution.map_blocks(count_block, len(values), block_size), np.zeros((2, len(conditions))))
