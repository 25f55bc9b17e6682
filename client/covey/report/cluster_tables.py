"""The tables of a model's clusters, which the command line prints too."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import numpy as np

from covey.report.rows import LabeledRows
from covey.results.display import Summary, format_count
from covey.results.model import Model
from covey.results.profile import Profile, Trait
from covey.results.rules import Rule, Rules
from covey.tables.table import Column, ColumnKind
from covey.type_aliases import NumpyArray

MAX_TABLE_ROWS = 100  # in a report
_MAX_TYPICAL_COLUMNS, _MAX_PROFILED_COLUMNS = 6, 3


def format_majority_class(classes: NumpyArray) -> str:
    """Return the most frequent of `classes` with its frequency, as in "cat (90%)"."""
    names, counts = np.unique(classes, return_counts=True)
    return f"{names[counts.argmax()]} ({counts.max() / len(classes):.0%})" if len(classes) else ""


def find_largest(sizes: NumpyArray, max_count: int | None) -> list[int]:
    """Return the ascending indices of the `max_count` largest `sizes`, or of all if it is None."""
    return sorted(np.argsort(-sizes, kind="stable")[:max_count].tolist())


def count_cluster_rows(
    labels: NumpyArray, cluster_ids: Sequence[int], max_count: int | None
) -> dict[int, int]:
    """Return the row counts of the `max_count` largest of `cluster_ids`, by ascending id."""
    sizes = np.bincount(labels[labels >= 0], minlength=max(cluster_ids, default=0) + 1)[list(cluster_ids)]
    return {cluster_ids[index]: int(sizes[index]) for index in find_largest(sizes, max_count)}


def count_model_rows(model: Model, max_count: int | None) -> dict[int, int]:
    """Like `count_cluster_rows`, for the training rows. A model of a `Parquet` table has no labels."""
    if len(model.labels) or model.profile is None:
        return count_cluster_rows(model.labels, model.cluster_ids, max_count)
    sizes = model.profile.sizes[list(model.cluster_ids)]
    return {model.cluster_ids[index]: int(sizes[index]) for index in find_largest(sizes, max_count)}


def rank_columns(profile: Profile) -> list[int]:
    """Return the column indices by descending between-cluster variance of the standardized values."""
    variances = profile.sizes @ np.nan_to_num(profile.effects) ** 2
    return [*map(int, np.argsort(-variances, kind="stable"))]


def build_cluster_table(model: Model, max_count: int | None, truth: NumpyArray | None = None) -> Summary:
    """Return the `max_count` largest clusters. `truth` has the reference class of each training row."""
    sizes = count_model_rows(model, max_count)
    table: dict[str, Sequence[object]] = {"cluster": [*sizes], "rows": [*sizes.values()]}
    if model.cluster_stability is not None:
        table["stability"] = [round(float(model.cluster_stability[cluster]), 2) for cluster in sizes]
    if truth is not None:
        table["mostly"] = [format_majority_class(truth[model.labels == cluster]) for cluster in sizes]
    if extra := model.extra_profile:
        traits = [{trait.column: trait for trait in extra.list_traits(cluster)} for cluster in sizes]
        for name in [*dict.fromkeys(chain.from_iterable(traits))][:_MAX_PROFILED_COLUMNS]:
            table[_get_heading(name)] = [_format_trait(by_name.get(name)) for by_name in traits]
    if profile := model.profile:
        table["what sets it apart"] = [
            [*map(str, profile.traits(cluster))] or ["near the average"] for cluster in sizes
        ]
    return table


def build_typical_row_table(
    model: Model, labeled: LabeledRows, typical_rows: Mapping[int, NumpyArray], clusters: Iterable[int]
) -> Summary:
    """Return the `typical_rows` of `clusters`, which index `labeled`, in the columns that differ most."""
    pairs = [(cluster, int(row)) for cluster in clusters for row in typical_rows.get(cluster, ())]
    table: dict[str, Sequence[object]] = {
        "cluster": [cluster for cluster, _ in pairs],
        "typical row": [labeled.locate_row(int(labeled.rows[row])) for _, row in pairs],
    }
    for index in sorted(rank_columns(model.profile)[:_MAX_TYPICAL_COLUMNS]) if model.profile else ():
        column = labeled.columns[index]
        cells = [_decode_cell(float(labeled.table.values[row, index]), column) for _, row in pairs]
        table[_get_heading(column.name)] = cells
    return table


def build_rule_table(rules: Iterable[Rule]) -> Summary:
    rules = list(rules)
    return {
        "cluster": [rule.cluster for rule in rules],
        "precision": [f"{rule.precision:.0%}" for rule in rules],
        "recall": [f"{rule.recall:.0%}" for rule in rules],
        "rule": [[*map(str, rule.conditions)] or [str(rule)] for rule in rules],
    }


def format_rule_legend(rules: Rules) -> str:
    return (
        "A row matches a rule if it meets every condition. Precision is the share of the matching rows that "
        "are in the cluster, and recall the share of the cluster that matches, among "
        f"{format_count(rules.row_count, 'training row')}."
    )


def _get_heading(column_name: str) -> str:
    """Append a space, so that a user's column "cluster" or "rows" does not replace the table's own."""
    return f"{column_name} "


def _format_trait(trait: Trait | None) -> object:
    if trait is None:
        return None
    if trait.category is not None:
        return f"{trait.category} ({trait.inside:.0%})"
    return f"{trait.inside:.0%}" if trait.is_flag else trait.inside


def _decode_cell(value: float, column: Column) -> object:
    if np.isnan(value):
        return None
    if column.kind is ColumnKind.FLAG:
        return "yes" if value else "no"
    return column.categories[int(value)] if column.categories else value
