"""Fits a new model on a table that this process holds."""

from dataclasses import dataclass, replace

import numpy as np

from covey.tables.table import Table
from covey_service.engines.base import ClusteringEngine, State
from covey_service.models.builder import (
    ClusteringModelBuilder,
    compute_extra_profile,
    estimate_summary_bytes,
    scale_initial_centers,
)
from covey_service.models.deferred_state import DeferredState
from covey_service.models.engine_factory import EngineSpec
from covey_service.models.fitted_model import ClusteringModel, ModelPrediction
from covey_service.models.provenance import Alternative
from covey_service.models.training_summary import compute_training_summary, estimate_training_summary_bytes
from covey_service.models.warm_start import draw_initial_labels, prefer_warm_start
from covey_service.operations.column_selection import FitTable
from covey_service.operations.context import RequestContext
from covey_service.operations.tables import PreprocessingOptions
from covey_service.operations.weights import validate_weights
from covey_service.preprocessing.outlier_scores import estimate_scoring_bytes
from covey_service.runtime.arrays import Array, Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext

# Up to these sizes, copying a table is faster than summarizing it.
_MIN_COPY_BYTES, _COPY_BYTES_PER_CLUSTER, _MAX_COPY_BYTES = 32 << 20, 256 << 10, 128 << 20


@dataclass(frozen=True)
class TrainingPlan:
    """What to fit. If AutoCluster is involved, `engine` is None and `algorithm` may be its options."""

    algorithm: EngineSpec | Alternative
    engine: ClusteringEngine | None
    preprocessing: PreprocessingOptions
    base: ClusteringModel | None  # the model that is refitted
    is_stored: bool = True  # if not, no call can read the model's summary
    is_transient: bool = False  # it stays in the caller's own process, unless it gets a name later


def train_model(
    context: RequestContext, plan: TrainingPlan, columns: FitTable, raw_weights: Array | None
) -> ClusteringModel:
    execution, table, engine, base = context.execution, columns.features, plan.engine, plan.base
    weights = validate_weights(raw_weights, len(table.values), [engine] if engine else [])
    _acquire_slot(context, plan, table)
    previous = base and _predict_with_base(base, table, execution)
    previous_labels = draw_initial_labels(previous) if previous else None
    if engine is None:
        from covey_service.operations import auto_cluster  # it imports most engines

        fit = auto_cluster.fit_automatically(
            table, plan.algorithm, plan.preprocessing, weights, previous_labels, execution, len(table.values)
        )
        builder, selection = fit.builder, fit.selection
        result, encoded = auto_cluster.assign_all_rows(fit, table, weights, execution)
    else:
        spec = plan.algorithm
        assert isinstance(spec, EngineSpec)
        encoding, encoded = plan.preprocessing.fit_encoding(
            table, engine.accepts_categories, execution, weights
        )
        result = scale_initial_centers(engine, spec, encoding).fit(encoded.features, execution)
        if previous_labels is not None:
            labels = encoded.select_kept(previous_labels)
            result = prefer_warm_start(spec, engine, encoded.features, result, labels, execution)
        builder, selection = ClusteringModelBuilder(spec, engine, plan.preprocessing.scale, encoding), None
    context.reservation.reserve_memory(estimate_summary_bytes(result, encoded))
    model = builder.build_from_table(result, encoded, execution)
    if weights is not None:
        model = _label_zero_weight_rows(model, table, weights, execution)
    if plan.is_stored:
        # The engine's labels are already int64.
        labels = result.labels if encoded.kept_rows is None else model.labels
        model = replace(model, summary=_summarize_table(context, plan, model, table.values, labels, weights))
    if base and previous:
        from covey_service.models import lineage  # it imports SciPy

        model = lineage.continue_clusters(
            base, model, lineage.count_transitions(previous, model.labels, weights)
        )
    if columns.profiled:
        model = replace(
            model, extra_profile=compute_extra_profile(model, columns.profiled, weights, execution)
        )
    if selection or columns.ignored_columns:
        model = replace(model, selection=selection, ignored_columns=columns.ignored_columns)
    return model


def _summarize_table(
    context: RequestContext,
    plan: TrainingPlan,
    model: ClusteringModel,
    values: Matrix,
    labels: Ints,
    weights: Floats | None,
) -> State:
    """Few transient models are asked for rules or drift, so one keeps a copy of a small table instead."""
    execution, cluster_count = context.execution, model.metadata.cluster_count
    max_bytes = min(_MIN_COPY_BYTES + _COPY_BYTES_PER_CLUSTER * cluster_count, _MAX_COPY_BYTES)
    if plan.is_transient and values.nbytes <= max_bytes:
        context.reservation.reserve_memory(values.nbytes)
        copy = values.copy()  # the caller may change its array
        return DeferredState(
            lambda: compute_training_summary(model, copy, model.labels, weights, ExecutionContext()),
            copy.nbytes,
        )
    context.reservation.reserve_memory(estimate_training_summary_bytes(model, len(values), execution))
    return compute_training_summary(model, values, labels, weights, execution)


def _acquire_slot(context: RequestContext, plan: TrainingPlan, table: Table) -> None:
    engine, row_count = plan.engine, len(table.values)
    if engine is None:
        from covey_service.operations.auto_cluster import estimate_search_bytes

        feature_count, overhead_bytes = PreprocessingOptions("auto", "impute").estimate_encoding(table, False)
        engine_bytes, advice = estimate_search_bytes(plan.algorithm, row_count, feature_count), ""
    else:
        feature_count, overhead_bytes = plan.preprocessing.estimate_encoding(table, engine.accepts_categories)
        engine_bytes, advice = engine.estimate_memory(row_count, feature_count), engine.get_memory_advice()
    if base := plan.base:
        overhead_bytes += 3 * row_count * base.prediction_bytes_per_row + 5 * 8 * table.values.size
        overhead_bytes += estimate_scoring_bytes(base.statistics, row_count, context.execution.thread_count)
    context.reservation.acquire_slot(context.execution, overhead_bytes, engine_bytes, advice)


def predict_leniently(
    model: ClusteringModel, table: Table, with_outlier_scores: bool, execution: ExecutionContext
) -> ModelPrediction:
    """Like Predict, but a row whose missing values the model cannot use is labeled -1."""
    missing = model.encoding.missing or (None if model.engine.accepts_categories else "skip")
    return model.predict(table, missing, with_outlier_scores, execution)


def _predict_with_base(base: ClusteringModel, table: Table, execution: ExecutionContext) -> ModelPrediction:
    from covey_service.models.lineage import undo_global_shift  # it imports SciPy

    previous = predict_leniently(base, table, True, execution)
    aligned = undo_global_shift(base, table, previous)
    return predict_leniently(base, aligned, True, execution) if aligned else previous


def _label_zero_weight_rows(
    model: ClusteringModel, table: Table, weights: Floats, execution: ExecutionContext
) -> ClusteringModel:
    """Return `model` with predicted labels for the rows of weight 0, which the fit left out."""
    rows = np.flatnonzero(weights == 0)
    if not len(rows):
        return model
    labels = model.labels.copy()
    labels[rows] = predict_leniently(model, Table(table.values[rows], table.columns), False, execution).labels
    return replace(model, labels=labels)
