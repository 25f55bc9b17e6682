"""Builds the SELECT that labels a table's rows as Predict does, or by the model's rules."""

from collections.abc import Sequence

from sqlglot import exp

from covey.errors import FailedPrecondition
from covey_service.engines.capabilities import HasCovariance, get_scoring_metric
from covey_service.models.fitted_model import ClusteringModel, FittedModel, SubspaceModel
from covey_service.models.rules.rule_set import Rule, RuleCondition
from covey_service.models.sql import centers, inputs, mixtures, regions
from covey_service.models.sql.expressions import (
    Sql,
    build_case,
    check_membership,
    check_null,
    combine_all,
    combine_any,
    negate_condition,
    to_integer,
    to_number,
    to_text,
)
from covey_service.models.sql.options import SqlOptions
from covey_service.models.sql.query import QueryBuilder
from covey_service.models.training_summary import list_rules
from covey_service.runtime.arrays import NOISE
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require

_EXACT_KINDS = ("kmeans", "bisecting_kmeans", "kmedoids", "gaussian_mixture", "mixed_mixture", "auto")
_MAX_TERMS = 100_000  # about 5 MB of SQL
_BYTES_PER_TERM, _TERMS_PER_COLUMN, _TERMS_PER_RULE = 8192, 4, 2
_RULES_ADVICE = "get_rules() describes its clusters, and rules=True exports those approximate rules as SQL"


def _count_terms(model: FittedModel, uses_rules: bool) -> int:
    encoding = model.encoding
    input_count = _TERMS_PER_COLUMN * encoding.width + int(encoding.categories.sum())
    if uses_rules:
        return input_count + _TERMS_PER_RULE * model.metadata.cluster_count
    parameter_count = sum(array.size for array in model.state.values())
    return input_count + parameter_count - model.state.get("covariances", model.labels[:0]).size // 2


def estimate_memory(model: FittedModel, options: SqlOptions) -> int:
    """Return the bytes that `export_sql` allocates. Raise if SQL cannot express `model`."""
    kind, term_count = model.metadata.kind, _count_terms(model, options.uses_rules)
    if not options.uses_rules and kind not in _EXACT_KINDS:
        raise FailedPrecondition(
            f"SQL cannot express a model of kind {kind}: {_RULES_ADVICE}", parameter="rules"
        )
    if term_count > _MAX_TERMS:
        message = f"the query would have about {term_count:,} terms, and the limit is {_MAX_TERMS:,}"
        if options.uses_rules:
            raise FailedPrecondition(message)
        raise FailedPrecondition(f"{message}: {_RULES_ADVICE}", parameter="rules")
    return _BYTES_PER_TERM * term_count


def export_sql(model: FittedModel, options: SqlOptions, execution: ExecutionContext) -> str:
    """Call `estimate_memory` first."""
    query = QueryBuilder(options.table_name, options.dialect, execution)
    cells, header = inputs.reference_cells(query, model.encoding, options.columns), ""
    if options.uses_rules:
        rules, row_count = list_rules(model, options.cluster)
        rules.sort(key=lambda rule: -rule.precision)
        label, header = _build_rule_label(query, model, cells, rules), _describe_accuracy(rules, row_count)
    else:
        label = _build_exact_label(query, model, cells, options.cluster, execution)
    outputs = {options.cluster_column: label}
    if model.cluster_names:
        [label] = query.add_stage("label", [label])
        names = [
            (to_integer(cluster), to_text(name)) for cluster, name in sorted(model.cluster_names.items())
        ]
        outputs = {
            options.cluster_column: label,
            f"{options.cluster_column}_name": build_case(names, None, label),
        }
    _reject_name_collisions(model, options, [*outputs])
    return header + query.render_query(outputs)


def _reject_name_collisions(model: FittedModel, options: SqlOptions, output_names: Sequence[str]) -> None:
    lowercase_names = {name.lower() for name in output_names}
    for name in options.columns or [column.name for column in model.encoding.columns]:
        require(
            name.lower() not in lowercase_names,
            f"the model reads a column named {name!r}: set cluster_column to another name for the output",
            parameter="cluster_column",
            column=name,
        )


