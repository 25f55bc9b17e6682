"""Parallel passes over a table's rows. A task accumulates its own statistics, one chunk per kernel call."""

from collections.abc import Callable

import numpy as np

from covey_service.engines.base import EnginePrediction
from covey_service.engines.mixture.blocks import BLOCK_ROWS, RowBlock, allocate_block, pad_to_tiles
from covey_service.engines.mixture.components import FactorizedComponents, count_covariance_matrices
from covey_service.engines.mixture.expectation import assign_rows
from covey_service.engines.mixture.statistics import (
    SufficientStatistics,
    accumulate_hard_assignments,
    accumulate_soft_assignments,
    sum_statistics,
)
from covey_service.runtime.arrays import Floats, Ints, Matrix, as_float64
from covey_service.runtime.execution import ExecutionContext

_CHUNK_OPERATIONS = 1 << 23  # multiply-adds per kernel call: about 0.5 ms
_MAX_TASKS = 64
STATISTICS_BUDGET_BYTES = 1 << 26  # for all tasks together
_UNIT_WEIGHTS = np.empty(0)


def slice_weights(weights: Floats | None, rows: slice) -> Floats:
    """Return the weights of `rows` for a kernel, to which an empty array means that all are 1."""
    return _UNIT_WEIGHTS if weights is None else weights[rows]


def _count_matrix_entries(covariance_code: int, k: int, column_count: int) -> int:
    return count_covariance_matrices(covariance_code, k) * pad_to_tiles(column_count) ** 2


def _compute_chunk_size(covariance_code: int, k: int, column_count: int) -> int:
    """Return the number of rows per kernel call, a multiple of `BLOCK_ROWS`."""
    matrix_entries = _count_matrix_entries(covariance_code, k, column_count)
    row_operations = 4 * (k + 2) * (column_count + 8) + matrix_entries
    return BLOCK_ROWS * max(1, _CHUNK_OPERATIONS // (BLOCK_ROWS * row_operations))


def _compute_statistics_bytes(covariance_code: int, k: int, column_count: int) -> int:
    return 8 * (k * (2 * column_count + 1) + _count_matrix_entries(covariance_code, k, column_count))


def _count_tasks(covariance_code: int, k: int, column_count: int, row_count: int) -> int:
    """Each task allocates its own statistics, so large statistics mean fewer tasks."""
    statistics_bytes = _compute_statistics_bytes(covariance_code, k, column_count)
    budgeted_count = max(4, STATISTICS_BUDGET_BYTES // statistics_bytes)
    chunk_count = -(-row_count // _compute_chunk_size(covariance_code, k, column_count))
    return min(_MAX_TASKS, budgeted_count, chunk_count if chunk_count < 4 else chunk_count // 2)


def estimate_scratch_bytes(covariance_code: int, k: int, column_count: int, row_count: int) -> int:
    """Return the bytes of the tasks' buffers and the M step's temporaries, excluding per-row arrays."""
    block_bytes = 8 * BLOCK_ROWS * (3 * pad_to_tiles(column_count) + 2 * k + 4)
    chunk_bytes = 8 * _compute_chunk_size(covariance_code, k, column_count) * column_count
    statistics_bytes = _compute_statistics_bytes(covariance_code, k, column_count)
    task_count = _count_tasks(covariance_code, k, column_count, row_count)
    return task_count * (statistics_bytes + block_bytes + chunk_bytes) + 10 * statistics_bytes


def _reduce_statistics(
    accumulate_chunk: Callable[[SufficientStatistics, RowBlock, slice], None],
    covariance_code: int,
    centers: Floats,
    row_count: int,
    execution: ExecutionContext,
) -> SufficientStatistics:
    """Call `accumulate_chunk` on every chunk of `row_count` rows, and sum the tasks' statistics in order."""
    k, column_count = centers.shape
    chunk_size = _compute_chunk_size(covariance_code, k, column_count)

    def run_task(start: int, stop: int) -> SufficientStatistics:
        statistics = SufficientStatistics.create_zeros(covariance_code, k, column_count)
        block = allocate_block(k, column_count)
        for chunk_start in range(start, stop, chunk_size):
            execution.raise_if_stopped()
            accumulate_chunk(statistics, block, slice(chunk_start, min(chunk_start + chunk_size, stop)))
        return statistics

    if not row_count:  # a partition may be empty
        return run_task(0, 0)
    task_count = _count_tasks(covariance_code, k, column_count, row_count)
    blocks_per_task = -(-row_count // (BLOCK_ROWS * task_count))
    return sum_statistics(execution.map_blocks(run_task, row_count, BLOCK_ROWS * blocks_per_task))


def compute_expected_statistics(
    values: Matrix,
    components: FactorizedComponents,
    execution: ExecutionContext,
    weights: Floats | None = None,
) -> SufficientStatistics:
    """Run the E step on `values`, and return the statistics about `components.centers`."""

    def accumulate_chunk(statistics: SufficientStatistics, block: RowBlock, rows: slice) -> None:
        accumulate_soft_assignments(
            statistics, components, block, as_float64(values[rows]), slice_weights(weights, rows)
        )

    return _reduce_statistics(
        accumulate_chunk, components.covariance_code, components.centers, len(values), execution
    )


def compute_label_statistics(
    values: Matrix,
    labels: Ints,
    covariance_code: int,
    centers: Floats,
    execution: ExecutionContext,
    weights: Floats | None = None,
) -> SufficientStatistics:
    """Return the statistics about `centers` of the hard assignment `labels`."""

    def accumulate_chunk(statistics: SufficientStatistics, block: RowBlock, rows: slice) -> None:
        chunk = as_float64(values[rows])
        accumulate_hard_assignments(
            statistics, covariance_code, centers, block, chunk, slice_weights(weights, rows), labels[rows]
        )

    return _reduce_statistics(accumulate_chunk, covariance_code, centers, len(values), execution)


def predict_rows(
    values: Matrix,
    components: FactorizedComponents,
    execution: ExecutionContext,
    with_probabilities: bool,
    weights: Floats | None = None,
) -> tuple[EnginePrediction, float]:
    """Return the prediction for `values` and their summed log-likelihood."""
    k, column_count = components.centers.shape
    labels, distances = np.empty(len(values), np.int64), np.empty(len(values))
    probabilities = np.empty((len(values) if with_probabilities else 0, k))

    def assign_chunk(start: int, stop: int) -> float:
        rows, block = slice(start, stop), allocate_block(k, column_count)
        chunk = as_float64(values[rows])
        return assign_rows(
            components,
            block,
            chunk,
            slice_weights(weights, rows),
            labels[rows],
            distances[rows],
            probabilities[rows],
        )

    chunk_size = 2 * _compute_chunk_size(components.covariance_code, k, column_count)
    log_likelihood = sum(execution.map_blocks(assign_chunk, len(values), chunk_size))
    return EnginePrediction(labels, distances, probabilities if with_probabilities else None), log_likelihood


def compute_log_likelihood(
    values: Matrix, components: FactorizedComponents, execution: ExecutionContext
) -> float:
    """Return the summed log-likelihood of `values`."""
    return predict_rows(values, components, execution, with_probabilities=False)[1]
