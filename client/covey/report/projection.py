"""A scatter plot of a clustering, projected onto two dimensions."""

import numpy as np

from covey.algorithms import get_scoring_metric
from covey.report.charts import (
    NOISE_COLOR,
    Axis,
    Chart,
    Section,
    get_cluster_color,
    get_point_size,
)
from covey.report.cluster_tables import find_largest
from covey.report.rows import LabeledRows
from covey.results.model import Model
from covey.sampling import sample_rows
from covey.tables.table import Column
from covey.type_aliases import NumpyArray

_MAX_ROWS, _MAX_COLUMNS, _MAX_CATEGORIES_PER_COLUMN, _MAX_LABELS = 3000, 100, 10, 40
_JITTER_FRACTION = 0.015  # of the points' range


def create_projection_figure(model: Model, labeled: LabeledRows, ranked_columns: list[int]) -> Section:
    """`ranked_columns` has every column index, those that differ most between clusters first."""
    table, labels = labeled.table, labeled.labels
    rows, column_indices = sample_rows(len(labels), _MAX_ROWS), sorted(ranked_columns[:_MAX_COLUMNS])
    if model.algorithm and get_scoring_metric(model.algorithm) == "haversine":
        column_indices.reverse()  # longitude on the x axis, as on a map
    columns = [labeled.columns[index] for index in column_indices]
    values, rng = table.values[np.ix_(rows, np.array(column_indices))].astype(float), np.random.default_rng(0)
    is_categorical = [bool(column.categories) for column in columns]
    if len(columns) > 2 or any(is_categorical) or np.isnan(values).all(axis=0).any():
        is_scaled = model.scale not in (None, "none") or any(is_categorical)
        features = _encode_features(values, columns, standardize=is_scaled, reduce_skew=model.scale == "auto")
        points, variance_ratios = _compute_principal_components(features)
        caption = "The plane in which the rows vary most; clusters that overlap here may part in others."
        if all(is_categorical):
            points += rng.normal(0, _JITTER_FRACTION * np.ptp(points), points.shape)
            caption += " Equal rows are spread a little."
        titles = [
            f"principal component {number} ({ratio:.0%} of the variance)"
            for number, ratio in enumerate(variance_ratios, 1)
        ]
        x_axis, y_axis = map(Axis.from_values, titles, points.T)
    elif len(columns) == 2:
        points, caption = values, "The table's own two columns."
        x_axis, y_axis = map(Axis.from_values, [column.name for column in columns], points.T)
    else:
        points = np.column_stack([values, rng.random(len(rows))])
        caption = "The table's one column, with rows spread upwards at random."
        x_axis, y_axis = Axis.from_values(columns[0].name, values), Axis("", -0.05, 1.05)
    if len(column_indices) < len(ranked_columns):
        caption += f" It uses the {len(column_indices)} columns that differ most between clusters."
    if len(rows) < labeled.source_row_count:
        caption += f" A seeded sample of {len(rows):,} rows is drawn."
    if (labels < 0).any():
        caption += " Gray rows are in no cluster."
    chart = Chart(x_axis, y_axis, height=380)
    _draw_scatter(chart, points, labels[rows])
    return Section("The rows in two dimensions", caption, chart)


def _encode_features(
    values: NumpyArray, columns: list[Column], standardize: bool, reduce_skew: bool
) -> NumpyArray:
    """Return centered features: 0 for a missing value, and one-hot columns for the frequent categories."""
    features = []
    for column, raw_values in zip(columns, values.T):
        column_values = _compress_tails(raw_values) if reduce_skew and not column.categories else raw_values
        present = column_values[~np.isnan(column_values)]
        if column.categories:
            frequent_codes = find_largest(np.bincount(present.astype(np.int64)), _MAX_CATEGORIES_PER_COLUMN)
            one_hot = column_values[:, None] == frequent_codes
            features.append(one_hot - one_hot.mean(axis=0))
        elif len(present):
            scale = present.std() if standardize else 1
            features.append(np.nan_to_num(column_values - present.mean()) / (scale or 1))
    return np.column_stack([*features, np.zeros((len(values), 2))])  # so that there are always two components


def _compress_tails(values: NumpyArray) -> NumpyArray:
    """Return `values` on a scale that is linear around the median and logarithmic far from it."""
    if np.isnan(values).all():
        return values
    low, median, high = np.nanquantile(values, [0.25, 0.5, 0.75])
    return np.asarray(np.arcsinh((values - median) / (high - low))) if high > low else values


def _compute_principal_components(centered: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    """Return the first two principal components, (row_count, 2), and their explained variance ratios."""
    variances, axes = np.linalg.eigh(centered.T @ centered)
    return centered @ axes[:, :-3:-1], np.abs(variances[:-3:-1]) / (variances.sum() or 1)


def _draw_scatter(chart: Chart, points: NumpyArray, labels: NumpyArray) -> None:
    """Draw `points`, (row_count, 2), colored by `labels`, and label the largest clusters."""
    point_size = get_point_size(len(points))
    colors = np.array([*map(get_cluster_color, labels.tolist())])
    for color in dict.fromkeys([NOISE_COLOR, *colors.tolist()]):
        chart.add_points(points[colors == color, 0], points[colors == color, 1], color, point_size)
    is_drawn = (labels >= 0) & ~np.isnan(points).any(axis=1)
    for cluster in np.argsort(-np.bincount(labels[is_drawn]), kind="stable")[:_MAX_LABELS].tolist():
        if len(members := points[is_drawn & (labels == cluster)]):
            # The label goes on a member, since the median of a ring or a crescent lies outside it.
            positions = np.column_stack(
                [chart.x_axis.normalize_values(members[:, 0]), chart.y_axis.normalize_values(members[:, 1])]
            )
            x, y = members[np.abs(positions - np.median(positions, axis=0)).sum(axis=1).argmin()]
            chart.add_label(x, y, str(cluster), get_cluster_color(cluster))
