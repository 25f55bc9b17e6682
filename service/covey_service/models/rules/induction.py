"""Builds the rules of a partition or of a subspace clustering."""

import numpy as np

from covey_service.engines.subspace.clusters import RaggedArray
from covey_service.models.rules.boxes import compute_box_conditions
from covey_service.models.rules.counting import count_matches, count_member_matches
from covey_service.models.rules.rule_set import MAX_CONDITIONS, UNUSED, RuleSet, get_field_count
from covey_service.models.rules.sample import draw_stratified_rows, get_max_sample_size, rank_sample
from covey_service.models.rules.search import search_rules
from covey_service.preprocessing.column_statistics import ColumnStatistics
from covey_service.runtime.arrays import NOISE, Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext

_MAX_CANDIDATES = 12  # the columns that one cluster's search considers
_BYTES_PER_SAMPLE_CELL, _BYTES_PER_ROW, _BYTES_PER_FIELD = 56, 24, 32
_MAX_SEARCHED_CLUSTERS = 256  # in a table with so few columns that a bounding box is a rule
_MIN_VARIANCE_RATIO = 0.01


def _uses_boxes(categories: Ints, cluster_count: int) -> bool:
    is_narrow = len(categories) <= MAX_CONDITIONS
    return cluster_count > _MAX_SEARCHED_CLUSTERS and is_narrow and not categories.any()


def estimate_rule_bytes(row_count: int, categories: Ints, cluster_count: int) -> int:
    column_count = min(len(categories), _MAX_CANDIDATES * cluster_count)
    sample_size = (
        0 if _uses_boxes(categories, cluster_count) else get_max_sample_size(row_count, cluster_count)
    )
    rule_bytes = _BYTES_PER_FIELD * MAX_CONDITIONS * get_field_count(bool(categories.any())) * cluster_count
    return _BYTES_PER_SAMPLE_CELL * sample_size * column_count + _BYTES_PER_ROW * row_count + rule_bytes


def select_candidates(statistics: ColumnStatistics, effects: Floats, categories: Ints) -> Ints | None:
    """Return (cluster_count, _MAX_CANDIDATES): the columns in which each cluster differs most from the table.

    `effects` are those of its profile. None means that the table is narrow enough to search every column.
    """
    if len(categories) <= _MAX_CANDIDATES:
        return None
    variances = statistics.variances
    is_numeric = (categories == 0) & (variances[-1] > 0)
    ratios = np.where(is_numeric, variances[:-1] / np.where(is_numeric, variances[-1], 1), 1)
    # A narrow cluster is distinct even at the table's mean. A wide one, which no interval isolates, is not.
    divergences = np.nan_to_num(effects**2 - np.log(ratios.clip(_MIN_VARIANCE_RATIO, 1)) / 2)
    candidates = np.argpartition(-divergences, _MAX_CANDIDATES, axis=1)[:, :_MAX_CANDIDATES]
    return np.sort(candidates)


def _search_sample(
    values: Matrix,
    categories: Ints,
    rows: Ints,
    weights: Floats,
    members: tuple[Ints, Ints],
    candidates: Ints | None,
    execution: ExecutionContext,
) -> Floats:
    """`members` are offsets and indices into `rows`, and `candidates` are columns of the table."""
    if candidates is None:
        columns, sampled = np.arange(len(categories)), values.take(rows, axis=0)
        candidates = columns[None].repeat(len(members[0]) - 1, axis=0)
    else:
        columns = np.unique(candidates[candidates != UNUSED])
        sampled = values[rows[:, None], columns]
        candidates = np.where(candidates == UNUSED, UNUSED, columns.searchsorted(candidates))
    sample = rank_sample(sampled, categories[columns] > 0, weights)
    field_count = get_field_count(bool(categories.any()))
    return search_rules(sample, *members, candidates, columns, field_count, execution)


def choose_conditions(
    values: Matrix,
    categories: Ints,
    labels: Ints,
    sizes: Floats,
    weights: Floats | None,
    candidates: Ints | None,
    execution: ExecutionContext,
) -> Floats:
    """Return `RuleSet.conditions` for the int64 `labels`. `sizes` are the clusters' total weights."""
    if _uses_boxes(categories, len(sizes)):
        weighted_labels = labels if weights is None else np.where(weights > 0, labels, NOISE)
        return compute_box_conditions(values, weighted_labels, len(sizes))
    rows, sample_weights = draw_stratified_rows(labels, sizes, weights)
    sample_labels = labels[rows]
    offsets = np.bincount(sample_labels + 1, minlength=len(sizes) + 1).cumsum()
    members = offsets, sample_labels.argsort(kind="stable")
    return _search_sample(values, categories, rows, sample_weights, members, candidates, execution)


def build_subspace_rules(
    values: Matrix,
    categories: Ints,
    cluster_rows: RaggedArray,
    cluster_columns: RaggedArray,
    execution: ExecutionContext,
) -> RuleSet:
    """Return rules on each cluster's own columns. The indices are those of `values`; clusters may overlap."""
    sizes, cluster_count = cluster_rows.sizes.astype(np.float64), len(cluster_rows)
    strata = np.full(len(values), NOISE)
    for cluster in np.argsort(-sizes, kind="stable").tolist():  # a row's smallest cluster sets its rate
        strata[cluster_rows[cluster]] = cluster
    rows, sample_weights = draw_stratified_rows(strata, sizes, None)
    sample_indices = np.full(len(values), UNUSED, np.int32)
    sample_indices[rows] = np.arange(len(rows))
    member_indices = sample_indices[cluster_rows.values]
    entries = np.flatnonzero(member_indices != UNUSED)
    members = entries.searchsorted(cluster_rows.offsets), member_indices[entries].astype(np.int64)
    candidates = np.full((cluster_count, cluster_columns.sizes.max(initial=0)), UNUSED)
    candidates[np.arange(candidates.shape[1]) < cluster_columns.sizes[:, None]] = cluster_columns.values
    conditions = _search_sample(values, categories, rows, sample_weights, members, candidates, execution)
    matches = count_matches(conditions, values, strata, None, execution)[0]
    hits = count_member_matches(conditions, values, cluster_rows, execution)
    return RuleSet(conditions, np.stack([sizes, matches, hits]), len(values))
