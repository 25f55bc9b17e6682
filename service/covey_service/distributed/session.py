"""One call's use of the Dask cluster: cancellable waits, cached inputs, and retries of lost work."""
# mypy: allow-untyped-calls

import asyncio
import pickle
import time
import uuid
from collections.abc import Callable, Coroutine, Sequence
from concurrent import futures
from dataclasses import dataclass
from itertools import cycle, islice
from typing import NamedTuple, TypeVar

import structlog
import tenacity
from distributed import Client, Future, KilledWorker

from covey.errors import Cancelled, Unavailable
from covey_service.distributed import worker
from covey_service.distributed.worker import SerializedBatch, TaskFunction, WorkerValue
from covey_service.runtime.execution import ExecutionContext, Result, Shared, Task

Value = TypeVar("Value")

_MAX_ATTEMPTS = 4
# `Cancelled` is included because a worker raises it in a task that the scheduler has cancelled.
_RETRYABLE_ERRORS = (futures.CancelledError, Cancelled, OSError)
_SCHEDULER_TIMEOUT_SECONDS = 5
_WORKER_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class ClusterStatus:
    """The totals over all workers that the scheduler last reported."""

    client: Client
    thread_count: int
    memory_bytes: int


@dataclass(frozen=True)
class ConnectionFailure:
    """The reason why the scheduler is unreachable."""

    cause: str


class WorkerInputs(NamedTuple):
    """The futures that keep a call's shared data on the workers."""

    values: Sequence[Future[WorkerValue]] = ()  # one per batch, one for all batches, or none
    pins: Sequence[Future[None]] = ()


class _CachedInputs(NamedTuple):
    source: object
    client: Client
    inputs: WorkerInputs


def split_round_robin(tasks: Sequence[Task], batch_count: int) -> list[Sequence[Task]]:
    """Split `tasks` into at most `batch_count` batches, of similar cost even if the cost has a trend."""
    return [tasks[offset::batch_count] for offset in range(min(batch_count, len(tasks)))]


