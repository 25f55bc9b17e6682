"""A job's files in the store, which are the only state that replicas share.

Besides its record, a job has a directory with its `request`, the `lease-n` of its latest attempt, a `level-n`
for each checkpoint, and finally a `result` and an `outcome`. Each is created by a conditional write, so
exactly one replica wins each attempt, the first outcome is final, and a former owner that resumes can
overwrite only its own lease. An empty marker under `pending/` lists the job as unfinished.

A full disk can reject the outcome of a cancellation. The marker and the request are then deleted,
so a job that has a record but none of those three is cancelled.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from google.protobuf.message import Message

from covey.errors import (
    Cancelled,
    CoveyError,
    DataLoss,
    NotFound,
    Reason,
    ResourceExhausted,
    create_error,
)
from covey.transport.envelope import Envelope
from covey.transport.fields import get_optional_field
from covey.v1 import job_pb2
from covey.v1.stored_pb2 import StoredJob, StoredLevel, StoredResult
from covey_service.engines.base import State
from covey_service.storage import file_format
from covey_service.storage.file_format import Header
from covey_service.storage.object_store import STORE_ERRORS
from covey_service.storage.quota import CHECKPOINT_PREFIX
from covey_service.storage.repository import UNREADABLE_ERRORS, Repository, annotate_data_loss

JobRecords = Repository[StoredJob, job_pb2.Job]

_MAX_UNFINISHED_JOBS = 100  # per namespace


@dataclass(frozen=True)
class JobRepository:
    """The files of the job `id`."""

    records: JobRecords
    namespace: str
    id: str
    attempt: int = 0  # the number of the lease that this instance holds, or 0 if it holds none

    @property
    def _prefix(self) -> str:
        return f"spaces/{self.namespace}/runs/{self.id}"

    @property
    def _pending_key(self) -> str:
        return f"pending/{self.namespace}/{self.id}"

    def _create_file(self, file_name: str, data: bytes) -> bool:
        return self.records.objects.create_object(f"{self._prefix}/{file_name}", data)

    def _delete_file(self, file_name: str) -> None:
        self.records.objects.delete_object(f"{self._prefix}/{file_name}")

    def _read_optional_file(self, file_name: str, header_type: type[Header]) -> Envelope[Header] | None:
        data = self.records.objects.read_object(f"{self._prefix}/{file_name}")
        with annotate_data_loss("job", self.id):
            return None if data is None else file_format.decode_file(data, header_type)

    def _read_required_file(self, file_name: str, header_type: type[Header]) -> Envelope[Header]:
        if envelope := self._read_optional_file(file_name, header_type):
            return envelope
        if not self.has_record():  # the job was deleted concurrently
            raise self.records.create_not_found_error(self.id)
        raise DataLoss(f"job {self.id} is damaged: its {file_name} is missing")

    def list_files(self) -> set[str]:
        return set(self.records.objects.iter_keys(self._prefix))

    def get_file_size(self, file: str) -> int:
        """Return the size in bytes of the job's file named `file`, or 0 if it does not exist."""
        return self.records.objects.get_size(f"{self._prefix}/{file}") or 0

    def has_record(self) -> bool:
        """Return whether the job's record exists, even if it has expired."""
        try:
            self.records.get_size(self.namespace, self.id)
        except NotFound:
            return False
        return True

    def create_job(self, record: Envelope[StoredJob], request: Envelope[job_pb2.StartJobRequest]) -> None:
        """Store the job, unless it exists. `record` is written last, so every visible job can run."""
        records = self.records
        if self.has_record():
            if records.has_resource(self.namespace, self.id):
                return
            self.delete_job()  # it has expired, so this request is not a retry
        unfinished_ids = set(records.objects.iter_keys(f"pending/{self.namespace}")) - {self.id}
        if len(unfinished_ids) >= _MAX_UNFINISHED_JOBS:
            raise ResourceExhausted(
                f"{_MAX_UNFINISHED_JOBS} jobs are unfinished, which is the limit for a namespace: "
                "wait for some to end, or cancel them",
                reason=Reason.LIMIT_EXCEEDED,
            )
        record_data, request_data = file_format.encode_file(record), file_format.encode_file(request)
        with records.quota.reserve_space(self.namespace, len(record_data) + len(request_data)):
            try:
                records.objects.create_object(self._pending_key, b"")
                self._create_file("request", request_data)
                if not records.write_resource(self.namespace, record.message.job, record_data):
                    self.delete_stale_files()  # a concurrent retry created the job, which may have ended
            except ResourceExhausted:
                self.delete_stale_files()
                raise

    def read_request(self) -> Envelope[job_pb2.StartJobRequest]:
        return self._read_required_file("request", job_pb2.StartJobRequest)

    def get_status(self) -> job_pb2.Job:
        """Return the record merged with the outcome or, if there is none, with the latest lease."""
        job = self.records.read_info(self.namespace, self.id)
        file_names = self.list_files()
        job.attempts = get_latest_attempt(file_names)
        lease = self.read_lease(job.attempts)
        if "outcome" not in file_names and self._is_withdrawn(file_names):
            lease.job.state = job_pb2.JOB_STATE_CANCELLED
        # Read the outcome last, because ending a job deletes its lease.
        outcome = self._read_optional_file("outcome", StoredJob)
        job.MergeFrom(outcome.message.job if outcome else lease.job)
        return job

    def _is_withdrawn(self, file_names: Collection[str]) -> bool:
        """Return whether both the request and the pending marker have been deleted."""
        return "request" not in file_names and self.records.objects.get_size(self._pending_key) is None

    def read_lease(self, attempt: int) -> StoredJob:
        """Return the lease of `attempt`. One that is absent or damaged counts as released."""
        with suppress(DataLoss):
            if attempt and (envelope := self._read_optional_file(_get_lease_name(attempt), StoredJob)):
                return envelope.message
        return StoredJob(released=True)

    def acquire_lease(self, attempt: int, lease: StoredJob) -> Self | None:
        """Create the lease of `attempt` and return its owner's view, or None if another replica holds it."""
        if not self._create_file(_get_lease_name(attempt), file_format.encode_file(Envelope(lease))):
            return None
        if attempt > 1:
            with suppress(*STORE_ERRORS):
                self._delete_file(_get_lease_name(attempt - 1))
        return replace(self, attempt=attempt)

    def is_owned(self) -> bool:
        """Return whether the job is unfinished and this instance holds its latest lease."""
        file_names = self.list_files()
        # After a deletion, a late renewal can recreate the lease, but not the request.
        return (
            "outcome" not in file_names
            and get_latest_attempt(file_names) == self.attempt
            and ("request" in file_names or (self.has_record() and not self._is_withdrawn(file_names)))
        )

    def require_ownership(self) -> None:
        """Raise `Cancelled` unless `is_owned`."""
        if not self.is_owned():
            raise Cancelled("the job has ended, or another replica holds its lease")

    def renew_lease(self, lease: StoredJob) -> None:
        """Increment the heartbeat counter of `lease`, and store it."""
        lease.beat += 1
        self.records.objects.replace_object(
            f"{self._prefix}/{_get_lease_name(self.attempt)}", file_format.encode_file(Envelope(lease))
        )

    def read_checkpoints(self) -> list[State]:
        """Return the checkpoints in order, up to the first that is absent or unreadable."""
        states: list[State] = []
        with suppress(*UNREADABLE_ERRORS):
            while checkpoint := self._read_optional_file(_get_checkpoint_name(len(states)), StoredLevel):
                states.append(checkpoint.get_arrays(checkpoint.message.state))
        return states

    def save_checkpoint(self, index: int, state: State) -> None:
        """Store `state` as checkpoint `index`. Store errors are ignored: a checkpoint only saves time."""
        checkpoint = Envelope(StoredLevel())
        checkpoint.attach_arrays(checkpoint.message.state, state)
        with suppress(*STORE_ERRORS):
            self._create_file(_get_checkpoint_name(index), file_format.encode_file(checkpoint))

    def save_result(self, responses: Sequence[Envelope[Message]]) -> None:
        """Store `responses`, whose message type must be the one for the job's `kind`."""
        job_kind = self.records.read_info(self.namespace, self.id).kind
        result = Envelope(StoredResult())
        for response in responses:
            entry = result.message.responses.add()
            targets = {"fit": entry.fit, "search": entry.search, "sweep": entry.sweep}
            result.set_submessage(targets[job_kind], response)
        data = file_format.encode_file(result)
        if not self.get_file_size("result"):  # an earlier attempt's result already counts against the quota
            with self.records.quota.reserve_space(self.namespace, len(data)):
                self._create_file("result", data)

    def read_result(self) -> Envelope[StoredResult]:
        return self._read_required_file("result", StoredResult)

    def record_outcome(self, job: job_pb2.Job) -> bool:
        """Record the terminal state in `job`. Return False if the job had already ended."""
        is_first = self._create_file("outcome", file_format.encode_file(Envelope(StoredJob(job=job))))
        self.delete_stale_files()
        return is_first

    def record_cancellation(self, attempt_count: int) -> None:
        """End the job as cancelled unless it has an outcome, even if the disk is full."""
        outcome = job_pb2.Job(state=job_pb2.JOB_STATE_CANCELLED, attempts=attempt_count)
        try:
            self.record_outcome(outcome)
        except ResourceExhausted:
            self.records.objects.delete_object(self._pending_key)
            for file_name in self.list_files():
                if file_name == "request" or file_name.startswith(CHECKPOINT_PREFIX):
                    self._delete_file(file_name)
            with suppress(ResourceExhausted):  # the deletions may have freed enough space
                self.record_outcome(outcome)

    def record_failure(self, error: CoveyError) -> bool:
        """Record `error`, with its fields, as the outcome. Return False if the job had already ended."""
        job = job_pb2.Job(
            state=job_pb2.JOB_STATE_FAILED,
            attempts=self.attempt,
            error_code=error.code,
            error_message=str(error),
            error_reason=error.reason,
            error_parameter=error.parameter,
            error_row=error.row,
            error_column=error.column,
        )
        return self.record_outcome(job)

    def delete_stale_files(self) -> None:
        """Delete the files that an ended or deleted job no longer needs, including the caller's table."""
        stale_names = self.list_files()
        if self.has_record():
            if "outcome" not in stale_names:
                return
            stale_names.remove("outcome")
            if "result" in stale_names and self._is_result_needed():
                stale_names.remove("result")
        for file_name in sorted(stale_names, reverse=True):  # the result and the request first
            self._delete_file(file_name)
        self.records.objects.delete_object(self._pending_key)

    def _is_result_needed(self) -> bool:
        """Return whether the outcome is a success, or is unreadable and so might be one."""
        with suppress(*UNREADABLE_ERRORS):
            outcome = self._read_optional_file("outcome", StoredJob)
            return outcome is not None and outcome.message.job.state == job_pb2.JOB_STATE_SUCCEEDED
        return True

    def delete_job(self) -> None:
        """Delete the job's record and all of its files."""
        # If this replica crashes midway, the pending marker makes another replica complete the deletion.
        with suppress(ResourceExhausted):  # a full disk must not prevent a deletion
            self.records.objects.create_object(self._pending_key, b"")
        self.records.delete_resource(self.namespace, self.id)
        self.delete_stale_files()


