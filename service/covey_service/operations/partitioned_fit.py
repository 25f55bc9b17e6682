"""Fits a model on Parquet partitions. Imported only if there is a Dask cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from covey.errors import InvalidArgument
from covey.tables.table import Column, Table
from covey_service.distributed.execution import DistributedContext
from covey_service.distributed.parquet import ParquetPartition
from covey_service.distributed.partitions import ParquetPartitions
from covey_service.engines.base import ClusteringEngine, FitResult, State
from covey_service.engines.capabilities import SupportsPartitions
from covey_service.models import lineage
from covey_service.models.builder import ClusteringModelBuilder, count_clusters, scale_initial_centers
from covey_service.models.engine_factory import EngineSpec
from covey_service.models.fitted_model import ClusteringModel
from covey_service.models.rules.counting import count_matches
from covey_service.models.training_summary import choose_sample_conditions, compute_partitioned_summary
from covey_service.models.warm_start import draw_initial_labels
from covey_service.operations import auto_cluster
from covey_service.operations.column_selection import split_columns
from covey_service.operations.context import Reservation
from covey_service.operations.tables import PreprocessingOptions
from covey_service.operations.training import TrainingPlan, predict_leniently
from covey_service.preprocessing.column_statistics import (
    ColumnStatistics,
    compute_statistics,
    merge_statistics,
)
from covey_service.preprocessing.encoding import Encoding
from covey_service.runtime.arrays import NOISE, Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require

_SAMPLE_BYTES_PER_CELL = 32  # a float64 and its copies
_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS = 1 << 16, 1 << 24  # for AutoCluster and scale="auto"
_MIN_SUMMARY_ROWS, _SUMMARY_ROWS_PER_CLUSTER = 1024, 256


def fit_partitions(
    partitions: Sequence[ParquetPartition],
    plan: TrainingPlan,
    reservation: Reservation,
    execution: DistributedContext,
) -> ClusteringModel:
    """Return a model without labels. Every row counts in its profile."""
    fit_model = _fit_automatically if plan.engine is None else _fit_engine
    model = fit_model(partitions, plan, reservation, execution)
    if plan.is_stored:
        model = replace(model, summary=_compute_summary(model, partitions, reservation, execution))
    if plan.base is None:
        return model
    execution.report_progress("matching clusters")
    models = plan.base.copy_without_caches(), model.copy_without_caches()
    parts = _open_raw_values(partitions, execution).map_partitions(_count_transitions, models)
    return lineage.continue_clusters(plan.base, model, lineage.Transitions.merge_parts(parts))


def _fit_engine(
    partitions: Sequence[ParquetPartition],
    plan: TrainingPlan,
    reservation: Reservation,
    execution: DistributedContext,
) -> ClusteringModel:
    engine, spec, scale = plan.engine, plan.algorithm, plan.preprocessing.scale
    if not (isinstance(engine, SupportsPartitions) and isinstance(spec, EngineSpec)):
        message = "only k-means and Gaussian mixtures fit a parquet_path, apart from AutoCluster"
        raise InvalidArgument(message, parameter="algorithm")
    _validate_preprocessing(plan.preprocessing)
    width, row_count = len(partitions[0].columns), sum(partition.row_count for partition in partitions)
    sample_size = min(row_count, engine.sample_size)
    result_bytes = len(partitions) * engine.estimate_partition_bytes(width)
    reservation.acquire_slot(
        execution,
        _SAMPLE_BYTES_PER_CELL * max(sample_size, _get_sample_size(partitions) * (scale == "auto")) * width
        + result_bytes,
        engine.estimate_memory(sample_size, width),
    )
    encoding = Encoding(tuple(map(Column, partitions[0].columns)), width, accepts_categories=False)
    if scale == "standard":
        encoding = replace(encoding, scaling=_compute_standard_scaling(partitions, execution))
    elif scale == "auto":
        values = ParquetPartitions(partitions, encoding, execution, allow_resident=False)
        sample = Table(values.sample_rows(_get_sample_size(partitions), 0), encoding.columns)
        encoding, _ = plan.preprocessing.fit_encoding(sample, False, execution)
    features = ParquetPartitions(partitions, encoding, execution)
    result = scale_initial_centers(engine, spec, encoding).fit_partitions(features, execution)
    raw_values = features if encoding.is_identity else _open_raw_values(partitions, execution)
    return _build_model(ClusteringModelBuilder(spec, engine, scale, encoding), result, raw_values, execution)


def _fit_automatically(
    partitions: Sequence[ParquetPartition],
    plan: TrainingPlan,
    reservation: Reservation,
    execution: DistributedContext,
) -> ClusteringModel:
    names, sample_size = partitions[0].columns, _get_sample_size(partitions)
    reservation.acquire_slot(
        execution,
        _SAMPLE_BYTES_PER_CELL * sample_size * len(names),
        auto_cluster.estimate_search_bytes(plan.algorithm, sample_size, len(names)),
    )
    raw_values = _open_raw_values(partitions, execution)
    seed = auto_cluster.create_options(plan.algorithm).seed
    sample = Table(raw_values.sample_rows(sample_size, seed), tuple(map(Column, names)))
    columns, previous_labels = split_columns(sample, (), finds_identifiers=plan.base is None), None
    if plan.base:
        previous_labels = draw_initial_labels(predict_leniently(plan.base, sample, False, execution))
    fit = auto_cluster.fit_automatically(
        columns.features,
        plan.algorithm,
        plan.preprocessing,
        None,
        previous_labels,
        execution,
        raw_values.row_count,
    )
    feature_names = tuple(column.name for column in columns.features.columns)
    feature_partitions = [replace(partition, columns=feature_names) for partition in partitions]
    result = replace(fit.result, details=fit.get_sample_details())
    model = _build_model(fit.builder, result, _open_raw_values(feature_partitions, execution), execution)
    return replace(
        model, labels=model.labels[:0], selection=fit.selection, ignored_columns=columns.ignored_columns
    )


def _get_sample_size(partitions: Sequence[ParquetPartition]) -> int:
    row_count = sum(partition.row_count for partition in partitions)
    return min(row_count, _MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // len(partitions[0].columns))


def _open_raw_values(
    partitions: Sequence[ParquetPartition], execution: DistributedContext
) -> ParquetPartitions:
    """Return the partitions for one pass, in the table's units and with their missing values."""
    names = partitions[0].columns
    encoding = Encoding(tuple(map(Column, names)), len(names), accepts_categories=True)
    return ParquetPartitions(partitions, encoding, execution, allow_resident=False)


