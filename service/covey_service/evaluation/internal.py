"""Scores of a clustering from its rows alone. Each is a value, or the reason why it is undefined."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from covey_service.evaluation import centroids, weighted
from covey_service.evaluation.external import ALL_NOISE
from covey_service.evaluation.pairwise import summarize_pairs
from covey_service.evaluation.silhouette import compute_silhouettes
from covey_service.neighbors import distance_kernels
from covey_service.neighbors.metrics import CATEGORICAL_METRICS, FittedMetric
from covey_service.runtime.arrays import Array, Features, Ints, as_float64
from covey_service.runtime.execution import ExecutionContext

PAIRWISE_SCORES = ("silhouette", "dunn")
CENTROID_SCORES = ("davies_bouldin", "calinski_harabasz", "inertia")
METRICS_WITHOUT_MEANS = (*CATEGORICAL_METRICS, "haversine")
ONE_CLUSTER = "it needs two clusters, and there is one"
_ZERO_DIAMETER = "no cluster holds two rows that lie apart"
ScoreResults = dict[str, float | str]


def describe_undefined_centroid_scores(metric: str) -> ScoreResults:
    return dict.fromkeys(CENTROID_SCORES, f"it needs means, which the {metric} metric does not have")


def split_undefined(results: ScoreResults) -> tuple[dict[str, float], dict[str, str]]:
    """Return the defined scores, and the reasons for the undefined ones."""
    return (
        {name: result for name, result in results.items() if not isinstance(result, str)},
        {name: result for name, result in results.items() if isinstance(result, str)},
    )


def _sort_members(codes: Ints, sizes: Ints) -> Ints:
    """Return the rows that are not noise, by cluster."""
    return np.argsort(codes, kind="stable")[len(codes) - sizes.sum() :]


def _compute_scatter(
    data: Features, codes: Ints, sizes: Ints, execution: ExecutionContext
) -> centroids.ClusterScatter:
    if data.weights is None:
        return centroids.ClusterScatter.from_rows(data.values, codes, sizes, execution)
    members = _sort_members(codes, sizes)
    return weighted.compute_scatter(as_float64(data.values[members]), data.weights[members], sizes)


def _compute_pairwise_scores(
    data: Features, codes: Ints, sizes: Ints, names: Collection[str], metric: str, execution: ExecutionContext
) -> tuple[ScoreResults, dict[str, Array]]:
    fitted_metric = FittedMetric.from_features(metric, data)
    values, members = fitted_metric.transform_rows(data.values), _sort_members(codes, sizes)
    weights = None if data.weights is None else data.weights[members]
    results: ScoreResults = {}
    if weights is not None:
        by_member, separation, diameter = weighted.summarize_pairs(
            fitted_metric.code, values[members], weights, sizes, execution
        )
    elif "dunn" in names:
        # Only the two extremes of Dunn's index need their roots.
        squared = metric == "euclidean" and "silhouette" not in names
        summary = summarize_pairs(
            distance_kernels.SQUARED if squared else fitted_metric.code, values, members, sizes, execution
        )
        separation, diameter = map(math.sqrt if squared else float, (summary.separation, summary.diameter))
        by_member = summary.silhouettes
    else:
        by_member = compute_silhouettes(fitted_metric.code, values, members, sizes, execution)
    if "dunn" in names:
        results["dunn"] = separation / diameter if diameter else _ZERO_DIAMETER
    if "silhouette" not in names:
        return results, {}
    if weights is not None and not weighted.has_silhouette(codes[members], weights):
        return results | {"silhouette": "no cluster has a total weight above 1"}, {}
    results["silhouette"] = float(np.average(by_member, weights=weights))
    by_row = np.full(len(codes), np.nan)
    by_row[members] = by_member
    starts = sizes.cumsum() - sizes
    totals = sizes if weights is None else np.add.reduceat(weights, starts)
    by_cluster = np.add.reduceat(by_member if weights is None else weights * by_member, starts) / totals
    return results, {"row_silhouettes": by_row, "cluster_silhouettes": by_cluster}


def compute_internal_scores(
    data: Features, codes: Ints, sizes: Ints, names: Collection[str], metric: str, execution: ExecutionContext
) -> tuple[ScoreResults, dict[str, Array]]:
    """Return at least the scores in `names`, and their details. `codes` counts from 0, with -1 for noise.

    `sizes` holds row counts, even if `data` has weights.
    """
    if not len(sizes):
        return dict.fromkeys(names, ALL_NOISE), {}
    results: ScoreResults = dict.fromkeys(names, ONE_CLUSTER)
    details: dict[str, Array] = {}
    if metric in METRICS_WITHOUT_MEANS:
        results |= describe_undefined_centroid_scores(metric)
    elif any(name in names for name in CENTROID_SCORES):
        scatter = _compute_scatter(data, codes, sizes, execution)
        results["inertia"] = float(scatter.inertias.sum())
        if len(sizes) > 1 and "calinski_harabasz" in names:
            results["calinski_harabasz"] = centroids.compute_calinski_harabasz(scatter)
        if len(sizes) > 1 and "davies_bouldin" in names:
            results["davies_bouldin"] = centroids.compute_davies_bouldin(scatter, execution)
    if len(sizes) > 1 and any(name in names for name in PAIRWISE_SCORES):
        float64_data = replace(data, values=as_float64(data.values))
        pairwise_results, details = _compute_pairwise_scores(
            float64_data, codes, sizes, names, metric, execution
        )
        results |= pairwise_results
    return results, details
