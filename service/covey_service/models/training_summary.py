"""What a fit records about its table, since the model does not keep it: rules, and the drift baseline."""

from collections.abc import Sequence

import numpy as np

from covey.errors import FailedPrecondition
from covey.tables.table import Table
from covey_service.engines.base import State
from covey_service.engines.subspace.clusters import RaggedArray
from covey_service.models.drift.baseline import (
    Baseline,
    compute_baseline,
    estimate_baseline_bytes,
    merge_baselines,
)
from covey_service.models.drift.detection import DriftDetector, DriftReport
from covey_service.models.fitted_model import ClusteringModel, FittedModel, SubspaceModel
from covey_service.models.rules.counting import count_matches
from covey_service.models.rules.induction import (
    build_subspace_rules,
    choose_conditions,
    estimate_rule_bytes,
    select_candidates,
)
from covey_service.models.rules.rule_set import Rule, RuleSet
from covey_service.preprocessing.alignment import align_table
from covey_service.runtime.arrays import Floats, Ints, Matrix, as_float64, as_int64, as_kernel_array
from covey_service.runtime.execution import ExecutionContext


def estimate_training_summary_bytes(model: FittedModel, row_count: int, execution: ExecutionContext) -> int:
    """Return the bytes to reserve. The engine has finished, so half of its budget is free for the summary."""
    encoding = model.encoding
    rule_bytes = estimate_rule_bytes(row_count, encoding.categories, model.metadata.cluster_count)
    return max(
        rule_bytes + estimate_baseline_bytes(row_count, encoding.width) - execution.memory_limit // 2, 0
    )


def _sum_by_label(labels: Ints, cluster_count: int, weights: Floats | None = None) -> Floats:
    """Return (cluster_count + 1,): the weight of the rows in no cluster, and then of each cluster."""
    return as_float64(np.bincount(np.add(labels, 1, dtype=np.int64), weights, cluster_count + 1))


def _get_cluster_sizes(model: ClusteringModel, total_weight: float) -> Floats:
    """Like `_sum_by_label`, without a pass over the rows."""
    sizes = np.concatenate(([0.0], model.statistics.sizes[:-1]))
    sizes[0] = max(total_weight - sizes.sum(), 0)
    return sizes


def _choose_conditions(
    model: ClusteringModel,
    values: Matrix,
    labels: Ints,
    sizes: Floats,
    weights: Floats | None,
    execution: ExecutionContext,
) -> Floats:
    categories = model.encoding.categories
    candidates = select_candidates(model.statistics, model.profile["effects"], categories)
    return choose_conditions(values, categories, labels, sizes, weights, candidates, execution)


def _build_rules(
    model: ClusteringModel,
    values: Matrix,
    labels: Ints,
    sizes: Floats,
    weights: Floats | None,
    execution: ExecutionContext,
) -> RuleSet:
    values, labels = as_kernel_array(values, values.dtype), as_int64(labels)
    conditions = _choose_conditions(model, values, labels, sizes, weights, execution)
    counts = count_matches(conditions, values, labels, weights, execution)
    return RuleSet(conditions, np.concatenate((sizes[None], counts)), len(values))


def compute_training_summary(
    model: ClusteringModel, values: Matrix, labels: Ints, weights: Floats | None, execution: ExecutionContext
) -> State:
    """Return `FittedModel.summary` for the training table `values`, before imputation.

    `model` and the `labels` of all its rows are still in the engine's order of clusters.
    """
    weights = None if weights is None else as_float64(weights)
    sizes = _get_cluster_sizes(model, len(values) if weights is None else float(weights.sum()))
    rules = _build_rules(model, values, labels, sizes[1:], weights, execution)
    return {**rules.to_state(), **compute_baseline(values, model.encoding, sizes, weights).to_state()}


def compute_update_summary(
    base: ClusteringModel, model: ClusteringModel, values: Matrix, execution: ExecutionContext
) -> State:
    """Return the summary of `model`, which is `base` updated with the rows `values`.

    An update moves earlier rows between clusters, so the rules are measured on the new rows alone.
    """
    if not base.summary:
        return {}
    sizes = _sum_by_label(model.labels, model.metadata.cluster_count)[1:]
    rules = _build_rules(model, values, model.labels, sizes, None, execution)
    added = compute_baseline(
        values, model.encoding, _get_cluster_sizes(model, model.metadata.row_count), None
    )
    baseline = merge_baselines(
        _load_baseline(base), base.encoding.categories, added, model.encoding.categories
    )
    return {**rules.to_state(), **baseline.to_state()}