def _validate_preprocessing(preprocessing: PreprocessingOptions) -> None:
    require(
        preprocessing.scale in (None, "none", "standard", "auto"),
        'with a parquet_path, scale can only be "standard" or "auto"',
        parameter="scale",
    )
    require(
        preprocessing.missing is None,
        "a fit on a parquet_path takes no missing: its data must have no missing values",
        parameter="missing",
    )


def _compute_standard_scaling(
    partitions: Sequence[ParquetPartition], execution: DistributedContext
) -> Floats:
    """Return (2, column_count): the means, then the standard deviations, with 1 for a constant column."""
    execution.report_progress("measuring columns")
    raw_values = _open_raw_values(partitions, execution)
    statistics = merge_statistics(raw_values.map_partitions(_compute_partition_statistics, None))
    deviations = np.sqrt(statistics.variances[-1])
    return np.stack([np.nan_to_num(statistics.means[-1]), np.where(deviations > 0, deviations, 1.0)])


@dataclass(frozen=True)
class _Labeler:
    """What a worker needs to label a partition's rows."""

    engine: ClusteringEngine
    state: State
    cluster_count: int
    encoding: Encoding


def _build_model(
    builder: ClusteringModelBuilder,
    result: FitResult,
    raw_values: ParquetPartitions,
    execution: ExecutionContext,
) -> ClusteringModel:
    execution.report_progress("profiling")
    labeler = _Labeler(builder.engine, result.state, count_clusters(result), builder.encoding)
    statistics = merge_statistics(raw_values.map_partitions(_compute_partition_statistics, labeler))
    return builder.build_from_statistics(result, statistics, raw_values.row_count)


def _compute_partition_statistics(
    values: Matrix, labeler: _Labeler | None, execution: ExecutionContext
) -> ColumnStatistics:
    """Return the statistics by cluster, or without a `labeler` only those of the whole partition."""
    labels, cluster_count = np.full(len(values), NOISE), 0
    if labeler is not None:
        predictor, cluster_count = labeler.engine.create_predictor(labeler.state), labeler.cluster_count
        encoded = labeler.encoding.transform(values, None, execution)
        values, labels = encoded.values, labels[:0]
        if len(values):
            labels = predictor(encoded.features.values, execution).labels.astype(np.int64, copy=False)
    categories = np.zeros(values.shape[1], np.int64)
    return compute_statistics(values, categories, labels, cluster_count, execution)


def _compute_summary(
    model: ClusteringModel,
    partitions: Sequence[ParquetPartition],
    reservation: Reservation,
    execution: DistributedContext,
) -> State:
    """Choose the rules on a sample, and count their matches in one more pass."""
    names = tuple(column.name for column in model.encoding.columns)
    preferred_size = max(_MIN_SUMMARY_ROWS, _SUMMARY_ROWS_PER_CLUSTER * model.metadata.cluster_count)
    sample_size = min(preferred_size, _get_sample_size(partitions))
    reservation.reserve_memory(_SAMPLE_BYTES_PER_CELL * sample_size * len(names))
    raw_values = _open_raw_values([replace(partition, columns=names) for partition in partitions], execution)
    sample, shared = raw_values.sample_rows(sample_size, 0), model.copy_without_caches()
    execution.report_progress("measuring rules")
    conditions = choose_sample_conditions(model, sample, _label_rows(shared, sample, execution), execution)
    counts = raw_values.map_partitions(_count_rule_matches, (shared, conditions))
    return compute_partitioned_summary(model, sample, conditions, counts)


def _label_rows(model: ClusteringModel, values: Matrix, execution: ExecutionContext) -> Ints:
    """Leaves `model` without caches, because Dask may pickle it again."""
    table = Table(values, model.encoding.columns)
    return predict_leniently(model.copy_without_caches(), table, False, execution).labels


def _count_rule_matches(
    values: Matrix, inputs: tuple[ClusteringModel, Floats], execution: ExecutionContext
) -> Floats:
    model, conditions = inputs
    return count_matches(conditions, values, _label_rows(model, values, execution), None, execution)


def _count_transitions(
    values: Matrix, models: tuple[ClusteringModel, ClusteringModel], execution: ExecutionContext
) -> lineage.Transitions:
    base, model = (source.copy_without_caches() for source in models)  # Dask may pickle `models` again
    table = Table(values, model.encoding.columns)
    labels = predict_leniently(model, table, False, execution).labels
    return lineage.count_transitions(predict_leniently(base, table, True, execution), labels, None)
