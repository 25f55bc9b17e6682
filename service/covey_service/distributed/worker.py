"""The functions that run on a Dask worker.

Batches and their results are passed as bytes, so that the scheduler neither imports the engines nor traverses
their arrays.
"""

import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from distributed import get_worker

from covey.errors import Cancelled, FailedPrecondition
from covey.version import __version__
from covey_service.distributed.serialization import serialize_value
from covey_service.runtime.arrays import Array
from covey_service.runtime.execution import ExecutionContext, Result, Shared, Task

TaskFunction = Callable[[Shared, Task, ExecutionContext], Result]
# The server's Covey version, and the pickled (function, tasks, memory limit).
SerializedBatch = tuple[str, bytes]


@dataclass(frozen=True)
class WorkerValue:
    """A deserialized value in a worker's memory. Its arrays are aligned, as the kernels require."""

    value: object
    size_bytes: int

    def __sizeof__(self) -> int:  # Dask uses this to decide what to transfer and what to spill
        return self.size_bytes

    def __reduce__(self) -> tuple[Callable[[bytes], "WorkerValue"], tuple[bytes]]:
        return _deserialize_value, (serialize_value(self.value),)


def _deserialize_value(data: bytes) -> WorkerValue:
    return WorkerValue(pickle.loads(data), len(data))


class _WorkerContext(ExecutionContext):
    """The context of one Dask task. It is single-threaded, because Dask manages the worker's threads."""

    def __init__(self, memory_limit: int) -> None:
        super().__init__(thread_count=1, memory_limit=memory_limit)
        worker = get_worker()
        self._task = worker.state.tasks[worker.get_current_task()]

    def raise_if_stopped(self) -> None:
        if self._task.state == "cancelled":  # Dask does not interrupt a running task
            raise Cancelled("the call was cancelled")


def serialize_batch(
    function: TaskFunction[Shared, Task, Result], tasks: Sequence[Task], memory_limit: int
) -> SerializedBatch:
    """Return the argument of `run_batch` or `load_batch`. `memory_limit` is in bytes."""
    return __version__, serialize_value((function, tasks, memory_limit))


def _execute_batch(batch: SerializedBatch, shared: WorkerValue | None) -> list[object]:
    server_version, payload = batch
    if server_version != __version__:
        raise FailedPrecondition(
            f"a Dask worker has Covey {__version__}, and the server has {server_version}"
        )
    function, tasks, memory_limit = pickle.loads(payload)
    return _WorkerContext(memory_limit).map_distributed(function, shared.value if shared else None, tasks)


def run_batch(batch: SerializedBatch, shared: WorkerValue | None) -> bytes:
    """Run the tasks of `batch` on `shared`. Return the pickled (results, duration in seconds)."""
    start_time = time.perf_counter()
    return serialize_value((_execute_batch(batch, shared), time.perf_counter() - start_time))


def load_batch(batch: SerializedBatch) -> WorkerValue:
    """Run the tasks of `batch`, each of which returns an array, and keep the arrays on this worker."""
    arrays = cast(list[Array], _execute_batch(batch, None))
    return WorkerValue(arrays, sum(array.nbytes for array in arrays))


def pin_value(value: WorkerValue) -> None:
    """A no-op task, submitted only to depend on `value`."""
