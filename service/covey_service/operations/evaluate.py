"""Evaluate: scores a clustering, or compares two subspace clusterings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from covey.errors import InvalidArgument
from covey_service.engines.subspace.clusters import SubspaceClusters
from covey_service.evaluation import scores
from covey_service.evaluation.e4sc import compute_e4sc
from covey_service.neighbors.metrics import CATEGORICAL_METRICS
from covey_service.operations.context import RequestContext
from covey_service.operations.scaling_rules import require_scale_compatible
from covey_service.operations.tables import PreprocessingOptions, TableLoader, TableSource, validate_labels
from covey_service.operations.weights import validate_weights
from covey_service.runtime.arrays import NOISE, Array

_E4SC_BYTES_PER_MEMBER = 160  # sorted copies of the clusters' rows


@dataclass(frozen=True)
class EvaluateCommand:
    table: TableSource | None
    labels: Array | None
    truth: Array | None
    score_names: Sequence[str]  # empty for all that the inputs allow
    metric: str
    preprocessing: PreprocessingOptions
    weights: Array | None


@dataclass(frozen=True)
class CompareSubspacesCommand:
    clusters: SubspaceClusters
    true_clusters: SubspaceClusters


@dataclass(frozen=True)
class EvaluationResult:
    scores: Mapping[str, float]
    undefined_reasons: Mapping[str, str] = field(default_factory=dict)  # by score name
    noise_fraction: float = 0.0  # skipped rows count as noise
    details: Mapping[str, Array] = field(default_factory=dict)  # as in `ScoreReport`


class EvaluateOperation:
    def __init__(self, tables: TableLoader) -> None:
        self._tables = tables

    def evaluate_clustering(
        self, context: RequestContext, command: EvaluateCommand | CompareSubspacesCommand
    ) -> EvaluationResult:
        if isinstance(command, CompareSubspacesCommand):
            return _compare_subspaces(context, command)
        execution, preprocessing = context.execution, command.preprocessing
        table = None if command.table is None else self._tables.load_table(context, command.table)
        labels = validate_labels(command.labels, "labels", len(table.values) if table else None)
        if labels is None or not len(labels):
            raise InvalidArgument("labels has no rows", parameter="labels")
        truth = validate_labels(command.truth, "truth", len(labels))
        weights = validate_weights(command.weights, len(labels))
        require_scale_compatible(preprocessing.scale, command.metric)
        accepts_categories = command.metric in CATEGORICAL_METRICS
        feature_count, encoding_bytes = (
            preprocessing.estimate_encoding(table, accepts_categories) if table else (0, 0)
        )
        score_bytes = scores.estimate_memory(len(labels), feature_count)
        context.reservation.acquire_slot(execution, encoding_bytes, score_bytes)
        features, kept_rows = None, None
        if table:
            encoded = preprocessing.fit_encoding(table, accepts_categories, execution, weights)[1]
            features, kept_rows = encoded.features, encoded.kept_rows
        elif weights is not None:
            kept_rows = np.flatnonzero(weights)

        def select_kept(row_values: Array | None) -> Array | None:
            return row_values if row_values is None or kept_rows is None else row_values[kept_rows]

        kept_labels = labels if kept_rows is None else labels[kept_rows]
        report = scores.compute_scores(
            features,
            kept_labels,
            select_kept(truth),
            command.score_names,
            command.metric,
            execution,
            weights=select_kept(weights),
        )
        noise_fraction, details = report.noise_share, dict(report.details)
        if kept_rows is not None:
            is_clustered = np.zeros(len(labels), np.bool_)
            is_clustered[kept_rows] = kept_labels != NOISE
            noise_fraction = float(1 - np.average(is_clustered, weights=weights))
            if "row_silhouettes" in details:
                details["row_silhouettes"] = encoded.expand_to_all_rows(details["row_silhouettes"])
        return EvaluationResult(report.values, report.undefined, noise_fraction, details)


def _compare_subspaces(context: RequestContext, command: CompareSubspacesCommand) -> EvaluationResult:
    clusters, true_clusters = command.clusters, command.true_clusters
    member_count = len(clusters.rows.values) + len(true_clusters.rows.values)
    context.reservation.acquire_slot(context.execution, 0, _E4SC_BYTES_PER_MEMBER * member_count)
    return EvaluationResult({"e4sc": compute_e4sc(clusters, true_clusters, context.execution)})
