"""The figures of a subspace search. Throughout, `values` holds the sampled rows of the searched table."""

from collections import Counter

import numpy as np

from covey.report.charts import (
    NOISE_COLOR,
    Axis,
    Chart,
    ColumnHistogram,
    Heatmap,
    HeatmapCell,
    HeatmapRow,
    Section,
    format_polyline,
    get_cluster_color,
    get_point_size,
)
from covey.report.rows import TableRows
from covey.results.display import format_count, format_range
from covey.results.search import Condition, SearchResult, SubspaceCluster
from covey.sampling import sample_rows
from covey.tables.table import Table
from covey.type_aliases import NumpyArray

_MAX_HEATMAP_CLUSTERS, _MAX_HEATMAP_COLUMNS, _MAX_PLOTTED_CLUSTERS, _MAX_HISTOGRAMS = 24, 40, 12, 6
_MAX_BACKGROUND_POINTS, _MAX_MEMBER_POINTS, _BIN_COUNT = 1200, 400, 50
_MAX_SELECTIVITY_ROWS = 20_000


def create_search_figures(result: SearchResult, sample: TableRows) -> list[Section]:
    """Return a heatmap of the best clusters of `result`, and a plot of each."""
    clusters, table = result.best(_MAX_HEATMAP_CLUSTERS), sample.table
    if not clusters:
        return []
    selectivities = [_compute_selectivities(table, cluster) for cluster in clusters]
    cluster_figures = [
        _create_cluster_figure(sample, index, cluster, selectivities[index])
        for index, cluster in enumerate(clusters[:_MAX_PLOTTED_CLUSTERS])
    ]
    column_names = [column.name for column in sample.columns]
    heatmap_figure = _create_heatmap_figure(column_names, clusters, selectivities, result.cluster_count)
    return [heatmap_figure, *cluster_figures]


def _get_conditions(cluster: SubspaceCluster) -> tuple[Condition, ...]:
    """Return the conditions of `cluster`, or its full ranges if its method gives none."""
    return cluster.conditions or tuple(map(Condition, cluster.columns, cluster.names, cluster.ranges))


def _format_values(condition: Condition) -> str:
    return format_range(*condition.bounds) if condition.bounds else " or ".join(condition.categories)


def _compute_selectivities(table: Table, cluster: SubspaceCluster) -> NumpyArray:
    """Return, for each column of `cluster`, the fraction of all rows that fail its condition."""
    rows, selectivities = sample_rows(len(table.values), _MAX_SELECTIVITY_ROWS), []
    for condition in _get_conditions(cluster):
        sample = table.values[rows, condition.column]
        if condition.bounds:
            is_outside = (sample < condition.bounds[0]) | (sample > condition.bounds[1])
        else:
            codes = np.flatnonzero(np.isin(table.columns[condition.column].categories, condition.categories))
            is_outside = ~np.isin(sample, codes) & ~np.isnan(sample)
        selectivities.append(is_outside.mean())
    return np.array(selectivities)


def _create_heatmap_figure(
    column_names: list[str],
    clusters: list[SubspaceCluster],
    selectivities: list[NumpyArray],
    total_cluster_count: int,
) -> Section:
    usage_counts = Counter(column for cluster in clusters for column in cluster.columns)
    shown_columns = sorted(column for column, _ in usage_counts.most_common(_MAX_HEATMAP_COLUMNS))
    if len(column_names) <= _MAX_HEATMAP_COLUMNS:
        shown_columns = [*range(len(column_names))]
    rows: list[HeatmapRow] = []
    for index, cluster in enumerate(clusters):
        cells = {
            condition.column: HeatmapCell(
                "", get_cluster_color(index), 0.25 + 0.75 * selectivity, _format_values(condition)
            )
            for condition, selectivity in zip(_get_conditions(cluster), selectivities[index])
        }
        rows.append((index, [cells.get(column, HeatmapCell()) for column in shown_columns]))
    caption = "A cell is filled where the cluster is dense, the darker the narrower its range."
    if len(shown_columns) < len(column_names):
        caption += f" These are the {len(shown_columns)} most used of {len(column_names):,} columns."
    if total_cluster_count > _MAX_PLOTTED_CLUSTERS:
        caption += (
            f" The best {len(clusters)} clusters are mapped, and the best {_MAX_PLOTTED_CLUSTERS} plotted."
        )
    heatmap = Heatmap([column_names[column] for column in shown_columns], rows, is_compact=True)
    return Section("Clusters by columns", caption, heatmap=heatmap, is_wide=True)