class Session:
    """Runs the steps of the call `execution` on the cluster whose state `get_status` returns."""

    def __init__(
        self, get_status: Callable[[], ClusterStatus | ConnectionFailure], execution: ExecutionContext
    ) -> None:
        self._get_status, self._execution = get_status, execution
        self._cached_inputs: _CachedInputs | None = None

    def wait_for_workers(self) -> ClusterStatus:
        """Block until the cluster has a worker and return its status, or raise `Unavailable` on timeout."""
        start_time = time.monotonic()
        while True:
            self._execution.raise_if_stopped()
            status, elapsed_seconds = self._get_status(), time.monotonic() - start_time
            if isinstance(status, ConnectionFailure):
                if elapsed_seconds > _SCHEDULER_TIMEOUT_SECONDS:
                    raise Unavailable(f"the Dask scheduler cannot be reached: {status.cause}")
            elif status.thread_count:
                return status
            elif elapsed_seconds > _WORKER_TIMEOUT_SECONDS:
                raise Unavailable(f"the Dask cluster has had no workers for {_WORKER_TIMEOUT_SECONDS} s")
            time.sleep(_POLL_SECONDS)

    def run_coroutine(self, client: Client, coroutine: Coroutine[object, object, Value]) -> Value:
        """Run `coroutine` on the event loop of `client`, and block until it returns or the call stops."""
        return self._wait_for_result(client, _schedule_coroutine(client, coroutine))

    def run_step(
        self,
        function: TaskFunction[Shared, Task, Result],
        batches: Sequence[Sequence[Task]],
        source: object,
        create_inputs: Callable[[ClusterStatus], WorkerInputs],
    ) -> tuple[list[Result], float]:
        """Run `batches` from `split_round_robin`. Return the results in task order, and the worker seconds.

        `create_inputs` puts the shared argument of `function` on the workers. It is not called if the
        previous step had the same `source` object and left its inputs there.
        """
        start_time = time.perf_counter()
        requests = [
            worker.serialize_batch(function, batch, self._execution.memory_limit) for batch in batches
        ]
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_RETRYABLE_ERRORS),
            stop=tenacity.stop_after_attempt(_MAX_ATTEMPTS),
        )
        try:
            for attempt in retrying:
                status = (
                    self.wait_for_workers()
                )  # outside `attempt`, so that the call's own cancellation propagates
                with attempt:
                    responses = self._run_attempt(requests, source, create_inputs, status)
        except KilledWorker as error:
            raise Unavailable("one task repeatedly killed Dask workers: give them more memory") from error
        except tenacity.RetryError as error:
            message = f"the Dask cluster lost this step's tasks {_MAX_ATTEMPTS} times"
            raise Unavailable(message) from error.last_attempt.exception()
        batch_results, batch_seconds = zip(*map(pickle.loads, responses))
        results = [
            batch_results[index % len(batches)][index // len(batches)]
            for index in range(sum(map(len, batches)))
        ]
        structlog.get_logger().debug(
            "cluster step",
            tasks=len(results),
            batches=len(batches),
            sent=sum(len(payload) for _, payload in requests),
            received=sum(map(len, responses)),
            seconds=round(time.perf_counter() - start_time, 6),
            worker_seconds=round(sum(batch_seconds), 6),
        )
        return results, sum(batch_seconds)

    def release_inputs(self) -> None:
        """Free the call's data on the workers. Any thread may call this."""
        cached, self._cached_inputs = self._cached_inputs, None
        if cached:
            for pin in cached.inputs.pins:
                pin.release()
            for value in cached.inputs.values:
                value.release()

    def _run_attempt(
        self,
        requests: Sequence[SerializedBatch],
        source: object,
        create_inputs: Callable[[ClusterStatus], WorkerInputs],
        status: ClusterStatus,
    ) -> list[bytes]:
        responses = None
        try:
            cached = self._cached_inputs
            if cached is None or cached.source is not source or cached.client is not status.client:
                self.release_inputs()
                self._cached_inputs = cached = _CachedInputs(source, status.client, create_inputs(status))
            responses = self._submit_and_gather(requests, cached.inputs.values, status)
            return responses
        finally:
            if responses is None or self._execution.cancelled:
                self.release_inputs()

    def _submit_and_gather(
        self,
        requests: Sequence[SerializedBatch],
        inputs: Sequence[Future[WorkerValue]],
        status: ClusterStatus,
    ) -> list[bytes]:
        """Submit and gather `thread_count` batches at a time, so that transfers overlap with computation."""
        # The keys share a prefix, so Dask treats them as one group and queues them for any free worker.
        client, key_prefix = status.client, f"run_batch-{uuid.uuid4().hex}"
        keys = [(key_prefix, index) for index in range(len(requests))]
        batch_inputs = list(islice(cycle(inputs or [None]), len(requests)))
        submitted: list[Future[bytes]] = []
        gathers: list[futures.Future[list[bytes]]] = []
        try:
            for start in range(0, len(requests), status.thread_count):
                chunk = slice(start, start + status.thread_count)
                submitted += client.map(
                    worker.run_batch, requests[chunk], batch_inputs[chunk], key=keys[chunk], pure=False
                )
                gathers.append(
                    _schedule_coroutine(client, client.gather(submitted[chunk], asynchronous=True))
                )
            return [response for gather in gathers for response in self._wait_for_result(client, gather)]
        finally:
            for future in submitted:
                future.release()  # this also cancels a running task

    def _wait_for_result(self, client: Client, future: futures.Future[Value]) -> Value:
        """If the call stops, `future` is not cancelled, because Dask shares one fetch among all callers."""
        while not futures.wait([future], _POLL_SECONDS).done:
            if self.wait_for_workers().client is not client:
                raise ConnectionError("the connection to the scheduler was lost")
        return future.result()


def _schedule_coroutine(client: Client, coroutine: Coroutine[object, object, Value]) -> futures.Future[Value]:
    return asyncio.run_coroutine_threadsafe(coroutine, client.loop.asyncio_loop)  # type: ignore[union-attr]
