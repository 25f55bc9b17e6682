"""The estimated cost of a nearest-center search, and the task size that follows from it."""

from covey_service.engines.kmeans.prefilter import BATCH_SIZE
from covey_service.runtime.jit import kernel

MAX_SERIAL_CYCLES = 1 << 19  # less work than this finishes before a second thread starts
_MIN_TASK_CYCLES = 1 << 22
_MAX_TASK_CYCLES = 1 << 26
_BATCHES_PER_TASK = 64  # a task's last batch is only partly filled, so a task should have many


@kernel
def estimate_row_cycles(k: int, column_count: int) -> int:
    """Return the approximate CPU cycles of searching `k` centers for one row."""
    return 16 + (k + 32) * (column_count + 5) // 32


def get_search_block_size(row_count: int, k: int, column_count: int) -> int:
    """Return the rows per task: whole batches that split `row_count` into about a power of two of tasks."""
    row_cycles = estimate_row_cycles(k, column_count)
    total_cycles = row_count * row_cycles
    task_cycles = min(max(_MIN_TASK_CYCLES, _BATCHES_PER_TASK * BATCH_SIZE * row_cycles), _MAX_TASK_CYCLES)
    log2_task_count = max((total_cycles // task_cycles).bit_length(), total_cycles > MAX_SERIAL_CYCLES)
    return -(-row_count // (BATCH_SIZE << log2_task_count)) * BATCH_SIZE
