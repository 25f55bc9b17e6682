"""Starts and manages detached jobs.

A job's request and result are stored in their wire format, which is opaque here: `Request` and `Result`.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Generic, Protocol, TypeVar

from cachetools import TTLCache

from covey.errors import Cancelled, CoveyError, FailedPrecondition, Unavailable
from covey_service.models.fitted_model import FittedModel
from covey_service.models.model_registry import ModelRegistry
from covey_service.models.resources import PageQuery, PersistenceOptions, ResourceIdentity, ResourcePage
from covey_service.operations.context import RequestContext
from covey_service.operations.fit import FitCommand, FitOperation
from covey_service.operations.search import SearchCommand, SearchOperation
from covey_service.operations.sweep import SweepCommand, SweepOperation
from covey_service.runtime.execution import ProgressState

Request = TypeVar("Request")
Result = TypeVar("Result")
Request_contra = TypeVar("Request_contra", contravariant=True)
Result_co = TypeVar("Result_co", covariant=True)

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.02, 0.5
_MAX_SHARED_STATUSES = 1000


class JobState(StrEnum):
    UNSPECIFIED = auto()
    QUEUED = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()


@dataclass(frozen=True)
class JobStatus:
    """A snapshot of a job. A damaged job has only its id."""

    identity: ResourceIdentity
    kind: str
    state: JobState
    progress: ProgressState | None
    attempt_count: int
    error: CoveyError | None  # if it failed
    is_damaged: bool

    @property
    def is_unfinished(self) -> bool:
        return self.state in (JobState.QUEUED, JobState.RUNNING)


@dataclass(frozen=True)
class StartJobCommand(Generic[Request]):
    work: FitCommand | SearchCommand | SweepCommand
    persistence: PersistenceOptions
    request: Request  # `work`, as it is stored
    request_bytes: int


@dataclass(frozen=True)
class JobOutput(Generic[Result]):
    result: Result
    transient_model: FittedModel | None  # in local mode, the caller's result must keep this alive


class JobStore(Protocol[Request_contra, Result_co]):
    def create_job(self, namespace: str, request: Request_contra, options: PersistenceOptions) -> str:
        """Store a queued job and return its id. A retry returns the first attempt's."""

    def get_status(self, namespace: str, job_id: str) -> JobStatus: ...

    def list_jobs(self, namespace: str, request: PageQuery) -> ResourcePage[JobStatus]: ...

    def get_result_size(self, namespace: str, job_id: str) -> int: ...

    def read_result(self, namespace: str, job_id: str) -> Result_co: ...

    def record_cancellation(self, namespace: str, job_id: str, attempt_count: int) -> None:
        """End the job as cancelled, unless it has an outcome already."""

    def require_job(self, namespace: str, job_id: str) -> None:
        """Raise `NotFound` if the job is absent or has expired."""

    def delete_job(self, namespace: str, job_id: str) -> None: ...


@dataclass(frozen=True)
class WorkValidator:
    """Rejects at submission the jobs whose failure needs no computation to predict."""

    fit: FitOperation
    search: SearchOperation
    sweep: SweepOperation

    def validate_work(self, context: RequestContext, work: FitCommand | SearchCommand | SweepCommand) -> None:
        match work:
            case FitCommand():
                self.fit.validate_command(context, work)
            case SearchCommand():
                self.search.validate_command(context, work)
            case SweepCommand():
                self.sweep.validate_command(context, work)


class JobOperations(Generic[Request, Result]):
    def __init__(
        self,
        jobs: JobStore[Request, Result],
        models: ModelRegistry,
        validator: WorkValidator,
        wake_runner: Callable[[], None],
        draining: threading.Event,
    ) -> None:
        self._jobs, self._models, self._validator = jobs, models, validator
        self._wake_runner, self._draining = wake_runner, draining
        # (namespace, job id) -> the start time of a watcher's latest read, and its result
        self._polled_statuses: TTLCache[tuple[str, str], tuple[float, JobStatus]] = TTLCache(
            _MAX_SHARED_STATUSES, _MAX_POLL_SECONDS
        )
        self._lock = threading.Lock()

    def start_job(self, context: RequestContext, command: StartJobCommand[Request]) -> JobStatus:
        self._validator.validate_work(context, command.work)
        context.reservation.reserve_memory(2 * command.request_bytes)
        job_id = self._jobs.create_job(context.namespace, command.request, command.persistence)
        self._wake_runner()
        return self.get_job(context, job_id)

    def get_job(self, context: RequestContext, job_id: str) -> JobStatus:
        return self._jobs.get_status(context.namespace, job_id)

    def list_jobs(self, context: RequestContext, request: PageQuery) -> ResourcePage[JobStatus]:
        return self._jobs.list_jobs(context.namespace, request)

    def watch_job(
        self, context: RequestContext, job_id: str, on_status: Callable[[JobStatus], None]
    ) -> JobStatus:
        """Pass the job's status to `on_status` until the job ends, and return its final status."""
        status, poll_seconds = self.get_job(context, job_id), _MIN_POLL_SECONDS
        while status.is_unfinished:
            on_status(status)
            time.sleep(poll_seconds)
            context.execution.raise_if_stopped()
            if self._draining.is_set():
                raise Unavailable("this replica is stopping: watch the job through another")
            status = self._poll_status(context, job_id, max_age_seconds=poll_seconds / 2)
            poll_seconds = min(2 * poll_seconds, _MAX_POLL_SECONDS)
        return status

    def _poll_status(self, context: RequestContext, job_id: str, max_age_seconds: float) -> JobStatus:
        """Reuse another watcher's recent read, so that the store's load does not grow with the watchers."""
        key, start_time = (context.namespace, job_id), time.monotonic()
        with self._lock:
            polled = self._polled_statuses.get(key)
        if polled is None or start_time - polled[0] > max_age_seconds:
            polled = start_time, self.get_job(context, job_id)
            with self._lock:
                self._polled_statuses[key] = polled
        return polled[1]

    def get_job_result(self, context: RequestContext, job_id: str) -> JobOutput[Result]:
        """Return the result of a job that succeeded, or raise the error of one that failed."""
        status = self.get_job(context, job_id)
        if status.is_unfinished:
            raise FailedPrecondition(f"job {job_id} has not ended: watch it first")
        if status.state is JobState.CANCELLED:
            raise Cancelled(f"job {job_id} was cancelled")
        if status.error is not None:
            raise status.error
        context.reservation.reserve_memory(2 * self._jobs.get_result_size(context.namespace, job_id))
        result = self._jobs.read_result(context.namespace, job_id)
        return JobOutput(result, self._models.get_job_model(job_id))

    def cancel_job(self, context: RequestContext, job_id: str) -> JobStatus:
        if (status := self.get_job(context, job_id)).is_unfinished:
            self._jobs.record_cancellation(context.namespace, job_id, status.attempt_count)
        return self.get_job(context, job_id)

    def delete_job(self, context: RequestContext, job_id: str) -> None:
        self._jobs.require_job(context.namespace, job_id)
        self.purge_job(context.namespace, job_id)

    def purge_job(self, namespace: str, job_id: str) -> None:
        """Delete a job's files and its transient model, whether or not the job has expired."""
        self._jobs.delete_job(namespace, job_id)
        self._models.release_job_model(job_id)