def choose_sample_conditions(
    model: ClusteringModel, sample: Matrix, labels: Ints, execution: ExecutionContext
) -> Floats:
    """Return `RuleSet.conditions` for a partitioned fit, from a `sample` of its rows and their `labels`."""
    sizes = _sum_by_label(labels, model.metadata.cluster_count)[1:]
    return _choose_conditions(model, sample, as_int64(labels), sizes, None, execution)


def compute_partitioned_summary(
    model: ClusteringModel, sample: Matrix, conditions: Floats, partition_counts: Sequence[Floats]
) -> State:
    """`partition_counts` are the results of `count_matches` for `conditions` on every partition."""
    row_count = model.metadata.row_count
    sizes = _get_cluster_sizes(model, row_count)
    rules = RuleSet(conditions, np.vstack([sizes[1:], np.sum(partition_counts, axis=0)]), row_count)
    return {**rules.to_state(), **compute_baseline(sample, model.encoding, sizes, None).to_state()}


def compute_search_summary(
    model: SubspaceModel,
    values: Matrix,
    cluster_rows: RaggedArray,
    cluster_columns: RaggedArray,
    execution: ExecutionContext,
) -> State:
    """Like `compute_training_summary`. The clusters' row and column indices are those of `values`."""
    values, encoding = as_kernel_array(values, values.dtype), model.encoding
    rules = build_subspace_rules(values, encoding.categories, cluster_rows, cluster_columns, execution)
    sizes = _sum_by_label(model.labels, model.metadata.cluster_count)
    return {**rules.to_state(), **compute_baseline(values, encoding, sizes, None).to_state()}


def require_summary(model: FittedModel, subject: str, parameter: str | None = None) -> None:
    if not model.summary:
        remedy = "refit it" if isinstance(model, ClusteringModel) else "repeat the search"
        message = f"the model was stored by a version of Covey that did not record {subject}: {remedy}"
        raise FailedPrecondition(message, parameter=parameter)


def _load_baseline(model: FittedModel) -> Baseline:
    return Baseline.from_state(model.summary, model.encoding, model.metadata.cluster_count)


def _load_rules(model: FittedModel) -> RuleSet:
    return RuleSet.from_state(model.summary, model.encoding, model.metadata.cluster_count)


def validate_summary(model: FittedModel) -> None:
    """Raise `InvalidArgument` if the summary of an imported `model` does not fit the rest of it."""
    if model.summary:
        _load_rules(model)
        _load_baseline(model)


def list_rules(model: FittedModel, cluster: int | None) -> tuple[list[Rule], int]:
    """Return every rule by ascending id, or that of `cluster`, and `RuleSet.row_count`."""
    require_summary(model, "rules")
    rule_set = _load_rules(model)
    rules = rule_set.list_rules(model.encoding.columns, model.list_cluster_ids(), model.cluster_names)
    return [rule for rule in rules if cluster in (None, rule.cluster)], rule_set.row_count


def detect_drift(model: FittedModel, table: Table, labels: Ints, execution: ExecutionContext) -> DriftReport:
    """Compare `table`, for which `model` predicted the cluster ids `labels`, with the training table."""
    encoding, cluster_ids, names = model.encoding, model.list_cluster_ids(), model.cluster_names
    sizes = np.bincount(labels + 1, minlength=max(cluster_ids, default=0) + 2)
    cluster_labels = [
        f"cluster {cluster}" + (f" ({names[cluster]})" if cluster in names else "") for cluster in cluster_ids
    ]
    parameter_count = len(cluster_ids) * encoding.feature_count + np.size(model.state.get("covariances", ()))
    return DriftDetector(_load_baseline(model), encoding, cluster_labels, parameter_count).compare_batch(
        align_table(table, encoding.columns, encoding.width), sizes[np.add([-1, *cluster_ids], 1)], execution
    )


def warm_up(execution: ExecutionContext) -> None:
    labels, categories = np.arange(1024) % 2, np.zeros(1, np.int64)
    values = labels[:, None].astype(np.float64)
    conditions = choose_conditions(values, categories, labels, np.full(2, 512.0), None, None, execution)
    for dtype in (np.float64, np.float32):
        count_matches(conditions, values.astype(dtype), labels, None, execution)
