"""Stores jobs with their request and result as messages. It implements the operations' `JobStore`."""

from covey.transport.envelope import Envelope
from covey.v1 import job_pb2
from covey.v1.stored_pb2 import StoredJob
from covey_service.models.resources import PageQuery, PersistenceOptions, ResourcePage, create_identity
from covey_service.models.serialization import encode_identity
from covey_service.operations.jobs import JobStatus
from covey_service.rpc.converters.jobs import JobRequest, JobResponses, decode_status
from covey_service.scheduling.job_repository import JobRepository
from covey_service.storage.repository import Repository


class MessageJobStore:
    def __init__(self, repository: Repository[StoredJob, job_pb2.Job]) -> None:
        self._repository = repository

    def create_job(self, namespace: str, request: JobRequest, options: PersistenceOptions) -> str:
        message, identity = request.message, create_identity(self._repository, namespace, options)
        kind = message.WhichOneof("work")
        # With the job's id as its request id, every attempt stores the same model.
        if kind == "fit":
            message.fit.request_id = identity.id
        elif kind == "search":
            message.search.request_id = identity.id
            message.search.provisional = False
        record = StoredJob(job=job_pb2.Job(kind=kind or "", state=job_pb2.JOB_STATE_QUEUED))
        encode_identity(record.job, identity)
        self._open_job(namespace, identity.id).create_job(Envelope(record), request)
        return identity.id

    def get_status(self, namespace: str, job_id: str) -> JobStatus:
        return decode_status(self._open_job(namespace, job_id).get_status())

    def list_jobs(self, namespace: str, request: PageQuery) -> ResourcePage[JobStatus]:
        messages, token = self._repository.list_page(
            namespace, request, lambda job_id: self._open_job(namespace, job_id).get_status()
        )
        return ResourcePage([decode_status(message) for message in messages], token)

    def get_result_size(self, namespace: str, job_id: str) -> int:
        return self._open_job(namespace, job_id).get_file_size("result")

    def read_result(self, namespace: str, job_id: str) -> JobResponses:
        return self._open_job(namespace, job_id).read_result()

    def record_cancellation(self, namespace: str, job_id: str, attempt_count: int) -> None:
        self._open_job(namespace, job_id).record_cancellation(attempt_count)

    def require_job(self, namespace: str, job_id: str) -> None:
        if not self._repository.has_resource(namespace, job_id):
            raise self._repository.create_not_found_error(job_id)

    def delete_job(self, namespace: str, job_id: str) -> None:
        self._open_job(namespace, job_id).delete_job()

    def _open_job(self, namespace: str, job_id: str) -> JobRepository:
        if not self._repository.is_id(job_id):  # so that no caller's text becomes part of a path
            raise self._repository.create_not_found_error(job_id)
        return JobRepository(self._repository, namespace, job_id)