def _create_cluster_figure(
    sample: TableRows, cluster_index: int, cluster: SubspaceCluster, selectivities: NumpyArray
) -> Section:
    """Return a scatter plot of the two most selective numeric columns of `cluster`, and histograms."""
    values, conditions = sample.table.values, _get_conditions(cluster)
    is_member = np.isin(sample.rows, cluster.rows)
    dimensions = np.argsort(-selectivities, kind="stable")[:_MAX_HISTOGRAMS].tolist()  # into cluster.columns
    plotted = [dimension for dimension in dimensions if conditions[dimension].bounds][:2]
    chart, caption = None, "Gray is the rest of the table."
    if len(plotted) == 2:
        member_rows, other_rows = np.flatnonzero(is_member), np.flatnonzero(~is_member)
        columns = [cluster.columns[dimension] for dimension in plotted]
        background = values[np.ix_(other_rows[sample_rows(len(other_rows), _MAX_BACKGROUND_POINTS)], columns)]
        members = values[np.ix_(member_rows[sample_rows(len(member_rows), _MAX_MEMBER_POINTS)], columns)]
        background, members = (points[~np.isnan(points).any(axis=1)] for points in (background, members))
        corners = np.transpose([cluster.ranges[dimension] for dimension in plotted])
        x_axis, y_axis = (
            Axis.from_values(cluster.names[dimension], coordinates)
            for dimension, coordinates in zip(plotted, np.concatenate([background, members, corners]).T)
        )
        chart = Chart(x_axis, y_axis, width=300, height=250)
        chart.add_points(
            background[:, 0], background[:, 1], NOISE_COLOR, 0.6 * get_point_size(len(background))
        )
        color = get_cluster_color(cluster_index)
        chart.add_points(members[:, 0], members[:, 1], color, 0.7 * get_point_size(len(values)))
        if len(background) + len(members) < sample.source_row_count:
            caption += " The dots are a seeded sample."
    if len(dimensions) < len(cluster.columns):
        caption += f" These are its {len(dimensions)} narrowest columns."
    title = f"{format_count(len(cluster.rows), 'row')} in {format_count(len(cluster.columns), 'column')}"
    if cluster.parent is not None:
        title += f", within cluster {cluster.parent}"
    histograms = tuple(_create_histogram(values, is_member, cluster, dimension) for dimension in dimensions)
    return Section(title, caption, chart, histograms=histograms, cluster=cluster_index)


def _create_histogram(
    values: NumpyArray, is_member: NumpyArray, cluster: SubspaceCluster, dimension: int
) -> ColumnHistogram:
    column_values = np.ascontiguousarray(values[:, cluster.columns[dimension]])
    # Quantiles keep a few outliers from compressing the other values into one bin.
    present = column_values[~np.isnan(column_values)]
    quantiles = np.quantile(present, [0.005, 0.995], method="nearest") if len(present) else present
    axis = Axis.from_values("", [*quantiles, *cluster.ranges[dimension]])
    overall_counts, cluster_counts = (
        np.histogram(axis.normalize_values(subset[~np.isnan(subset)]), _BIN_COUNT, (0, 1))[0]
        for subset in (column_values, column_values[is_member])
    )
    edges = np.repeat(np.linspace(0, 100, _BIN_COUNT + 1), 2)
    paths = (
        format_polyline(edges, [20, *np.repeat(20 - 20 * counts / max(overall_counts.max(), 1), 2), 20])
        for counts in (overall_counts, cluster_counts)
    )
    return ColumnHistogram(
        cluster.names[dimension], _format_values(_get_conditions(cluster)[dimension]), *paths
    )
