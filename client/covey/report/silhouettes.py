"""The silhouettes of a sample of a model's rows, and their figure."""

import math
from dataclasses import dataclass

import numpy as np

from covey.algorithms import get_scoring_metric
from covey.report.charts import NEUTRAL_COLOR, Axis, Chart, Section, get_cluster_color
from covey.report.cluster_tables import find_largest
from covey.report.protocols import ReportClient
from covey.report.rows import LabeledRows
from covey.results.model import Model
from covey.sampling import sample_rows
from covey.tables.table import Table
from covey.type_aliases import NumpyArray

_MAX_SCORED_ROWS, _MAX_SILHOUETTE_CLUSTERS = 10_000, 12
_MAX_OPERATIONS = 10**10  # pairs of rows, times columns


@dataclass(frozen=True)
class Silhouettes:
    mean: float
    labels: NumpyArray  # of the scored rows
    values: NumpyArray
    is_sampled: bool


def compute_silhouettes(client: ReportClient, model: Model, labeled: LabeledRows) -> Silhouettes | None:
    """Score a seeded sample of the clustered rows, in the metric and scale of `model`, if defined."""
    table, clustered_rows = labeled.table, np.flatnonzero(labeled.labels >= 0)
    max_rows = min(_MAX_SCORED_ROWS, math.isqrt(_MAX_OPERATIONS // table.values.shape[1]))
    rows = clustered_rows[sample_rows(len(clustered_rows), max_rows)]
    labels = labeled.labels[rows]
    if model.algorithm is None or not 1 < len(np.unique(labels)) < len(rows):
        return None
    evaluation = client.evaluate(
        Table(table.values[rows], table.columns),
        labels,
        metrics=["silhouette"],
        distance=get_scoring_metric(model.algorithm),
        scale=model.scale,
        missing=model.missing,
        sample_weight=None if labeled.weights is None else labeled.weights[rows],
    )
    if evaluation.row_silhouettes is None:
        return None
    is_scored = ~np.isnan(evaluation.row_silhouettes)
    is_sampled = len(rows) < len(clustered_rows) or labeled.is_sampled
    return Silhouettes(
        evaluation["silhouette"], labels[is_scored], evaluation.row_silhouettes[is_scored], is_sampled
    )


def create_silhouette_figure(scored: Silhouettes) -> Section:
    labels, silhouettes = scored.labels, scored.values
    sizes = np.bincount(labels)
    clusters = [cluster for cluster in find_largest(sizes, _MAX_SILHOUETTE_CLUSTERS) if sizes[cluster]]
    row_count = sizes[clusters].sum()
    spacing, mean = row_count / 80, float(silhouettes.mean())
    band_heights = np.maximum(sizes[clusters], row_count / 12)  # a small cluster's label must fit
    bottom = band_heights.sum() + spacing * (len(clusters) + 1)
    left = min(silhouettes.min(), 0) - 0.08
    chart = Chart(Axis.from_values("silhouette", [left, 1]), Axis("rows, by cluster", bottom, 0), height=380)
    top = spacing
    for cluster, band_height in zip(clusters, band_heights):
        fractions, color = np.linspace(0, 1, 60), get_cluster_color(cluster)
        xs = np.quantile(silhouettes[labels == cluster], 1 - fractions)
        ys = top + (band_height - sizes[cluster]) / 2 + fractions * sizes[cluster]
        chart.add_polyline("area", [0, *xs, 0], [ys[0], *ys, ys[-1]], color)
        chart.add_label(left + 0.02, top + band_height / 2, str(cluster), color)
        top += band_height + spacing
    chart.add_polyline("dashes", [mean, mean], [0, bottom], NEUTRAL_COLOR)
    caption = "Near 1 a row fits well; below 0 another cluster is nearer. Dashed: the mean."
    if len(clusters) < np.count_nonzero(sizes):
        caption += f" These are the {len(clusters)} largest clusters."
    if scored.is_sampled:
        caption += f" A seeded sample of {len(labels):,} rows is drawn."
    return Section("Silhouettes", caption, chart)
