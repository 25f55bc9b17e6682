"""The messages of `JobService`."""

from covey.errors import InvalidArgument
from covey.transport.envelope import Envelope
from covey.transport.fields import get_enum_name, set_fields
from covey.v1 import job_pb2
from covey.v1.progress_pb2 import Progress
from covey.v1.stored_pb2 import StoredResult
from covey_service.models.resources import ResourcePage
from covey_service.models.serialization import decode_identity, encode_identity
from covey_service.operations.fit import FitCommand
from covey_service.operations.jobs import JobOutput, JobState, JobStatus, StartJobCommand
from covey_service.operations.search import SearchCommand
from covey_service.operations.sweep import SweepCommand
from covey_service.rpc.converters import fit, search, sweep
from covey_service.rpc.converters.resources import decode_persistence
from covey_service.runtime.execution import ProgressState
from covey_service.scheduling.background import create_progress_message
from covey_service.scheduling.job_repository import get_job_error

JobRequest = Envelope[job_pb2.StartJobRequest]
JobResponses = Envelope[StoredResult]


def decode_start_request(request: JobRequest) -> StartJobCommand[JobRequest]:
    request_bytes = sum(array.nbytes for array in request.arrays.values())
    return StartJobCommand(_decode_work(request), decode_persistence(request), request, request_bytes)


def _decode_work(request: JobRequest) -> FitCommand | SearchCommand | SweepCommand:
    message = request.message
    match message.WhichOneof("work"):
        case "fit":
            return fit.decode_request(request.wrap_submessage(message.fit))
        case "search":
            return search.decode_request(request.wrap_submessage(message.search))
        case "sweep":
            return sweep.decode_request(request.wrap_submessage(message.sweep))
    raise InvalidArgument("a job needs one of fit, search, sweep")


def decode_job_id(
    request: Envelope[
        job_pb2.GetJobRequest
        | job_pb2.WatchJobRequest
        | job_pb2.GetJobResultRequest
        | job_pb2.CancelJobRequest
        | job_pb2.DeleteJobRequest
    ],
) -> str:
    return request.message.job_id


def decode_status(job: job_pb2.Job) -> JobStatus:
    return JobStatus(
        identity=decode_identity(job),
        kind=job.kind,
        state=JobState(get_enum_name(job, "state") or JobState.UNSPECIFIED),
        progress=_decode_progress(job.progress) if job.HasField("progress") else None,
        attempt_count=job.attempts,
        error=get_job_error(job) if job.state == job_pb2.JOB_STATE_FAILED else None,
        is_damaged=job.damaged,
    )


def _decode_progress(message: Progress) -> ProgressState:
    return ProgressState(message.stage, message.done, message.pending, message.level, message.clusters)


def _encode_status(status: JobStatus) -> job_pb2.Job:
    job = job_pb2.Job(
        kind=status.kind,
        state=job_pb2.JobState.Value(f"JOB_STATE_{status.state.name}"),
        progress=create_progress_message(status.progress) if status.progress else None,
        attempts=status.attempt_count,
        damaged=status.is_damaged,
    )
    encode_identity(job, status.identity)
    if (error := status.error) is not None:
        set_fields(
            Envelope(job),
            job,
            error_code=error.code,
            error_message=str(error),
            error_reason=error.reason,
            error_parameter=error.parameter,
            error_row=error.row,
            error_column=error.column,
        )
    return job


def encode_start_response(status: JobStatus) -> Envelope[job_pb2.StartJobResponse]:
    return Envelope(job_pb2.StartJobResponse(job=_encode_status(status)))


def encode_get_response(status: JobStatus) -> Envelope[job_pb2.GetJobResponse]:
    return Envelope(job_pb2.GetJobResponse(job=_encode_status(status)))


def encode_watch_response(status: JobStatus) -> Envelope[job_pb2.WatchJobResponse]:
    return Envelope(job_pb2.WatchJobResponse(job=_encode_status(status)))


def encode_cancel_response(status: JobStatus) -> Envelope[job_pb2.CancelJobResponse]:
    return Envelope(job_pb2.CancelJobResponse(job=_encode_status(status)))


def encode_delete_response(_: None) -> Envelope[job_pb2.DeleteJobResponse]:
    return Envelope(job_pb2.DeleteJobResponse())


def encode_list_response(page: ResourcePage[JobStatus]) -> Envelope[job_pb2.ListJobsResponse]:
    jobs = map(_encode_status, page.items)
    return Envelope(job_pb2.ListJobsResponse(jobs=jobs, next_page_token=page.next_page_token))


def encode_result_responses(output: JobOutput[JobResponses]) -> list[Envelope[job_pb2.GetJobResultResponse]]:
    arrays, responses = output.result.arrays, output.result.message.responses
    return [Envelope(response, arrays, keep_alive=output.transient_model) for response in responses]
