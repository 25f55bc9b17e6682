"""An `ExecutionContext` that moves an engine's distributable tasks to Dask once the work proves large."""
# mypy: allow-untyped-calls

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from covey.errors import DeadlineExceeded
from covey_service.distributed.session import (
    ClusterStatus,
    ConnectionFailure,
    Session,
    WorkerInputs,
    split_round_robin,
)
from covey_service.distributed.worker import TaskFunction, WorkerValue, pin_value
from covey_service.runtime.execution import ExecutionContext, Result, Shared, Task

_TARGET_BATCH_SECONDS = 0.2  # the overhead of a Dask task is about 0.01 s
_MAX_BATCHES_PER_THREAD = 8  # workers idle at the end of each step, so long steps are more efficient


class ClusterConnection(Protocol):
    """The attributes of `DaskCluster` that a call reads."""

    data_roots: Sequence[str]
    local_seconds: float
    status: ClusterStatus | ConnectionFailure


class _LocalAttemptContext(ExecutionContext):
    """Runs tasks on the server for at most `timeout` seconds, or until `parent` stops."""

    def __init__(self, parent: ExecutionContext, timeout: float) -> None:
        super().__init__(parent.thread_count, parent.memory_limit, time.monotonic() + timeout)
        self._parent = parent

    def raise_if_stopped(self) -> None:
        self._parent.raise_if_stopped()
        super().raise_if_stopped()


class DistributedContext(ExecutionContext):
    """Runs a call's steps on the server for `cluster.local_seconds` in total, and then on the workers.

    After that, a step still runs on the server if it should take under a tenth of `local_seconds`.
    """

    def __init__(self, cluster: ClusterConnection) -> None:
        self.cluster, self.session = cluster, Session(lambda: cluster.status, self)
        self._remaining_local_seconds = cluster.local_seconds
        self._mean_task_seconds = 0.0  # in the previous step
        super().__init__()

    @property
    def cancelled(self) -> bool:
        return self._cancelled

    @cancelled.setter
    def cancelled(self, value: bool) -> None:
        """Every call and job sets this when it ends, whatever its outcome, so it frees the workers' data."""
        self._cancelled = value
        if value:
            self.session.release_inputs()

    @property
    def task_batch_size(self) -> int:
        status = self.cluster.status
        worker_thread_count = status.thread_count if isinstance(status, ClusterStatus) else 0
        return max(self.thread_count, _MAX_BATCHES_PER_THREAD * worker_thread_count)

    def map_distributed(
        self, function: TaskFunction[Shared, Task, Result], shared: Shared, tasks: Sequence[Task]
    ) -> list[Result]:
        if len(tasks) < 2:  # a single task gets every core on the server, but one thread on a worker
            return super().map_distributed(function, shared, tasks)
        results = self._run_locally(function, shared, tasks)
        if remaining_indices := [index for index in range(len(tasks)) if index not in results]:
            remaining_tasks = [tasks[index] for index in remaining_indices]
            results.update(zip(remaining_indices, self.map_on_workers(function, shared, remaining_tasks)))
        return [results[index] for index in range(len(tasks))]

    def map_on_workers(
        self, function: TaskFunction[Shared, Task, Result], shared: Shared, tasks: Sequence[Task]
    ) -> list[Result]:
        """Like `map_distributed`, but run every task on the workers."""
        # Every thread gets the same number of equal batches, so that the workers finish together.
        thread_count = self.session.wait_for_workers().thread_count
        seconds_per_thread = len(tasks) * self._mean_task_seconds / thread_count
        batches_per_thread = max(math.ceil(seconds_per_thread / _TARGET_BATCH_SECONDS), 1)
        batches = split_round_robin(tasks, thread_count * min(batches_per_thread, _MAX_BATCHES_PER_THREAD))
        results, worker_seconds = self.session.run_step(
            function, batches, shared, partial(self._broadcast_value, shared)
        )
        self._mean_task_seconds = worker_seconds / len(tasks)
        return results

    def _run_locally(
        self, function: TaskFunction[Shared, Task, Result], shared: Shared, tasks: Sequence[Task]
    ) -> dict[int, Result]:
        """Return the results, by task index, of the tasks that finish within the local time budget."""
        results: dict[int, Result] = {}
        timeout = max(self._remaining_local_seconds, self.cluster.local_seconds / 10)
        thread_count = min(self.thread_count, len(tasks))
        estimated_seconds = len(tasks) * self._mean_task_seconds / thread_count
        if self._remaining_local_seconds <= 0 and estimated_seconds >= timeout:
            return results
        attempt, start_time = _LocalAttemptContext(self, timeout), time.monotonic()

        def run_task(index: int) -> None:
            results[index] = function(shared, tasks[index], attempt)

        try:
            attempt.map_tasks(run_task, range(len(tasks)))
        except DeadlineExceeded:
            self.raise_if_stopped()
        elapsed_seconds = time.monotonic() - start_time
        self._remaining_local_seconds -= elapsed_seconds
        self._mean_task_seconds = elapsed_seconds * thread_count / max(len(results), 1)
        return results

    def _broadcast_value(self, shared: object, status: ClusterStatus) -> WorkerInputs:
        """Replicate `shared` on every worker, and pin the replicas.

        Between steps, Dask's active memory manager would drop all replicas but one. It keeps one for each
        task that waits for the value, so the pins are tasks restricted to a worker that does not exist.
        """
        client, run_coroutine = status.client, partial(self.session.run_coroutine, status.client)
        values = run_coroutine(client.scatter([WorkerValue(shared, 0)], hash=False, asynchronous=True))
        pins = client.map(pin_value, values * status.thread_count, workers=["covey-nonexistent"], pure=False)
        # The scheduler receives tasks in order, so it has the pins once a later task has finished.
        run_coroutine(client.gather(client.submit(pin_value, values[0], pure=False), asynchronous=True))
        run_coroutine(client.replicate(values, asynchronous=True))
        return WorkerInputs(values, pins)
