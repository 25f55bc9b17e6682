"""Fit and Predict on Parquet data that no single process holds. Imported only if there is a Dask cluster."""

import secrets
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from covey.errors import FailedPrecondition
from covey.tables.table import Column, Parquet, Table, is_named
from covey_service.distributed import parquet
from covey_service.distributed.execution import DistributedContext
from covey_service.distributed.parquet import ParquetPartition
from covey_service.models.fitted_model import ClusteringModel, FittedModel
from covey_service.operations.context import RequestContext
from covey_service.operations.limits import Limits
from covey_service.operations.partitioned_fit import fit_partitions
from covey_service.operations.training import TrainingPlan
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require


class DaskParquetBackend:
    """A `ParquetBackend` for the paths under `data_roots`."""

    def __init__(self, data_roots: Sequence[str], limits: Limits) -> None:
        self._data_roots, self._limits = data_roots, limits

    def fit_parquet(self, context: RequestContext, source: Parquet, plan: TrainingPlan) -> ClusteringModel:
        execution, base_columns = _get_execution(context), plan.base.encoding.columns if plan.base else ()
        if is_named(base_columns):
            source = replace(source, columns=tuple(column.name for column in base_columns))
        return fit_partitions(
            self._find_partitions(context, source, ()), plan, context.reservation, execution
        )

    def predict_parquet(
        self,
        context: RequestContext,
        source: Parquet,
        output_path: str,
        model: FittedModel,
        missing: str | None,
        with_outlier_scores: bool,
    ) -> int:
        execution, columns = _get_execution(context), model.encoding.columns
        output_directory = self._resolve_path(context, output_path)
        # Hidden until it is complete, so that a failure leaves nothing that looks like a result.
        temporary_name = f".covey-{secrets.token_hex(8)}"
        temporary_directory = self._resolve_path(context, output_directory.parent / temporary_name)
        column_names = [column.name for column in columns] if is_named(columns) else []
        partitions = self._find_partitions(context, source, column_names)
        context.reservation.acquire_slot(execution, 0, model.memory_bytes)
        shared = _PredictionInputs(model.copy_without_caches(), missing, with_outlier_scores)
        tasks = [
            (partition, temporary_directory / f"part-{index:06}.parquet")
            for index, partition in enumerate(partitions)
        ]
        try:
            require(
                not output_directory.exists(),
                "output_path exists, and nothing is overwritten: name a new directory",
                parameter="output_path",
            )
            temporary_directory.mkdir(parents=True)
            execution.session.wait_for_workers()
            batch_size = execution.task_batch_size
            for start in range(0, len(tasks), batch_size):
                execution.report_progress("labelling", start, len(tasks) - start)
                execution.map_on_workers(_predict_partition, shared, tasks[start : start + batch_size])
            for partial_file in temporary_directory.glob(".*"):  # from workers that were lost
                partial_file.unlink()
            temporary_directory.rename(output_directory)
        except OSError as error:
            message = f"cannot write output_path: {error.strerror}"
            raise FailedPrecondition(message, parameter="output_path") from error
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)
        return sum(partition.row_count for partition in partitions)

    def _resolve_path(self, context: RequestContext, path: str | Path) -> Path:
        return parquet.resolve_confined_path(path, self._data_roots, context.namespace)

    def _find_partitions(
        self, context: RequestContext, source: Parquet, default_columns: Sequence[str]
    ) -> list[ParquetPartition]:
        resolve_path = partial(self._resolve_path, context)
        column_names = source.columns or default_columns
        partitions = parquet.find_partitions(source.path, column_names, resolve_path, context.execution)
        self._limits.check_column_count(len(partitions[0].columns))
        return partitions


def _get_execution(context: RequestContext) -> DistributedContext:
    assert isinstance(context.execution, DistributedContext)
    return context.execution


@dataclass(frozen=True)
class _PredictionInputs:
    model: FittedModel
    missing: str | None
    with_outlier_scores: bool


def _predict_partition(
    inputs: _PredictionInputs, task: tuple[ParquetPartition, Path], execution: ExecutionContext
) -> None:
    partition, output_file = task
    model = inputs.model.copy_without_caches()  # Dask may pickle `inputs` again, to replicate it
    table = Table(parquet.read_partition(partition, execution), tuple(map(Column, partition.columns)))
    with parquet.locate_errors(partition):
        prediction = model.predict(table, inputs.missing, inputs.with_outlier_scores, execution)
        parquet.write_labels(partition, output_file, prediction.get_arrays(), model.cluster_names)