def _build_exact_label(
    query: QueryBuilder,
    model: FittedModel,
    cells: Sequence[Sql],
    only_cluster: int | None,
    execution: ExecutionContext,
) -> Sql:
    model.run_smoke_test(execution)  # validates the state
    encoding, cluster_ids, noise = model.encoding, model.list_cluster_ids(), to_integer(NOISE)
    values = inputs.read_values(query, encoding, cells, range(encoding.width))
    features = inputs.build_features(query, encoding, values)
    if isinstance(model, ClusteringModel):
        labels = [
            to_integer(cluster) if only_cluster in (None, cluster) else noise for cluster in cluster_ids
        ]
        label = _build_partition_label(query, model, features, labels, execution)
    elif isinstance(model, SubspaceModel) and cluster_ids:
        clusters = cluster_ids if only_cluster is None else [only_cluster]
        searched = [features[column] for column in model.searched_columns]
        tests = regions.iter_membership_tests(query, model.state, searched, clusters)
        label = build_case([*zip(tests, map(to_integer, clusters))], noise)
    else:
        label = noise
    if missing_tests := inputs.list_missing_tests(encoding, values):
        return build_case([(combine_any(missing_tests), noise if encoding.missing else exp.Null())], label)
    return label


def _build_partition_label(
    query: QueryBuilder,
    model: ClusteringModel,
    features: list[Sql],
    labels: Sequence[Sql],
    execution: ExecutionContext,
) -> Sql:
    kind, engine, state = model.metadata.kind, model.engine, model.state
    if isinstance(engine, HasCovariance):
        return mixtures.build_gaussian_label(query, engine.covariance, state, features, labels, execution)
    if kind == "mixed_mixture":
        return mixtures.build_mixed_label(query, state, features, labels)
    if kind == "bisecting_kmeans":
        return centers.build_bisecting_label(query, state, features, labels)
    build_label = centers.build_kmeans_label if kind == "kmeans" else centers.build_kmedoids_label
    return build_label(query, get_scoring_metric(engine), state, features, labels)


def _build_rule_label(
    query: QueryBuilder, model: FittedModel, cells: Sequence[Sql], rules: Sequence[Rule]
) -> Sql:
    encoding = model.encoding
    indices = sorted({condition.column for rule in rules for condition in rule.conditions})
    values = dict(zip(indices, inputs.read_values(query, encoding, cells, indices)))
    codes = {
        index: {name: code for code, name in enumerate(encoding.columns[index].categories)}
        for index in indices
        if encoding.categories[index]
    }

    def check_condition(condition: RuleCondition) -> Sql:
        value = values[condition.column]
        if condition.categories:
            listed = (to_integer(codes[condition.column][name]) for name in condition.categories)
            is_listed = check_membership(value, listed)
            return negate_condition(is_listed) if condition.negated else is_listed
        bounds = ((exp.GTE, condition.low), (exp.LT, condition.high))
        tests = [
            operator(this=value, expression=to_number(bound))
            for operator, bound in bounds
            if bound is not None
        ]
        return combine_all(tests or [negate_condition(check_null(value))])

    branches = [
        (combine_all(map(check_condition, rule.conditions)), to_integer(rule.cluster)) for rule in rules
    ]
    return build_case(branches, to_integer(NOISE))


def _describe_accuracy(rules: Sequence[Rule], row_count: int) -> str:
    """Return SQL comments. They hold only numbers, since a user's text could end a comment."""
    lines = [
        "Approximate: a row gets the cluster of the first rule that it matches, or -1.",
        f"Each rule alone, on the {row_count:,} rows that it was measured on:",
        *(
            f"cluster {rule.cluster}: precision {rule.precision:.3f}, recall {rule.recall:.3f}"
            for rule in rules
        ),
    ]
    return "".join(f"-- {line}\n" for line in lines)
