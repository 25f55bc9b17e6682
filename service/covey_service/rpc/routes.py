"""Binds each RPC method to its decoder, operation and encoder."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from google.protobuf.message import Message

from covey.transport.envelope import Envelope
from covey.transport.methods import DynamicMessage
from covey_service.operations.context import RequestContext
from covey_service.operations.datasets import DatasetOperations
from covey_service.operations.evaluate import EvaluateOperation
from covey_service.operations.explain import ExplainOperations
from covey_service.operations.fit import FitOperation
from covey_service.operations.jobs import JobOperations
from covey_service.operations.model_management import ModelOperations
from covey_service.operations.predict import PredictOperation
from covey_service.operations.search import SearchOperation
from covey_service.operations.sweep import SweepOperation
from covey_service.operations.versions import VersionOperations
from covey_service.rpc.converters import (
    datasets,
    evaluate,
    explain,
    fit,
    jobs,
    models,
    predict,
    search,
    sweep,
    versions,
)
from covey_service.rpc.converters.resources import decode_page_request
from covey_service.scheduling.background import ResponseCallback

RequestMessage = TypeVar("RequestMessage", bound=Message)
Command = TypeVar("Command")
Event = TypeVar("Event")
Result = TypeVar("Result")

Response = Envelope[DynamicMessage]
# Returns the last response to a request, and passes any earlier ones to the `Emit`.
Route = Callable[[RequestContext, Envelope[DynamicMessage], ResponseCallback], Response]


class Dispatcher:
    def __init__(self, routes: Mapping[str, Route]) -> None:
        self._routes = routes

    def dispatch_request(
        self,
        context: RequestContext,
        method_name: str,
        request: Envelope[DynamicMessage],
        emit: ResponseCallback,
    ) -> Response:
        """Run the route of `method_name`, which has no "Stream" suffix, and release the request's slot."""
        context.execution.raise_if_stopped()
        try:
            return self._routes[method_name](context, request, emit)
        finally:
            context.reservation.release_slot()


def _bind_unary(
    decode_request: Callable[[Envelope[RequestMessage]], Command],
    run_operation: Callable[[RequestContext, Command], Result],
    encode_result: Callable[[Result], Response],
) -> Route:
    return lambda context, request, _: encode_result(run_operation(context, decode_request(request)))


def _bind_multipart(
    decode_request: Callable[[Envelope[RequestMessage]], Command],
    run_operation: Callable[[RequestContext, Command], Result],
    encode_result: Callable[[Result], Sequence[Response]],
) -> Route:
    """Like `_bind_unary`, for a result that takes one or more responses."""

    def run_route(
        context: RequestContext, request: Envelope[RequestMessage], emit: ResponseCallback
    ) -> Response:
        *earlier_responses, last_response = encode_result(run_operation(context, decode_request(request)))
        for response in earlier_responses:
            emit(response)
        return last_response

    return run_route


def _bind_streaming(
    decode_request: Callable[[Envelope[RequestMessage]], Command],
    run_operation: Callable[[RequestContext, Command, Callable[[Event], None]], Result],
    encode_event: Callable[[DynamicMessage, Event], Response],
    encode_result: Callable[[Result], Response],
) -> Route:
    """`encode_event` also receives the request message, which can select the format."""

    def run_route(
        context: RequestContext, request: Envelope[RequestMessage], emit: ResponseCallback
    ) -> Response:
        def emit_event(event: Event) -> None:
            emit(encode_event(request.message, event))

        return encode_result(run_operation(context, decode_request(request), emit_event))

    return run_route


def build_clustering_routes(
    fitting: FitOperation,
    prediction: PredictOperation,
    evaluation: EvaluateOperation,
    searching: SearchOperation,
    sweeping: SweepOperation,
) -> dict[str, Route]:
    return {
        "Fit": _bind_unary(fit.decode_request, fitting.fit_model, fit.encode_response),
        "Predict": _bind_unary(predict.decode_request, prediction.predict, predict.encode_response),
        "Cut": _bind_unary(predict.decode_cut_request, prediction.cut_tree, predict.encode_cut_response),
        "Evaluate": _bind_unary(
            evaluate.decode_request, evaluation.evaluate_clustering, evaluate.encode_response
        ),
        "SearchSubspaces": _bind_streaming(
            search.decode_request, searching.search_subspaces, search.encode_batch, search.encode_summary
        ),
        "Sweep": _bind_streaming(
            sweep.decode_request, sweeping.run_sweep, sweep.encode_trial, sweep.encode_summary
        ),
    }


def build_model_routes(operations: ModelOperations) -> dict[str, Route]:
    return {
        "GetModel": _bind_unary(models.decode_reference, operations.get_model, models.encode_get_response),
        "ListModels": _bind_unary(decode_page_request, operations.list_models, models.encode_list_response),
        "DeleteModel": _bind_unary(
            models.decode_reference, operations.delete_model, models.encode_delete_response
        ),
        "ExportModel": _bind_unary(
            models.decode_reference, operations.export_model, models.encode_export_response
        ),
        "ImportModel": _bind_unary(
            models.decode_import_request, operations.import_model, models.encode_import_response
        ),
    }


def build_version_routes(operations: VersionOperations) -> dict[str, Route]:
    return {
        "ListVersions": _bind_unary(
            versions.decode_list_request, operations.list_versions, versions.encode_list_response
        ),
        "SetAlias": _bind_unary(
            versions.decode_alias_request, operations.set_alias, versions.encode_alias_response
        ),
        "RenameClusters": _bind_unary(
            versions.decode_rename_request, operations.rename_clusters, versions.encode_rename_response
        ),
    }


def build_explain_routes(operations: ExplainOperations) -> dict[str, Route]:
    return {
        "GetRules": _bind_multipart(
            explain.decode_rules_request, operations.get_rules, explain.encode_rules_responses
        ),
        "ExportSql": _bind_multipart(
            explain.decode_sql_request, operations.export_sql, explain.encode_sql_responses
        ),
    }


def build_dataset_routes(operations: DatasetOperations) -> dict[str, Route]:
    return {
        "UploadDataset": _bind_unary(
            datasets.decode_upload_request, operations.upload_dataset, datasets.encode_upload_response
        ),
        "ListDatasets": _bind_unary(
            decode_page_request, operations.list_datasets, datasets.encode_list_response
        ),
        "DeleteDataset": _bind_unary(
            datasets.decode_dataset_id, operations.delete_dataset, datasets.encode_delete_response
        ),
    }


def build_job_routes(operations: JobOperations[jobs.JobRequest, jobs.JobResponses]) -> dict[str, Route]:
    return {
        "StartJob": _bind_unary(jobs.decode_start_request, operations.start_job, jobs.encode_start_response),
        "GetJob": _bind_unary(jobs.decode_job_id, operations.get_job, jobs.encode_get_response),
        "WatchJob": _bind_streaming(
            jobs.decode_job_id,
            operations.watch_job,
            lambda _, status: jobs.encode_watch_response(status),
            jobs.encode_watch_response,
        ),
        "GetJobResult": _bind_multipart(
            jobs.decode_job_id, operations.get_job_result, jobs.encode_result_responses
        ),
        "ListJobs": _bind_unary(decode_page_request, operations.list_jobs, jobs.encode_list_response),
        "CancelJob": _bind_unary(jobs.decode_job_id, operations.cancel_job, jobs.encode_cancel_response),
        "DeleteJob": _bind_unary(jobs.decode_job_id, operations.delete_job, jobs.encode_delete_response),
    }
