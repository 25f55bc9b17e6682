"""One pass over a table that gives each group's moments, of its values and of their logarithms."""

import math

import numpy as np

from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, allocate_aligned_zeros, as_float64, as_int64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel
from covey_service.runtime.simd.narrow import NARROW_LANES, load_narrow_masked

# The statistics of a group and a column. The last five are sums over its nonzero cells: of 1, of the sign,
# and of the first three powers of `approximate_log`.
COUNT, MEAN, VARIANCE, NONZERO_COUNT, SIGN_SUM, LOG_SUM, LOG_SQUARE_SUM, LOG_CUBE_SUM = range(8)
STATISTIC_COUNT = 8
# A task's accumulators have the same indices, but MEAN and VARIANCE sum the deviations from _ORIGIN and their
# squares. _ORIGIN is the first value of the group itself, so another group's extreme value costs no digits.
_ORIGIN = 8
_ACCUMULATOR_COUNT = 9
_BLOCK_SIZE = _ACCUMULATOR_COUNT * NARROW_LANES
_SIZE_PADDING = 16  # float64 entries that keep two tasks' sizes in different cache lines

_TASK_CELLS, _MAX_TASKS = 1 << 18, 16
_FLOAT32_PROTOTYPE = np.zeros(1, np.float32)
_LOG_PER_BIT_PATTERN = math.log(2) / 2**23
_BIT_PATTERN_OF_ONE = 127 << 23


def approximate_log(values: Floats) -> Floats:
    """Return ln |values| to within 0.06, from the float32 bit pattern: linear between the powers of 2."""
    with np.errstate(over="ignore"):
        bit_patterns = np.abs(values).astype(np.float32).view(np.int32)
    return (bit_patterns - _BIT_PATTERN_OF_ONE) * _LOG_PER_BIT_PATTERN


@inline_kernel
def _approximate_log_lanes(cells: simd.Vector) -> simd.Vector:
    bit_patterns = simd.reinterpret_bits(simd.absolute(simd.convert_like(cells, _FLOAT32_PROTOTYPE)))
    return simd.convert_like(bit_patterns - _BIT_PATTERN_OF_ONE, cells) * _LOG_PER_BIT_PATTERN


@inline_kernel
def _add_lanes(sums: Floats, block_index: int, statistic: int, addend: simd.Vector) -> None:
    index = block_index + statistic * NARROW_LANES
    simd.store_vector(sums, index, simd.load_like(sums, index, addend) + addend)


@inline_kernel
def _accumulate_cells(cells: simd.Vector, weight: float, sums: Floats, block_index: int) -> None:
    """Add float64 `cells` to the (_ACCUMULATOR_COUNT, NARROW_LANES) block of `sums` at flat `block_index`."""
    is_present, weights = cells == cells, simd.broadcast_like(cells, weight)
    is_first = simd.load_like(sums, block_index + COUNT * NARROW_LANES, cells) == 0.0
    origins = simd.load_like(sums, block_index + _ORIGIN * NARROW_LANES, cells)
    if simd.to_bitmask(is_first):
        origins = simd.select_lanes(is_first, cells, origins)
        simd.store_vector(sums, block_index + _ORIGIN * NARROW_LANES, origins)
    deviations = simd.select_lanes(is_present, cells - origins, 0.0)
    _add_lanes(sums, block_index, COUNT, simd.select_lanes(is_present, weights, 0.0))
    _add_lanes(sums, block_index, MEAN, deviations * weight)
    _add_lanes(sums, block_index, VARIANCE, deviations * weight * deviations)

    nonzero_weights = simd.select_lanes(simd.absolute(cells) > 0.0, weights, 0.0)
    signs = simd.select_lanes(cells < 0.0, simd.broadcast_like(cells, -weight), nonzero_weights)
    logs = _approximate_log_lanes(cells)
    weighted_logs = nonzero_weights * logs
    _add_lanes(sums, block_index, NONZERO_COUNT, nonzero_weights)
    _add_lanes(sums, block_index, SIGN_SUM, signs)
    _add_lanes(sums, block_index, LOG_SUM, weighted_logs)
    _add_lanes(sums, block_index, LOG_SQUARE_SUM, weighted_logs * logs)
    _add_lanes(sums, block_index, LOG_CUBE_SUM, weighted_logs * logs * logs)


