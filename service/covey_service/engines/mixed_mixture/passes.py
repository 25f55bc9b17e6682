"""Parallel passes of the mixed mixture's kernels over a table's rows."""

import numpy as np

from covey_service.engines.base import EnginePrediction
from covey_service.engines.mixed_mixture import kernels
from covey_service.engines.mixed_mixture.columns import ColumnLayout
from covey_service.engines.mixed_mixture.components import ComponentTables, pad_to_lanes
from covey_service.engines.mixed_mixture.kernels import BLOCK_ROWS, MixedStatistics
from covey_service.engines.mixture.passes import STATISTICS_BUDGET_BYTES, slice_weights
from covey_service.runtime.arrays import Floats, Ints, Matrix, as_float64
from covey_service.runtime.execution import ExecutionContext

_CHUNK_TERMS = 1 << 20  # log-density terms per kernel call: about 0.5 ms
_MAX_TASKS = 32
_NO_LABELS = np.empty(0, np.int64)


def _compute_chunk_size(k: int, column_count: int) -> int:
    return BLOCK_ROWS * max(1, _CHUNK_TERMS // (BLOCK_ROWS * pad_to_lanes(k) * (column_count + 8)))


def estimate_scratch_bytes(k: int, column_count: int, level_count: int, row_count: int) -> int:
    """Return the bytes of the tasks' buffers and of the parameters, excluding per-row arrays."""
    chunk_size = _compute_chunk_size(k, column_count)
    task_count = min(_MAX_TASKS, row_count // chunk_size + 1)
    statistics_bytes = 8 * pad_to_lanes(k) * (3 * column_count + level_count + 32)
    buffer_bytes = 8 * (BLOCK_ROWS * (pad_to_lanes(k) + column_count + 8) + chunk_size * column_count)
    return (
        task_count * buffer_bytes
        + min(task_count * statistics_bytes, STATISTICS_BUDGET_BYTES)
        + 16 * statistics_bytes
    )


def compute_statistics(
    layout: ColumnLayout,
    tables: ComponentTables,
    values: Matrix,
    weights: Floats | None,
    execution: ExecutionContext,
    labels: Ints = _NO_LABELS,
) -> MixedStatistics:
    """Return the statistics of the E step, or of the hard assignment `labels`."""
    padded_k = len(tables.log_weights)
    chunk_size = _compute_chunk_size(padded_k, values.shape[1])

    def run_task(start: int, stop: int) -> MixedStatistics:
        statistics, block = kernels.allocate_statistics(tables), kernels.allocate_block(layout, padded_k)
        for chunk_start in range(start, stop, chunk_size):
            execution.raise_if_stopped()
            rows = slice(chunk_start, min(chunk_start + chunk_size, stop))
            chunk, chunk_weights = as_float64(values[rows]), slice_weights(weights, rows)
            kernels.accumulate_rows(layout, tables, block, chunk, chunk_weights, labels[rows], statistics)
        return statistics

    # Each task allocates its own statistics, so many levels mean fewer tasks.
    budgeted_count = max(2, STATISTICS_BUDGET_BYTES // sum(table.nbytes for table in tables))
    task_count = min(_MAX_TASKS, budgeted_count, -(-len(values) // chunk_size))
    parts = execution.map_blocks(run_task, len(values), -(-len(values) // task_count))
    return MixedStatistics(*(sum(others, first) for first, *others in zip(*parts)))


def predict_rows(
    layout: ColumnLayout,
    tables: ComponentTables,
    values: Matrix,
    weights: Floats | None,
    execution: ExecutionContext,
    with_probabilities: bool,
) -> tuple[EnginePrediction, float]:
    """Return the prediction for `values` and their summed log-likelihood."""
    k = int(np.isfinite(tables.log_weights).sum())
    labels = np.empty(len(values), np.int64)
    probabilities = np.empty((len(values) if with_probabilities else 0, k))

    def assign_chunk(start: int, stop: int) -> float:
        rows, block = slice(start, stop), kernels.allocate_block(layout, pad_to_lanes(k))
        chunk, chunk_weights = as_float64(values[rows]), slice_weights(weights, rows)
        return kernels.assign_rows(
            layout, tables, block, chunk, chunk_weights, labels[rows], probabilities[rows]
        )

    log_likelihood = sum(
        execution.map_blocks(assign_chunk, len(values), _compute_chunk_size(k, values.shape[1]))
    )
    return EnginePrediction(labels, None, probabilities if with_probabilities else None), log_likelihood
