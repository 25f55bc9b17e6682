"""Claims unfinished jobs, runs them, and renews their leases meanwhile."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from google.protobuf.message import Message

from covey.errors import Cancelled, CoveyError, Reason, ResourceExhausted, Unavailable
from covey.transport.envelope import Envelope
from covey.v1 import job_pb2
from covey.v1.progress_pb2 import Progress
from covey.v1.stored_pb2 import StoredJob
from covey_service.runtime.execution import ExecutionContext
from covey_service.scheduling.admission import ServerOverloaded
from covey_service.scheduling.background import ResponseCallback, create_progress_message, stream_events
from covey_service.scheduling.job_repository import (
    JobRecords,
    JobRepository,
    get_latest_attempt,
    iter_unfinished_jobs,
)
from covey_service.storage.object_store import ABANDONED_SECONDS, STORE_ERRORS

_MAX_OWNER_CRASHES = 5  # a job that has crashed this many owners would probably crash the next
_HEARTBEAT_SECONDS = 0.4
_SCAN_INTERVAL_SECONDS = 1.0


class _LeaseObservation(NamedTuple):
    """The last observed version of a lease. Timing it locally makes expiry independent of clock skew."""

    version: tuple[int, int]  # attempt number, heartbeat counter
    first_seen_time: float  # on this process's `time.monotonic` clock


class _RunningJob(NamedTuple):
    namespace: str
    execution: ExecutionContext
    thread: threading.Thread


class JobRunner:
    """Runs up to `slots` jobs at a time, each by a call of `execute` in a new execution context.

    It claims a job whose lease is released, or has not been renewed for `lease_seconds`. A free slot goes
    to the namespace with the fewest running jobs, and among those to the one that has waited longest.
    """

    def __init__(
        self,
        records: JobRecords,
        execute: Callable[[JobRepository, ExecutionContext, ResponseCallback], None],
        create_execution: Callable[[], ExecutionContext],
        slots: int,
        lease_seconds: float,
    ) -> None:
        self._records, self._execute_job, self._create_execution = records, execute, create_execution
        self._slot_count, self._lease_seconds = slots, lease_seconds
        self.running_jobs: dict[str, _RunningJob] = {}  # by job id
        self.unfinished_count = 0  # the number of unfinished jobs in the store at the last scan
        self.outcome_counts = {
            "succeeded": 0,
            "failed": 0,
        }  # the number of outcomes that this runner recorded
        # Called with a job id ("" for a failed scan) and an error that no RPC can report.
        self.on_error: Callable[[str, BaseException], None] = lambda *_: None
        self._observations: dict[str, _LeaseObservation] = {}  # by job id
        self._claim_times: dict[str, float] = {}  # of each namespace's latest claim
        self._scan_requested = threading.Event()
        self._is_stopping = False
        self._scan_thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def request_scan(self) -> None:
        """Scan for jobs now, and start the periodic scan if it is not running."""
        with self._lock:
            if self._scan_thread is None:
                self._scan_thread = threading.Thread(
                    target=self._run_scan_loop, name="covey-jobs", daemon=True
                )
                self._scan_thread.start()
        self._scan_requested.set()

    def stop_jobs(self) -> None:
        """Stop the running jobs and release their leases, so that another replica can claim them at once."""
        with self._lock:
            self._is_stopping = True
            running = list(self.running_jobs.values())
        self._scan_requested.set()
        for job in running:
            job.execution.cancel()
        if self._scan_thread:
            self._scan_thread.join()
        for job in running:
            job.thread.join()

    def _run_scan_loop(self) -> None:
        while True:
            self._scan_requested.clear()
            if self._is_stopping:
                return
            try:
                self._scan_jobs()
            except Exception as error:
                self._observations = {}  # no owner can renew during a store outage, so restart the timers
                self.on_error("", error)
            # No other process can add a job to an in-memory store.
            is_idle = self._records.objects.is_in_memory and not self.unfinished_count
            self._scan_requested.wait(None if is_idle else _SCAN_INTERVAL_SECONDS)

    def _scan_jobs(self) -> None:
        jobs = list(iter_unfinished_jobs(self._records))
        self.unfinished_count = len(jobs)
        self._observations = {
            job.id: self._observations[job.id] for job, _ in jobs if job.id in self._observations
        }
        for job, marker_time in self._iter_in_fair_order(jobs):
            if len(self.running_jobs) >= self._slot_count or self._is_stopping:
                return
            if job.id in self.running_jobs:
                continue
            try:
                if job.has_record():
                    self._claim_if_available(job)
                elif time.time() - marker_time > ABANDONED_SECONDS:
                    job.delete_stale_files()
            except Unavailable:
                raise
            except CoveyError as error:  # one job's error must not block the later jobs
                self.on_error(job.id, error)

    def _iter_in_fair_order(
        self, jobs: list[tuple[JobRepository, float]]
    ) -> Iterator[tuple[JobRepository, float]]:
        """Yield `jobs`, choosing each by the claims so far. Each namespace's jobs stay in their order."""
        queues: dict[str, deque[tuple[JobRepository, float]]] = {}
        for job, marker_time in jobs:
            queues.setdefault(job.namespace, deque()).append((job, marker_time))
        self._claim_times = {namespace: self._claim_times.get(namespace, -math.inf) for namespace in queues}
        while queues:
            with self._lock:
                running_counts = Counter(job.namespace for job in self.running_jobs.values())
            namespace = min(queues, key=lambda name: (running_counts[name], self._claim_times[name]))
            yield queues[namespace].popleft()
            if not queues[namespace]:
                del queues[namespace]

    def _claim_if_available(self, job: JobRepository) -> None:
        file_names = job.list_files()
        if "outcome" in file_names:
            job.delete_stale_files()
            return
        attempt = get_latest_attempt(file_names)
        read_time = time.monotonic()  # before the read, so that a slow read does not age the lease
        previous_lease = job.read_lease(attempt)
        version, observation = (attempt, previous_lease.beat), self._observations.get(job.id)
        if observation is None or observation.version != version:
            self._observations[job.id] = observation = _LeaseObservation(version, time.monotonic())
        if not previous_lease.released and read_time - observation.first_seen_time < self._lease_seconds:
            return
        crash_count = previous_lease.deaths + (not previous_lease.released)
        lease = StoredJob(job=job_pb2.Job(state=job_pb2.JOB_STATE_RUNNING), deaths=crash_count)
        if owned_job := job.acquire_lease(attempt + 1, lease):
            execution = self._create_execution()
            thread = threading.Thread(
                target=self._run_job_thread, args=(owned_job, lease, execution), daemon=True
            )
            with self._lock:
                if not self._is_stopping:
                    self.running_jobs[job.id] = _RunningJob(job.namespace, execution, thread)
                    self._claim_times[job.namespace] = time.monotonic()
                    thread.start()
                    return
            _release_lease(owned_job, lease)

    def _run_job_thread(self, job: JobRepository, lease: StoredJob, execution: ExecutionContext) -> None:
        has_ended = False
        try:
            has_ended = self._run_attempt(job, lease, execution)
        except Exception as error:
            self.on_error(job.id, error)  # the lease expires, and the job is retried
        finally:
            with self._lock:
                del self.running_jobs[job.id]
            if has_ended:  # a requeued job waits for the periodic scan, to avoid a busy loop
                self._scan_requested.set()

    def _run_attempt(self, job: JobRepository, lease: StoredJob, execution: ExecutionContext) -> bool:
        """Run the job and record its outcome, or requeue it. Return whether the job has ended."""
        try:
            self._execute_with_heartbeat(job, lease, execution)
        except (ServerOverloaded, Cancelled):
            _release_lease(job, lease)
            return False
        except Exception as error:
            if isinstance(error, Unavailable) and lease.deaths < _MAX_OWNER_CRASHES - 1:
                raise
            if not job.is_owned():  # a former owner's error must not fail the job
                job.delete_stale_files()
                return False
            self.on_error(job.id, error)
            self.outcome_counts["failed"] += job.record_failure(_sanitize_error(error))
            return True
        outcome = job_pb2.Job(
            state=job_pb2.JOB_STATE_SUCCEEDED, attempts=job.attempt, progress=lease.job.progress
        )
        self.outcome_counts["succeeded"] += job.record_outcome(outcome)
        return True

    def _execute_with_heartbeat(
        self, job: JobRepository, lease: StoredJob, execution: ExecutionContext
    ) -> None:
        if lease.deaths >= _MAX_OWNER_CRASHES:
            raise CoveyError(f"{lease.deaths} servers stopped while they ran this job")

        def compute_result(_: ResponseCallback) -> None:
            job.require_ownership()
            responses: list[Envelope[Message]] = []
            self._execute_job(job, execution, responses.append)
            job.require_ownership()
            job.save_result(responses)  # in the background thread, so that the heartbeat continues
            job.require_ownership()  # a cancellation on a full disk leaves no outcome to conflict with

        next_heartbeat_time = time.monotonic() + _HEARTBEAT_SECONDS
        with closing(stream_events(execution, compute_result)) as event_stream:
            for event in event_stream:
                assert isinstance(event, Progress)
                lease.job.progress.CopyFrom(event)
                if time.monotonic() >= next_heartbeat_time:
                    with suppress(*STORE_ERRORS):  # the work continues during a store outage
                        job.require_ownership()
                        job.renew_lease(lease)
                    next_heartbeat_time = time.monotonic() + _HEARTBEAT_SECONDS
        lease.job.progress.CopyFrom(create_progress_message(execution.progress))


def _release_lease(job: JobRepository, lease: StoredJob) -> None:
    if job.is_owned():
        lease.released, lease.job.state = True, job_pb2.JOB_STATE_QUEUED
        job.renew_lease(lease)
    job.delete_stale_files()  # this attempt may have written files after the job ended


def _sanitize_error(error: Exception) -> CoveyError:
    """Return the error to store. An unexpected exception's text is omitted, since it may quote user data."""
    if isinstance(error, MemoryError):
        return ResourceExhausted(
            "the server ran out of memory: send fewer rows or columns", reason=Reason.MEMORY_LIMIT
        )
    return error if isinstance(error, CoveyError) else CoveyError("internal error, logged with the job's id")