@kernel
def _accumulate_rows(values: Matrix, labels: Ints, weights: Floats, sums: Floats, sizes: Floats) -> None:
    """Add rows to `sums` and `sizes`, whose last group is noise. Empty `weights` mean weights of 1.

    `sums` is (group_count, block_count, _ACCUMULATOR_COUNT, NARROW_LANES); a block has NARROW_LANES columns.
    """
    width, block_count = values.shape[1], sums.shape[1]
    for row in range(len(values)):
        label = simd.load_scalar(labels, row)
        group = label if label >= 0 else len(sums) - 1
        weight = simd.load_scalar(weights, row) if len(weights) else 1.0
        simd.store_scalar(sizes, group, simd.load_scalar(sizes, group) + weight)
        for block in range(block_count):
            column = block * NARROW_LANES
            cells = simd.convert_like(load_narrow_masked(values, row * width + column, width - column), sums)
            _accumulate_cells(cells, weight, sums, (group * block_count + block) * _BLOCK_SIZE)


@inline_kernel
def _merge_accumulators(sums: Floats, moments: Floats, group: int) -> None:
    """Merge the blocks `sums` of one task and group into `group` of `moments`, by Chan's formula."""
    for column in range(moments.shape[2]):
        source = sums[column // NARROW_LANES, :, column % NARROW_LANES]
        count, old_count = source[COUNT], moments[COUNT, group, column]
        if not count:
            continue
        offset = source[MEAN] / count
        variance = max(source[VARIANCE] / count - offset * offset, 0.0)
        difference = source[_ORIGIN] - moments[MEAN, group, column] + offset
        fraction, old_fraction = count / (old_count + count), old_count / (old_count + count)
        moments[COUNT, group, column] += count
        moments[MEAN, group, column] += fraction * difference
        moments[VARIANCE, group, column] *= old_fraction
        moments[VARIANCE, group, column] += fraction * (variance + old_fraction * difference * difference)
        for statistic in range(NONZERO_COUNT, STATISTIC_COUNT):
            moments[statistic, group, column] += source[statistic]


@kernel
def _reduce_sums(task_sums: Floats, task_sizes: Floats, sizes: Floats, moments: Floats) -> None:
    """Merge the tasks' accumulators into zeroed outputs, whose last group is the whole table, not noise."""
    table_group = len(sizes) - 1
    for task in range(len(task_sums)):
        for group in range(len(sizes)):
            sizes[table_group] += task_sizes[task, group]
            _merge_accumulators(task_sums[task, group], moments, table_group)
            if group < table_group:
                sizes[group] += task_sizes[task, group]
                _merge_accumulators(task_sums[task, group], moments, group)
    for group in range(len(sizes)):
        for column in range(moments.shape[2]):
            if not moments[COUNT, group, column]:
                moments[MEAN, group, column] = np.nan


def _compute_layout(values: Matrix, cluster_count: int) -> tuple[int, ...]:
    """Return the shape of all tasks' accumulators."""
    row_count, width = values.shape
    task_count = max(1, min(values.size // _TASK_CELLS, _MAX_TASKS, row_count // (24 * cluster_count + 24)))
    return task_count, cluster_count + 1, -(-width // NARROW_LANES), _ACCUMULATOR_COUNT, NARROW_LANES


def estimate_accumulator_bytes(values: Matrix, cluster_count: int) -> int:
    """Return the bytes that `compute_moments` allocates beside its results."""
    return 8 * math.prod(_compute_layout(values, cluster_count))


def compute_moments(
    values: Matrix, labels: Ints, cluster_count: int, weights: Floats | None, execution: ExecutionContext
) -> tuple[Floats, Floats]:
    """Return the sizes (group_count,) and the statistics (STATISTIC_COUNT, group_count, column_count).

    The groups are the clusters, and last the whole table.
    """
    task_sums = allocate_aligned_zeros(_compute_layout(values, cluster_count), np.float64)
    task_sizes = np.zeros((len(task_sums), cluster_count + 1 + _SIZE_PADDING))
    block_size = -(-len(values) // len(task_sums))
    labels = as_int64(labels)
    row_weights = np.empty(0) if weights is None else as_float64(weights)

    def accumulate_block(start: int, stop: int) -> None:
        rows, task = slice(start, stop), start // block_size
        _accumulate_rows(values[rows], labels[rows], row_weights[rows], task_sums[task], task_sizes[task])

    execution.map_blocks(accumulate_block, len(values), block_size)
    sizes = np.zeros(cluster_count + 1)
    moments = np.zeros((STATISTIC_COUNT, cluster_count + 1, values.shape[1]))
    _reduce_sums(task_sums, task_sizes, sizes, moments)
    return sizes, moments
