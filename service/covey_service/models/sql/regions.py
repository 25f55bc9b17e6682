"""Membership in the clusters of a search by `Auto`: boxes, shapes and intersections of half-spaces."""

import math
from collections.abc import Iterator, Sequence

from sqlglot import exp

from covey_service.engines.base import State
from covey_service.engines.subspace.auto.binning import POSITION_STEPS
from covey_service.engines.subspace.auto.boxes import COLUMNS_PER_MISSING_VALUE
from covey_service.engines.subspace.auto.hyperplanes import MIN_OBSERVED_LOADING, HalfSpace
from covey_service.engines.subspace.auto.regions import Region, RegionModel
from covey_service.models.sql.expressions import (
    Sql,
    build_case,
    build_indicator,
    call_function,
    cast_to_double,
    check_null,
    clip_term,
    combine_all,
    combine_any,
    divide_by_constant,
    divide_terms,
    multiply_by_constant,
    square_term,
    subtract_constant,
    sum_terms,
    to_integer,
    to_number,
)
from covey_service.models.sql.query import QueryBuilder


def _scale_value(value: Sql, origin: float, span: float) -> Sql:
    """`binning.scale_value` in SQL, without its clipping of values that lie outside every region anyway."""
    steps = multiply_by_constant(divide_by_constant(subtract_constant(value, origin), span), POSITION_STEPS)
    return divide_by_constant(call_function("ROUND", steps), POSITION_STEPS)


def _replace_null(term: Sql) -> Sql:
    return call_function("COALESCE", term, to_number(0))


def _check_region(region: Region, positions: Sequence[Sql]) -> Sql:
    points = [positions[column] for column in region.columns]
    missing_count = sum_terms(build_indicator(check_null(point)) for point in points)
    tests: list[Sql] = [
        exp.LTE(this=missing_count, expression=to_integer(len(points) // COLUMNS_PER_MISSING_VALUE))
    ]
    for point, low, high in zip(points, region.lows, region.highs):
        bounds = [
            operator(this=point, expression=to_number(bound))
            for operator, bound in ((exp.GTE, low), (exp.LTE, high))
            if math.isfinite(bound)
        ]
        tests.append(call_function("COALESCE", combine_all(bounds), exp.true()))

    def check_ellipsoid(anchor: Sequence[float]) -> Sql:
        terms = (
            _replace_null(square_term(divide_by_constant(subtract_constant(point, center), radius)))
            for point, center, radius in zip(points, anchor, region.radii)
            if radius != math.inf
        )
        return exp.LTE(this=sum_terms(terms), expression=to_integer(1))

    return combine_all([*tests, combine_any(map(check_ellipsoid, region.anchors.tolist()))])


def _map_feature(position: Sql, low: float, high: float, warp: float, scale: float) -> Sql:
    """One feature of `FeatureMap.transform`."""
    if math.isnan(warp):
        bounds = ((exp.GTE, low), (exp.LT, high))
        is_inside = combine_all(
            operator(this=position, expression=to_number(bound))
            for operator, bound in bounds
            if math.isfinite(bound)
        )
        return cast_to_double(
            build_case([(check_null(position), exp.Null()), (is_inside, to_number(scale))], to_number(0))
        )
    fraction = divide_by_constant(subtract_constant(clip_term(position, low, high), low), high - low)
    if warp:
        argument = subtract_constant(
            multiply_by_constant(subtract_constant(fraction, int(warp < 0)), warp), -1
        )
        fraction = multiply_by_constant(call_function("LN", argument), math.copysign(1, warp))
    return multiply_by_constant(fraction, scale)


def _check_half_space(half_space: HalfSpace, features: Sequence[Sql]) -> Sql:
    """`HalfSpace.compute_projections` in SQL, compared with the threshold."""
    projection = sum_terms(
        _replace_null(multiply_by_constant(subtract_constant(feature, mean), weight))
        for feature, mean, weight in zip(features, half_space.means, half_space.weights)
        if weight
    )
    missing_terms = (
        cast_to_double(build_case([(check_null(feature), to_number(-loading))], to_number(0)))
        for feature, loading in zip(features, half_space.loadings)
        if loading
    )
    observed_loading = sum_terms([to_number(1), *missing_terms])
    is_observed = exp.GTE(this=observed_loading, expression=to_number(MIN_OBSERVED_LOADING))
    rescaled = build_case([(is_observed, divide_terms(projection, observed_loading))], None)
    return exp.GT(this=rescaled, expression=to_number(half_space.threshold))


def iter_membership_tests(
    query: QueryBuilder, state: State, features: Sequence[Sql], clusters: Sequence[int]
) -> Iterator[Sql]:
    """Yield the test for each of `clusters`. `features` are the searched columns."""
    model = RegionModel.from_state(state)
    positions = query.add_stage("position", map(_scale_value, features, *model.scale))
    columns, *parameters = model.feature_map
    mapped = query.add_stage(
        "mapped", map(_map_feature, [positions[column] for column in columns], *parameters)
    )
    for cluster in clusters:
        if isinstance(region := model.regions[cluster], Region):
            yield _check_region(region, positions)
        else:
            yield combine_all(_check_half_space(half_space, mapped) for half_space in region)
