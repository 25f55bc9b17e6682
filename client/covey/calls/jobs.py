"""The calls of `JobService`."""

from collections.abc import Iterable, Sequence

from google.protobuf.message import Message
from numpy.typing import ArrayLike

from covey import requests
from covey.algorithms import Algorithm, SubspaceMethod
from covey.calls.base import DEFAULT_SCORE_SAMPLE, ServiceCalls, get_resource_id
from covey.report.saving import save_sweep_report
from covey.results.model import Model
from covey.results.protocols import Data
from covey.results.provenance import Alternative
from covey.results.search import SearchResult
from covey.results.stored import Job, Progress, ProgressCallback
from covey.results.sweep import Sweep
from covey.transport.envelope import Envelope
from covey.transport.fields import set_fields
from covey.transport.methods import DynamicMessage
from covey.type_aliases import Ttl
from covey.v1 import (
    job_pb2,
)


class JobServiceCalls(ServiceCalls):
    def start_fit(
        self,
        data: Data,
        algorithm: Algorithm | Alternative | None = None,
        *,
        scale: str | None = None,
        missing: str | None = None,
        sample_weight: ArrayLike | None = None,
        profile_columns: Sequence[str] | None = None,
        name: str | None = None,
        store: bool | None = None,
        ttl: Ttl = None,
        job_ttl: Ttl = None,
        request_id: str | None = None,
    ) -> Job:
        """Run `fit` as a job, which continues without this client and is deleted after `job_ttl` seconds."""
        work = requests.build_fit_request(
            data,
            algorithm,
            profile_columns,
            scale=scale,
            missing=missing,
            sample_weight=requests.convert_weights(sample_weight),
            name=name,
            store=store,
            ttl=ttl,
        )
        return self._start_job("fit", work, job_ttl, request_id)

    def start_search(
        self,
        data: Data,
        method: SubspaceMethod | None = None,
        *,
        truth: ArrayLike | None = None,
        redundant: bool = False,
        max_dimensions: int | None = None,
        max_subspaces: int | None = None,
        silhouette: bool = False,
        scale: str | None = None,
        missing: str | None = None,
        store: bool | None = None,
        name: str | None = None,
        ttl: Ttl = None,
        job_ttl: Ttl = None,
        request_id: str | None = None,
    ) -> Job:
        """Run `search_subspaces` as a job."""
        work = requests.build_search_request(
            data,
            method,
            truth,
            redundant=redundant,
            max_dimensions=max_dimensions,
            max_subspaces=max_subspaces,
            silhouette=silhouette,
            scale=scale,
            missing=missing,
            store=store,
            name=name,
            ttl=ttl,
        )
        return self._start_job("search", work, job_ttl, request_id)

    def start_sweep(
        self,
        data: Data,
        configurations: Iterable[Algorithm],
        *,
        truth: ArrayLike | None = None,
        metrics: Sequence[str] | None = None,
        scale: str | None = None,
        missing: str | None = None,
        sample_weight: ArrayLike | None = None,
        score_sample: int | None = None,
        job_ttl: Ttl = None,
        request_id: str | None = None,
    ) -> Job:
        """Run `sweep` as a job."""
        work = requests.build_sweep_request(
            data,
            configurations,
            truth,
            metrics=metrics,
            scale=scale,
            missing=missing,
            sample_weight=requests.convert_weights(sample_weight),
            score_sample=score_sample,
        )
        return self._start_job("sweep", work, job_ttl, request_id)

    def start_select_k(
        self,
        data: Data,
        algorithm: Algorithm,
        ks: Iterable[int],
        *,
        criterion: str | None = None,
        truth: ArrayLike | None = None,
        metrics: Sequence[str] | None = None,
        scale: str | None = None,
        missing: str | None = None,
        sample_weight: ArrayLike | None = None,
        score_sample: int | None = DEFAULT_SCORE_SAMPLE,
        job_ttl: Ttl = None,
        request_id: str | None = None,
    ) -> Job:
        """Run `select_k` as a job."""
        configurations = requests.list_configurations(algorithm, ks)
        work = requests.build_sweep_request(
            data,
            configurations,
            truth,
            choose_k=True,
            criterion=criterion,
            metrics=metrics,
            scale=scale,
            missing=missing,
            sample_weight=requests.convert_weights(sample_weight),
            score_sample=score_sample,
        )
        return self._start_job("sweep", work, job_ttl, request_id)

    def get_job(self, job: Job | str) -> Job:
        """Return the job's current state."""
        return Job.from_message(
            self._send_unary(job_pb2.GetJobRequest(), job_id=get_resource_id(job)).message.job
        )

    def list_jobs(self, *, page_size: int | None = None) -> list[Job]:
        """Return every job, fetched `page_size` at a time."""
        pages = self._iter_pages(job_pb2.ListJobsRequest, page_size)
        return [Job.from_message(job) for page in pages for job in page.jobs]

    def watch_job(
        self, job: Job | str, *, progress: ProgressCallback = None, timeout: float | None = None
    ) -> Job:
        """Wait until the job has ended, through any replica. A timeout leaves the job running."""

        def consume_unfinished(response: Envelope[DynamicMessage]) -> bool:
            is_unfinished = response.message.job.state in (
                job_pb2.JOB_STATE_QUEUED,
                job_pb2.JOB_STATE_RUNNING,
            )
            if is_unfinished and progress:
                progress(Progress.from_message(response.message.job.progress))
            return is_unfinished

        request = Envelope(job_pb2.WatchJobRequest(job_id=get_resource_id(job)))
        return Job.from_message(
            self._send_request(request, timeout, intercept=consume_unfinished)[-1].message.job
        )

    def job_result(
        self, job: Job | str, *, progress: ProgressCallback = None, timeout: float | None = None
    ) -> Model | SearchResult | Sweep:
        """Wait for the job, and return or raise what the equivalent call would have."""
        kind = self.watch_job(job, progress=progress, timeout=timeout).kind
        responses = self._send_request(Envelope(job_pb2.GetJobResultRequest(job_id=get_resource_id(job))))
        results = [response.wrap_submessage(getattr(response.message, kind)) for response in responses]
        if kind == "fit":
            return self._create_model(results[-1])
        return (
            SearchResult(results, self._result_client)
            if kind == "search"
            else Sweep(results, save_sweep_report)
        )

    def cancel_job(self, job: Job | str) -> Job:
        """Cancel the job unless it has ended, and return its state."""
        return Job.from_message(
            self._send_unary(job_pb2.CancelJobRequest(), job_id=get_resource_id(job)).message.job
        )

    def delete_job(self, job: Job | str) -> None:
        """Delete the job and its result."""
        self._send_unary(job_pb2.DeleteJobRequest(), job_id=get_resource_id(job))

    def _start_job(self, kind: str, work: Envelope[Message], ttl: Ttl, request_id: str | None) -> Job:
        request = Envelope(job_pb2.StartJobRequest())
        set_fields(request, request.message, ttl=ttl, request_id=request_id)
        request.set_submessage(getattr(request.message, kind), work)
        return Job.from_message(self._send_request(request)[-1].message.job)
