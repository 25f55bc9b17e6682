"""The composition root: builds the operations and their dependencies, for the server and for local mode."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass

from covey.v1.stored_pb2 import StoredDataset, StoredJob, StoredModel
from covey_service.models.drift.detection import DriftReport
from covey_service.models.fitted_model import FittedModel
from covey_service.models.model_registry import ModelRegistry
from covey_service.operations.context import RequestContext
from covey_service.operations.datasets import DatasetOperations
from covey_service.operations.evaluate import EvaluateOperation
from covey_service.operations.expiry import ExpirySweeper
from covey_service.operations.explain import ExplainOperations
from covey_service.operations.fit import FitOperation
from covey_service.operations.jobs import JobOperations, WorkValidator
from covey_service.operations.limits import Limits
from covey_service.operations.model_management import ModelOperations
from covey_service.operations.parquet_backend import ParquetBackend
from covey_service.operations.predict import PredictOperation
from covey_service.operations.search import SearchOperation
from covey_service.operations.sweep import SweepOperation
from covey_service.operations.tables import TableLoader
from covey_service.operations.versions import VersionOperations
from covey_service.rpc import routes
from covey_service.rpc.dataset_store import MessageDatasetStore
from covey_service.rpc.job_executor import JobExecutor
from covey_service.rpc.job_store import MessageJobStore
from covey_service.runtime.execution import ExecutionContext
from covey_service.scheduling.admission import AdmissionController
from covey_service.scheduling.runner import JobRunner
from covey_service.storage.cache import Cache
from covey_service.storage.object_store import ObjectStore
from covey_service.storage.quota import Quota
from covey_service.storage.repository import Repository


@dataclass(frozen=True)
class Application:
    """The parts that a transport drives or reports on. No operation has access to this object."""

    dispatcher: routes.Dispatcher
    job_runner: JobRunner
    expiry_sweeper: ExpirySweeper
    models: ModelRegistry
    model_cache: Cache[FittedModel]
    quota: Quota
    draining: threading.Event  # setting it ends the WatchJob calls


def build_application(
    objects: ObjectStore,
    admission: AdmissionController,
    limits: Limits,
    cache_bytes: int,
    *,
    transient_objects: ObjectStore | None = None,
    quota_bytes: float = math.inf,
    keep_versions: int | None = None,
    lease_seconds: float = 15.0,
    create_execution: Callable[[], ExecutionContext] = ExecutionContext,
    parquet: ParquetBackend | None = None,
    on_job_success: Callable[[RequestContext], None] = lambda _: None,
    on_drift: Callable[[DriftReport], None] = lambda _: None,
) -> Application:
    """Build the application on the store `objects`.

    Local mode passes `transient_objects`, which then holds the data sets and jobs, and only named models
    are written to `objects`. `create_execution` creates the context of each job attempt.
    """
    quota = Quota(objects, quota_bytes)
    model_cache: Cache[FittedModel] = Cache(cache_bytes)
    model_repository = Repository(objects, quota, "model", StoredModel, lambda header: header.model.info)
    work_objects = transient_objects or objects
    dataset_repository = Repository(
        work_objects, quota, "dataset", StoredDataset, lambda header: header.dataset
    )
    job_repository = Repository(work_objects, quota, "job", StoredJob, lambda header: header.job)

    models = ModelRegistry(
        model_repository, model_cache, persists_unnamed=transient_objects is None, keep_versions=keep_versions
    )
    datasets = MessageDatasetStore(dataset_repository)
    tables = TableLoader(datasets, limits)
    fit = FitOperation(models, tables, limits, parquet)
    search = SearchOperation(models, tables, admission.default_budget)
    sweep = SweepOperation(tables, limits, admission.memory_limit)
    clustering_routes = routes.build_clustering_routes(
        fit, PredictOperation(models, tables, parquet, on_drift), EvaluateOperation(tables), search, sweep
    )

    executor = JobExecutor(clustering_routes, admission, on_job_success)
    job_slots = max(admission.slot_count - 1, 1)  # one slot stays free for direct calls
    runner = JobRunner(job_repository, executor.execute_job, create_execution, job_slots, lease_seconds)
    draining = threading.Event()
    jobs = JobOperations(
        MessageJobStore(job_repository),
        models,
        WorkValidator(fit, search, sweep),
        runner.request_scan,
        draining,
    )

    dispatcher = routes.Dispatcher(
        clustering_routes
        | routes.build_model_routes(ModelOperations(models, limits))
        | routes.build_version_routes(VersionOperations(models))
        | routes.build_explain_routes(ExplainOperations(models))
        | routes.build_dataset_routes(DatasetOperations(datasets, tables))
        | routes.build_job_routes(jobs)
    )
    sweeper = ExpirySweeper(
        {"model": models.delete_model, "dataset": datasets.delete_dataset, "job": jobs.purge_job}
    )
    return Application(dispatcher, runner, sweeper, models, model_cache, quota, draining)
