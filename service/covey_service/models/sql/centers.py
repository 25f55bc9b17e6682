"""The labels of k-means, k-medoids and bisecting k-means. Each function takes a validated model's state."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from sqlglot import exp

from covey_service.engines.base import State
from covey_service.models.sql.expressions import (
    Sql,
    build_case,
    build_indicator,
    call_function,
    cast_to_double,
    check_null,
    clip_term,
    divide_by_constant,
    divide_terms,
    multiply_by_constant,
    multiply_terms,
    negate_condition,
    square_term,
    subtract_constant,
    sum_terms,
    to_integer,
    to_number,
)
from covey_service.models.sql.query import QueryBuilder
from covey_service.neighbors.metrics import CATEGORICAL_METRICS, FittedMetric
from covey_service.runtime.arrays import Floats, as_float64


def select_lowest(query: QueryBuilder, costs: Iterable[Sql], labels: Sequence[Sql]) -> Sql:
    """Return the label of the lowest of `costs`, and on a tie that of the first."""
    references = query.add_stage("cost", costs)
    if len(references) == 1:
        return labels[0]
    [lowest] = query.add_stage("lowest", [call_function("LEAST", *references)])
    return build_case([*zip(references, labels)], None, lowest)


def _build_squared_distance(features: Sequence[Sql], center: Sequence[float]) -> Sql:
    return sum_terms(map(square_term, map(subtract_constant, features, center)))


def _build_distance(metric: str, features: Sequence[Sql], center: Sequence[float]) -> Sql:
    """Return an expression that orders the centers as `metric` does, on its transformed rows."""
    if metric != "manhattan" and metric not in CATEGORICAL_METRICS:
        return _build_squared_distance(features, center)
    pairs = [(feature, value) for feature, value in zip(features, center) if not math.isnan(value)]
    differences = [call_function("ABS", subtract_constant(*pair)) for pair in pairs]
    if metric == "manhattan":
        return sum_terms(differences)
    if metric == "hamming":
        terms = [
            build_indicator(exp.NEQ(this=feature, expression=to_number(value))) for feature, value in pairs
        ]
    else:
        terms = [
            call_function("COALESCE", clip_term(term, -math.inf, 1), to_number(0)) for term in differences
        ]
    # The mean over the columns that are missing in neither row, or the maximum of 1 if there is none.
    common_count = sum_terms(build_indicator(negate_condition(check_null(feature))) for feature, _ in pairs)
    mean = divide_terms(
        cast_to_double(sum_terms(terms)), call_function("NULLIF", common_count, to_integer(0))
    )
    return call_function("COALESCE", mean, to_number(1))


def _transform_features(query: QueryBuilder, metric: FittedMetric, features: list[Sql]) -> list[Sql]:
    """`FittedMetric.transform_rows` in SQL. A row of zeros has no cosine distance, so it becomes NULL."""
    if metric.name == "cosine":
        length = call_function("SQRT", sum_terms(map(square_term, features)))
        [norm] = query.add_stage("norm", [call_function("NULLIF", length, to_integer(0))])
        features = [divide_terms(feature, norm) for feature in features]
    elif metric.name == "gower":
        minima, extents = metric.ranges.tolist()
        features = [*map(divide_by_constant, map(subtract_constant, features, minima), extents)]
    elif metric.name == "haversine":
        latitude, longitude = (multiply_by_constant(degrees, math.pi / 180) for degrees in features)
        cosine = call_function("COS", latitude)
        features = [multiply_terms(cosine, call_function(name, longitude)) for name in ("COS", "SIN")]
        features.append(call_function("SIN", latitude))
    else:
        return features
    return query.add_stage("point", features)


def _select_nearest(
    query: QueryBuilder, metric: FittedMetric, centers: Floats, features: list[Sql], labels: Sequence[Sql]
) -> Sql:
    points = _transform_features(query, metric, features)
    distances = (_build_distance(metric.name, points, center) for center in centers.tolist())
    return select_lowest(query, distances, labels)


def build_kmeans_label(
    query: QueryBuilder, metric_name: str, state: State, features: list[Sql], labels: Sequence[Sql]
) -> Sql:
    metric = FittedMetric(metric_name, np.empty((0, len(features))))
    return _select_nearest(query, metric, state["centers"], features, labels)


def build_kmedoids_label(
    query: QueryBuilder, metric_name: str, state: State, features: list[Sql], labels: Sequence[Sql]
) -> Sql:
    metric = FittedMetric(metric_name, as_float64(state["ranges"]))
    return _select_nearest(
        query, metric, metric.transform_rows(as_float64(state["centers"])), features, labels
    )


def build_bisecting_label(
    query: QueryBuilder, state: State, features: list[Sql], labels: Sequence[Sql]
) -> Sql:
    """Descend to the nearer child at each node, and on a tie to the first."""
    parents, centers = state["tree_parents"].tolist(), state["tree_centers"].tolist()
    distances = query.add_stage("distance", (_build_squared_distance(features, center) for center in centers))
    first_children = {parents[child]: child for child in range(1, len(parents), 2)}
    leaf_labels = dict(zip((node for node in range(len(parents)) if node not in first_children), labels))
    node_counts = [1] * len(parents)
    for node in range(len(parents) - 1, 0, -1):
        node_counts[parents[node]] += node_counts[node]

    def build_subtree(node: int) -> Sql:
        """Only the smaller child is nested, so the depth is logarithmic in k."""
        branches = []
        while first := first_children.get(node):
            is_first_smaller = node_counts[first] <= node_counts[first + 1]
            smaller, node = (first, first + 1) if is_first_smaller else (first + 1, first)
            operator = exp.LTE if is_first_smaller else exp.LT
            branches.append(
                (operator(this=distances[smaller], expression=distances[node]), build_subtree(smaller))
            )
        return build_case(branches, leaf_labels[node])

    return build_subtree(0)
