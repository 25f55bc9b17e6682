"""The labels of Gaussian and mixed mixtures. A component's cost is its negative weighted log-density."""

import math
from collections.abc import Iterator, Sequence

from sqlglot import exp

from covey_service.engines.base import State
from covey_service.engines.mixed_mixture.columns import create_layout
from covey_service.engines.mixed_mixture.components import MixedParameters, create_tables
from covey_service.engines.mixture.components import FULL, TIED, MixtureParameters, factorize_components
from covey_service.models.sql.centers import select_lowest
from covey_service.models.sql.expressions import (
    Sql,
    build_case,
    call_function,
    cast_to_double,
    multiply_by_constant,
    square_term,
    subtract_constant,
    sum_terms,
    to_integer,
    to_number,
)
from covey_service.models.sql.query import QueryBuilder
from covey_service.runtime.arrays import Floats
from covey_service.runtime.execution import ExecutionContext

# Smaller entries are left out: they cannot change a sum, and PostgreSQL raises an error on underflow.
_NEGLIGIBLE_RATIO = 1e-30


def _whiten_features(features: Sequence[Sql], center: Floats, whitening: Floats) -> Iterator[Sql]:
    """Yield the entries of `whitening @ (features - center)`. The matrix is lower triangular, and padded."""
    deviations = [*map(subtract_constant, features, center.tolist())]
    for index in range(len(features)):
        factors = whitening[index, : index + 1].tolist()
        min_factor = _NEGLIGIBLE_RATIO * factors[index]
        yield sum_terms(
            multiply_by_constant(deviation, factor)
            for deviation, factor in zip(deviations, factors)
            if abs(factor) > min_factor
        )


def build_gaussian_label(
    query: QueryBuilder,
    covariance: str,
    state: State,
    features: list[Sql],
    labels: Sequence[Sql],
    execution: ExecutionContext,
) -> Sql:
    mixture = MixtureParameters.from_state(state, len(labels), covariance)
    components = factorize_components(mixture, covariance, execution)
    matrices = components.whitening_matrices
    if components.covariance_code == TIED:
        features = query.add_stage("whitened", _whiten_features(features, mixture.centers[0], matrices[0]))

    def build_cost(index: int) -> Sql:
        if components.covariance_code == FULL:
            terms = _whiten_features(features, mixture.centers[index], matrices[index])
        else:
            deviations = map(subtract_constant, features, components.offsets[index].tolist())
            terms = map(multiply_by_constant, deviations, components.scales[index].tolist())
        half_distance = multiply_by_constant(sum_terms(map(square_term, terms)), 0.5)
        return subtract_constant(half_distance, components.log_coefficients[index])

    return select_lowest(query, map(build_cost, range(len(labels))), labels)


def build_mixed_label(query: QueryBuilder, state: State, features: list[Sql], labels: Sequence[Sql]) -> Sql:
    """A missing value or an unseen category adds no cost, which marginalizes it."""
    layout = create_layout(state["level_counts"], state["thresholds"])
    tables = create_tables(MixedParameters.from_state(state, len(labels), layout))

    def encode_level(column: int, threshold: float) -> Sql:
        if math.isnan(threshold):
            return features[column]
        tests = [
            operator(this=features[column], expression=to_number(threshold)) for operator in (exp.LTE, exp.GT)
        ]
        return build_case([(test, to_integer(level)) for level, test in enumerate(tests)], None)

    levels = query.add_stage("level", map(encode_level, layout.discrete_columns, layout.thresholds))

    def iter_terms(component: int) -> Iterator[Sql]:
        for index, column in enumerate(layout.gaussian_columns):
            deviation = subtract_constant(features[column], tables.means[index, component])
            squared = square_term(multiply_by_constant(deviation, tables.scales[index, component]))
            cost = subtract_constant(squared, tables.log_normalizers[index, component])
            yield call_function("COALESCE", cost, to_number(0))
        for level, start, stop in zip(levels, layout.level_offsets, layout.level_offsets[1:]):
            costs = 0.0 - tables.log_probabilities[start:stop, component]
            branches = [(to_integer(code), to_number(cost)) for code, cost in enumerate(costs)]
            yield cast_to_double(build_case(branches, to_number(0), level))

    return select_lowest(
        query,
        (
            subtract_constant(sum_terms(iter_terms(index)), tables.log_weights[index])
            for index in range(len(labels))
        ),
        labels,
    )
