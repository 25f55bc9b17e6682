"""Scores one clustering, by its rows and against known classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covey.errors import InvalidArgument
from covey_service.evaluation import external, internal, weighted
from covey_service.evaluation.contingency import LabelGroups, SparseContingency, build_contingency_table
from covey_service.evaluation.pairwise import LANES
from covey_service.neighbors.metrics import METRIC_CODES
from covey_service.runtime.arrays import NOISE, Array, Features, Floats, Ints, as_float64, as_int64
from covey_service.runtime.execution import THREAD_COUNT, ExecutionContext
from covey_service.runtime.validation import require, require_choice

INTERNAL = (*internal.PAIRWISE_SCORES, *internal.CENTROID_SCORES)
EXTERNAL = tuple(external.SCORE_FUNCTIONS)


@dataclass(frozen=True)
class ScoreReport:
    """The scores of one clustering. `details` holds those of these keys that apply:

    - `clusters`, `classes`: the distinct labels without noise, and the distinct truths, ascending;
    - `row_silhouettes` (NaN for noise), and `cluster_silhouettes` in the order of `clusters`;
    - `cell_clusters`, `cell_classes`, `cell_counts`: for each cell of the contingency table that holds a
      row, its label (-1 too) and its truth as the caller gave them, and its count.
    """

    values: dict[str, float]
    undefined: dict[str, str]  # the reason, by name
    noise_share: float
    details: dict[str, Array]


def _validate_inputs(data: Features | None, labels: Ints, truth: Ints | None, names: Sequence[str]) -> None:
    require(len(labels) > 0, "labels is empty: give one label a row")
    require(data is not None or truth is not None, "there is nothing to score by: give data, truth or both")
    for field, column_values in (("data", data.values if data else None), ("truth", truth)):
        row_count = len(labels if column_values is None else column_values)
        require(row_count == len(labels), f"{field} has {row_count} rows, but labels has {len(labels)}")
    for name in names:
        require_choice("metrics", name, INTERNAL + EXTERNAL)
        field, required_input = ("data", data) if name in INTERNAL else ("truth", truth)
        require(
            required_input is not None,
            f"{name} needs {field}: give it, or leave {name} out of metrics",
            parameter=field,
        )


def _create_label_error(labels: Ints) -> InvalidArgument:
    return InvalidArgument(
        f"labels has {labels.min()} in row {labels.argmin()}: use -1 for noise, or 0 and above",
        parameter="labels",
        row=int(labels.argmin()),
    )


def _get_contingency_details(table: SparseContingency) -> dict[str, Array]:
    return {
        "classes": table.classes,
        "cell_clusters": table.clusters[table.cell_clusters],
        "cell_classes": table.classes[table.cell_classes],
        "cell_counts": table.cell_counts,
    }


def _compute_weighted_scores(
    data: Features | None,
    labels: Ints,
    truth: Ints | None,
    weights: Floats,
    names: Sequence[str],
    metric: str,
    execution: ExecutionContext,
) -> ScoreReport:
    require(len(weights) == len(labels), f"weights has {len(weights)} rows, but labels has {len(labels)}")
    require(
        bool(np.isfinite(weights).all() and weights.min() >= 0 and weights.any()),
        "weights must be finite and non-negative, with at least one above 0",
    )
    if labels.min() < NOISE:
        raise _create_label_error(labels)
    rows = slice(None) if weights.all() else np.flatnonzero(weights)
    groups, weights = LabelGroups.from_labels(labels[rows]), weights[rows]
    noise_offset = int(groups.labels[0] == NOISE)
    codes = groups.codes - noise_offset
    results: internal.ScoreResults = {}
    details: dict[str, Array] = {}
    if data and any(name in INTERNAL for name in names):
        kept_data = Features(data.values[rows], data.categories, weights)
        results, details = internal.compute_internal_scores(
            kept_data, codes, groups.sizes[noise_offset:], names, metric, execution
        )
    if "row_silhouettes" in details:
        row_silhouettes = np.full(len(labels), np.nan)
        row_silhouettes[rows] = details["row_silhouettes"]
        details["row_silhouettes"] = row_silhouettes
    details["clusters"] = groups.labels[noise_offset:]
    if truth is not None:
        table = weighted.build_contingency_table(groups, as_int64(truth)[rows], weights)
        results |= weighted.compute_external_scores(table, names, execution)
        details |= _get_contingency_details(table)
    values, undefined = internal.split_undefined({name: results[name] for name in names})
    return ScoreReport(values, undefined, float(np.average(codes == NOISE, weights=weights)), details)


def compute_scores(
    data: Features | None,
    labels: Ints,
    truth: Ints | None,
    names: Sequence[str],
    metric: str,
    execution: ExecutionContext,
    weights: Floats | None = None,
) -> ScoreReport:
    """Compute the scores in `names` or, if it is empty, all that the inputs allow, under the `metric`.

    An integer in `weights` equals repeating the row, so rows of weight 0 are excluded. `data.weights` is
    not read.
    """
    _validate_inputs(data, labels, truth, names)
    require_choice("metric", metric, METRIC_CODES)
    names = names or (INTERNAL if data else ()) + (() if truth is None else EXTERNAL)
    labels = as_int64(labels)
    if weights is not None:
        return _compute_weighted_scores(data, labels, truth, as_float64(weights), names, metric, execution)
    groups = (
        LabelGroups.from_labels(labels) if truth is None or any(name in INTERNAL for name in names) else None
    )
    table = None if truth is None else build_contingency_table(labels, as_int64(truth), execution)
    if groups:
        clusters, sizes = groups.labels, groups.sizes
    elif table:
        clusters, sizes = table.clusters, table.cluster_sizes
    if clusters[0] < NOISE:
        raise _create_label_error(labels)
    noise_offset = int(clusters[0] == NOISE)
    results: internal.ScoreResults = {}
    details: dict[str, Array] = {}
    if data and groups:
        codes = groups.codes - 1 if noise_offset else groups.codes
        results, details = internal.compute_internal_scores(
            Features(data.values, data.categories), codes, sizes[noise_offset:], names, metric, execution
        )
    details["clusters"] = clusters[noise_offset:]
    if table:
        results |= {
            name: external.SCORE_FUNCTIONS[name](table, execution) for name in EXTERNAL if name in names
        }
        details |= _get_contingency_details(table)
    values, undefined = internal.split_undefined({name: results[name] for name in names})
    return ScoreReport(values, undefined, noise_offset * int(sizes[0]) / len(labels), details)


def estimate_memory(row_count: int, column_count: int) -> int:
    """Return an upper bound on the bytes that `compute_scores` allocates. Without data, pass 0 columns."""
    scratch = THREAD_COUNT * (row_count * 8 * (LANES + 4) + (1 << 21)) if column_count else 0
    return row_count * (160 + 48 * column_count) + scratch + (1 << 16)


def warm_up(execution: ExecutionContext) -> None:
    indices = np.arange(600)
    for names in (INTERNAL + EXTERNAL, ["silhouette"]):
        compute_scores(
            Features.from_numeric(indices[:, None] / 2),
            indices // 100,
            indices % 2,
            names,
            "euclidean",
            execution,
        )
