"""Parallel execution, progress reporting and cancellation for engines."""

import itertools
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from covey.errors import Cancelled, DeadlineExceeded
from covey_service.runtime import resource_limits

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Result = TypeVar("Result")

THREAD_COUNT = int(os.environ.get("COVEY_THREADS") or resource_limits.get_core_count())
_DEFAULT_MEMORY_LIMIT = resource_limits.get_memory_limit() // 2
_MIN_POOL_SIZE = 8  # lets a caller request more threads than there are cores

# A server registers its scheduling policy here. Importing it would make it part of every kernel's cache key.
work_thread_initializers: list[Callable[[], None]] = []


def initialize_work_thread() -> None:
    """Prepare the calling thread for heavy work."""
    for initializer in work_thread_initializers:
        initializer()


def _create_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(THREAD_COUNT, _MIN_POOL_SIZE), "covey-compute", initialize_work_thread)


def _replace_thread_pool() -> None:
    """A forked child inherits the pool's bookkeeping, but none of its threads."""
    global _thread_pool
    _thread_pool = _create_thread_pool()


# One pool serves every request, so concurrent requests do not multiply the thread count.
# Its threads start on demand.
_thread_pool = _create_thread_pool()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_replace_thread_pool)


@dataclass(frozen=True)
class ProgressState:
    """A progress snapshot, with the fields of the `Progress` message.

    `done` and `pending` count the work units of `stage`. Only subspace searches set `level` and `clusters`.
    """

    stage: str
    done: int = 0
    pending: int = 0
    level: int = 0
    clusters: int = 0


@dataclass
class ExecutionContext:
    """The resource limits, cancellation flag and progress of one computation.

    Task boundaries depend only on the data, and results are returned in task order, so the output does not
    depend on `thread_count`. A task should take 0.2 to 200 ms: cancellation is checked only between tasks.
    """

    thread_count: int = THREAD_COUNT
    memory_limit: int = _DEFAULT_MEMORY_LIMIT  # bytes that the computation may allocate
    deadline: float = math.inf  # seconds on the `time.monotonic` clock
    cancelled: bool = False
    progress: ProgressState = ProgressState("starting")  # the latest snapshot, which observers poll

    @property
    def task_batch_size(self) -> int:
        """The number of threads that a batch of tasks for `map_distributed` should keep busy."""
        return self.thread_count

    def cancel(self) -> None:
        """Make the next `raise_if_stopped` raise `Cancelled`. Any thread may call it."""
        self.cancelled = True

    def raise_if_stopped(self) -> None:
        """Raise `Cancelled` after `cancel`, or `DeadlineExceeded` after `deadline`."""
        if self.cancelled:
            raise Cancelled("the call was cancelled")
        if time.monotonic() > self.deadline:
            raise DeadlineExceeded("the deadline passed before the work was done", parameter="timeout")

    def report_progress(
        self, stage: str, done: int = 0, pending: int = 0, level: int = 0, clusters: int = 0
    ) -> None:
        """Call `raise_if_stopped`, then publish a `ProgressState` with these fields."""
        self.raise_if_stopped()
        self.progress = ProgressState(stage, done, pending, level, clusters)

    def map_tasks(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """Return `function(task)` for each of `tasks`, computed on local threads. Calls may be nested."""
        if len(tasks) == 1:
            self.raise_if_stopped()
            return [function(tasks[0])]
        results: dict[int, Result] = {}
        task_indices = itertools.count()
        errors: list[BaseException] = []

        def run_tasks() -> None:
            try:
                while not errors and (index := next(task_indices)) < len(tasks):
                    self.raise_if_stopped()
                    results[index] = function(tasks[index])
            except BaseException as error:
                errors.append(error)
                if isinstance(error, KeyboardInterrupt):  # also interrupt long tasks on other threads
                    self.cancel()

        # The calling thread runs tasks too and never waits for a future that has not started,
        # so nested calls cannot deadlock.
        futures = [_thread_pool.submit(run_tasks) for _ in range(min(self.thread_count, len(tasks)) - 1)]
        run_tasks()
        for future in futures:
            if not future.cancel():
                future.result()
        if errors:
            raise errors[0]
        return [results[index] for index in range(len(tasks))]

    def map_blocks(
        self, function: Callable[[int, int], Result], item_count: int, block_size: int
    ) -> list[Result]:
        """Return `function(start, stop)` for each block of `block_size` indices in `range(item_count)`."""
        return self.map_tasks(
            lambda start: function(start, min(start + block_size, item_count)),
            range(0, item_count, block_size),
        )

    def map_distributed(
        self,
        function: Callable[[Shared, Task, "ExecutionContext"], Result],
        shared: Shared,
        tasks: Sequence[Task],
    ) -> list[Result]:
        """Like `map_tasks`, for tasks that a subclass may run on remote workers.

        `function` must be a module-level function without side effects. The same `shared` object is sent to
        each worker only once across calls. `tasks` and their results should be small.
        """
        return self.map_tasks(lambda task: function(shared, task, self), tasks)