def get_job_error(job: job_pb2.Job) -> CoveyError:
    """Return the error that `record_failure` stored in the failed `job`."""
    return create_error(
        job.error_code,
        job.error_message,
        reason=job.error_reason,
        parameter=get_optional_field(job, "error_parameter"),
        row=get_optional_field(job, "error_row"),
        column=get_optional_field(job, "error_column"),
    )


def _get_lease_name(attempt: int) -> str:
    return f"lease-{attempt:06}"


def _get_checkpoint_name(index: int) -> str:
    return f"{CHECKPOINT_PREFIX}{index:06}"


def get_latest_attempt(file_names: Collection[str]) -> int:
    """Return the highest lease number among a job's `file_names`, or 0 if there is no lease."""
    matches = (re.fullmatch(r"lease-(\d+)", file_name) for file_name in file_names)
    return max((int(match[1]) for match in matches if match), default=0)


def iter_unfinished_jobs(records: JobRecords) -> Iterator[tuple[JobRepository, float]]:
    """Yield the unfinished jobs of all namespaces, oldest first, with their pending markers' Unix times."""
    for entry in sorted(records.objects.list_entries("pending"), key=lambda entry: entry.modified_time):
        namespace, _, identifier = entry.key.partition("/")
        if records.is_id(identifier):
            yield JobRepository(records, namespace, identifier), entry.modified_time
