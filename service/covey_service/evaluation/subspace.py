"""Scores of subspace clusters: coverage, purity and silhouette."""

from collections.abc import Sequence

import numpy as np

from covey_service.engines.subspace.base import SearchOutput
from covey_service.engines.subspace.clusters import RaggedArray, SubspaceClusters
from covey_service.evaluation import scores
from covey_service.evaluation.contingency import LabelGroups
from covey_service.evaluation.e4sc import compute_e4sc
from covey_service.evaluation.internal import ScoreResults, split_undefined
from covey_service.evaluation.silhouette import compute_silhouettes
from covey_service.neighbors import distance_kernels
from covey_service.runtime.arrays import Bools, Floats, Ints, as_int64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_TASK_CLUSTERS = 1 << 12
_NO_CLUSTER = "no cluster was found"


@kernel
def _mark_new_subspaces(offsets: Ints, columns: Ints, is_new: Bools) -> None:
    for cluster in range(1, len(offsets) - 1):
        start, size = offsets[cluster], offsets[cluster + 1] - offsets[cluster]
        differs = size != start - offsets[cluster - 1]
        for offset in range(start, start + size):
            differs = differs or columns[offset] != columns[offset - size]
        is_new[cluster] = differs


@kernel
def _count_majorities(offsets: Ints, rows: Ints, classes: Ints, counts: Ints, majorities: Ints) -> None:
    """Count each cluster's rows of its majority class. `counts` is all zeros before and after."""
    for cluster in range(len(majorities)):
        max_count = 0
        for offset in range(offsets[cluster], offsets[cluster + 1]):
            counts[classes[rows[offset]]] += 1
            max_count = max(max_count, counts[classes[rows[offset]]])
        for offset in range(offsets[cluster], offsets[cluster + 1]):
            counts[classes[rows[offset]]] = 0
        majorities[cluster] = max_count


def _find_subspace_offsets(columns: RaggedArray) -> Ints:
    """Return offsets: subspace i holds the clusters `offsets[i]:offsets[i + 1]`."""
    is_new = np.ones(len(columns) + 1, np.bool_)
    _mark_new_subspaces(columns.offsets, columns.values, is_new)
    return np.flatnonzero(is_new)


def _compute_purity(
    rows: RaggedArray, subspace_offsets: Ints, truth: Ints, execution: ExecutionContext
) -> float | str:
    if not len(rows):
        return _NO_CLUSTER
    classes, majorities = LabelGroups.from_labels(as_int64(truth)), np.empty(len(rows), np.int64)

    def count_block(start: int, stop: int) -> None:
        counts = np.zeros(len(classes.labels), np.int64)
        _count_majorities(rows.offsets[start:], rows.values, classes.codes, counts, majorities[start:stop])

    execution.map_blocks(count_block, len(rows), _TASK_CLUSTERS)
    return float(
        (np.add.reduceat(majorities, subspace_offsets[:-1]) / np.diff(rows.offsets[subspace_offsets])).mean()
    )


def _compute_mean_silhouettes(
    values: Floats,
    clusters: SubspaceClusters,
    subspace_offsets: Ints,
    categorical_columns: Sequence[int],
    execution: ExecutionContext,
) -> ScoreResults:
    names = ("silhouette", "silhouette_all_rows")
    scored = np.flatnonzero(np.diff(subspace_offsets) > 1)
    if not len(scored):
        return dict.fromkeys(names, "no subspace holds two clusters" if len(clusters) else _NO_CLUSTER)
    has_no_distance = np.asarray(np.isnan(values).any(axis=0))
    has_no_distance[list(categorical_columns)] = True
    if has_no_distance.any():
        scored = scored[
            [not has_no_distance[clusters.columns[first]].any() for first in subspace_offsets[scored]]
        ]
        if not len(scored):
            return dict.fromkeys(names, "every subspace with two clusters has categories or missing values")
    sizes, offsets = clusters.rows.sizes, clusters.rows.offsets

    def score_subspace(index: int) -> tuple[float, float]:
        execution.report_progress("scoring subspaces", index, len(scored) - index)
        first, last = subspace_offsets[scored[index]], subspace_offsets[scored[index] + 1]
        members = clusters.rows.values[offsets[first] : offsets[last]]
        projection = values.take(clusters.columns[first], axis=1)
        mean = compute_silhouettes(
            distance_kernels.EUCLIDEAN, projection, members, sizes[first:last], execution
        ).mean()
        return mean, mean * _compute_coverage(members, len(values))

    return dict(zip(names, np.mean(execution.map_tasks(score_subspace, range(len(scored))), axis=0).tolist()))


def _compute_coverage(members: Ints, rows: int) -> float:
    covered = np.zeros(rows, np.bool_)
    covered[members] = True
    return int(np.count_nonzero(covered)) / rows


def score_search(
    values: Floats,
    output: SearchOutput,
    truth: Ints | None,
    silhouette: bool,
    execution: ExecutionContext,
    categorical_columns: Sequence[int] = (),
) -> tuple[dict[str, float], dict[str, str]]:
    """Return the scores, and the reasons for those that are undefined.

    Purity and silhouette are means over the subspaces, before redundancy was removed. Where a subspace's
    clusters overlap, a row counts once in each.
    """
    results: ScoreResults = {"coverage": _compute_coverage(output.clusters.rows.values, len(values))}
    subspace_offsets = _find_subspace_offsets(output.all_clusters.columns)
    if truth is not None:
        results["purity"] = _compute_purity(output.all_clusters.rows, subspace_offsets, truth, execution)
    if silhouette:
        results |= _compute_mean_silhouettes(
            values, output.all_clusters, subspace_offsets, categorical_columns, execution
        )
    return split_undefined(results)


def warm_up(execution: ExecutionContext) -> None:
    clusters = SubspaceClusters(
        RaggedArray.from_lists([np.array([0])] * 2),
        RaggedArray.from_lists([np.array([0]), np.array([1])]),
        np.ones(2),
    )
    score_search(np.eye(2), SearchOutput(clusters, clusters, 1), np.arange(2), True, execution)
    compute_e4sc(clusters, clusters, execution)
    scores.warm_up(execution)
