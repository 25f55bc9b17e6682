"""Gives the clusters of a refit the ids and names of the clusters that they continue."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.sparse import coo_array, eye_array, hstack
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from covey.tables.table import Table
from covey.tables.typed_columns import is_binary
from covey_service.engines.base import FitDetails
from covey_service.engines.capabilities import HasCovariance
from covey_service.models.fitted_model import ClusteringModel, ModelPrediction, map_labels, scatter_clusters
from covey_service.models.provenance import ClusterChanges
from covey_service.runtime.arrays import NOISE, Bools, Floats, Ints

_MIN_OVERLAP = 0.25  # of either cluster, for one to continue the other
# A row is novel if its outlier score under the base model exceeds both of these. The second keeps a shift of
# the whole table from making every cluster new.
_MIN_NOVEL_SCORE, _MIN_NOVEL_MEDIANS = 6.0, 2.0
_MIN_SHIFTED_FRACTION = 0.8
_CLUSTER_DETAILS = ("centers", "medoids", "weights", "covariances")


@dataclass(frozen=True)
class Transitions:
    """A sparse contingency table. Each array is (entry_count,), and a pair of labels may repeat."""

    previous: Ints  # the base model's cluster id, or -1
    current: Ints  # the refit's cluster index, or -1
    row_counts: Ints
    weights: Floats
    novel_weights: Floats

    @classmethod
    def merge_parts(cls, parts: Sequence["Transitions"]) -> "Transitions":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts))))


def undo_global_shift(base: ClusteringModel, table: Table, previous: ModelPrediction) -> Table | None:
    """If nearly all of `table` is novel, as after a change of unit, give its columns the base's moments."""
    assert previous.outlier_scores is not None
    if np.mean(previous.outlier_scores > _MIN_NOVEL_SCORE) < _MIN_SHIFTED_FRACTION:
        return None
    values = np.ma.masked_invalid(table.values).astype(np.float64)
    means, deviations = base.statistics.means[-1], np.sqrt(base.statistics.variances[-1])
    aligned = ((values - values.mean(axis=0)) / values.std(axis=0) * deviations + means).filled(np.nan)
    is_quantity = (base.encoding.categories == 0) & [not is_binary(column) for column in table.values.T]
    return Table(np.where(is_quantity & ~np.isnan(aligned), aligned, table.values), table.columns)


def count_transitions(previous: ModelPrediction, labels: Ints, weights: Floats | None) -> Transitions:
    """Compare a refit's `labels` with the base model's prediction of its rows, which has outlier scores."""
    assert previous.outlier_scores is not None
    scores = np.nan_to_num(previous.outlier_scores)
    is_novel = scores > max(_MIN_NOVEL_SCORE, _MIN_NOVEL_MEDIANS * float(np.median(scores)))
    stride = int(labels.max()) + 2
    keys, entries, row_counts = np.unique(
        (previous.labels + 1) * stride + labels + 1, return_inverse=True, return_counts=True
    )
    weights = np.ones(len(labels)) if weights is None else weights
    return Transitions(
        keys // stride - 1,
        keys % stride - 1,
        row_counts,
        np.bincount(entries, weights).astype(np.float64),
        np.bincount(entries, weights * is_novel).astype(np.float64),
    )


def continue_clusters(base: ClusteringModel, model: ClusteringModel, counts: Transitions) -> ClusteringModel:
    """Return `model`, a refit of `base`, with the ids that keep the most rows in their cluster."""
    id_count, cluster_count = base.id_count, model.metadata.cluster_count

    def sum_by_label(labels: Ints, weights: Floats, count: int) -> Floats:
        return np.bincount(labels + 1, weights, count + 1)[1:].astype(np.float64)

    sizes = sum_by_label(counts.current, counts.weights, cluster_count)
    # A cluster that has all but vanished is not continued through its few remaining rows.
    expected_sizes = base.profile["sizes"] * (counts.weights.sum() / base.statistics.sizes[-1])
    base_sizes = np.maximum(sum_by_label(counts.previous, counts.weights, id_count), expected_sizes)
    # Most predictors assign even a distant row, so a shared label alone does not show a relation.
    is_novel = 2 * sum_by_label(counts.current, counts.novel_weights, cluster_count) > sizes
    is_related = (counts.previous != NOISE) & ~np.append(is_novel, True)[counts.current]
    overlaps = coo_array(
        (counts.weights[is_related], (counts.previous[is_related], counts.current[is_related])),
        (id_count, cluster_count),
    )
    overlaps.sum_duplicates()
    base_fractions, fractions = overlaps.data / base_sizes[overlaps.row], overlaps.data / sizes[overlaps.col]

    ids = _match_clusters(overlaps, np.maximum(base_fractions, fractions) >= _MIN_OVERLAP)
    is_fresh = ids == NOISE
    ids[is_fresh] = id_count + np.arange(is_fresh.sum())  # a retired id is never reused
    fresh_ids, retired_ids = set(ids[is_fresh].tolist()), set(base.list_cluster_ids()) - set(ids.tolist())
    pairs = np.stack([overlaps.row, ids[overlaps.col]], axis=1)
    splits = _group_parts(pairs[fractions > 0.5], fresh_ids)
    merges = _group_parts(pairs[base_fractions > 0.5, ::-1], retired_ids)
    changes = ClusterChanges(
        base_model_id=base.metadata.identity.id,
        new_clusters=sorted(fresh_ids.difference(*splits.values())),
        gone_clusters=sorted(retired_ids.difference(*merges.values())),
        splits=splits,
        merges=merges,
        moved_row_count=int(counts.row_counts[map_labels(counts.current, ids) != counts.previous].sum()),
    )
    names = {cluster: name for cluster, name in base.cluster_names.items() if cluster not in retired_ids}
    return replace(
        _renumber_clusters(model, ids, id_count + len(fresh_ids)), changes=changes, cluster_names=names
    )


def _match_clusters(overlaps: coo_array, is_allowed: Bools) -> Ints:
    """Return each column's row in the assignment of the largest total overlap, or -1 if it has none."""
    id_count, cluster_count = overlaps.shape
    ids = np.full(cluster_count, NOISE)
    if is_allowed.any():
        gains = 1 + overlaps.data[is_allowed] / overlaps.data.max()
        edges = coo_array((gains, (overlaps.row[is_allowed], overlaps.col[is_allowed])), overlaps.shape)
        # The solver matches every row, so each gets a column of its own that stands for no match.
        graph = hstack([edges, eye_array(id_count)], format="csr")
        rows, columns = min_weight_full_bipartite_matching(graph, maximize=True)
        ids[columns[columns < cluster_count]] = rows[columns < cluster_count]
    return ids


def _group_parts(pairs: Ints, unmatched_ids: set[int]) -> dict[int, list[int]]:
    """Group (whole, part) pairs by whole. Keep the groups of several parts, not all of which are matched."""
    groups = defaultdict(list)
    for whole, part in sorted(pairs.tolist()):
        groups[whole].append(part)
    return {whole: parts for whole, parts in groups.items() if len(parts) > 1 and unmatched_ids & set(parts)}


def _renumber_clusters(model: ClusteringModel, ids: Ints, id_count: int) -> ClusteringModel:
    details = dict(model.details)
    is_tied = isinstance(model.engine, HasCovariance) and model.engine.covariance == "tied"
    for key in _CLUSTER_DETAILS:
        values = details.get(key)
        if isinstance(values, np.ndarray) and not (key == "covariances" and is_tied and values.ndim == 2):
            fill_value = {"medoids": NOISE, "weights": 0.0}.get(key, np.nan)
            details[key] = scatter_clusters(values, ids, id_count, fill_value)
    if "tree_labels" in model.details:
        details["tree_labels"] = map_labels(model.details["tree_labels"], ids)
    profile = {
        key: scatter_clusters(values, ids, id_count, 0 if key == "sizes" else np.nan)
        for key, values in model.profile.items()
    }
    labels = map_labels(model.labels, ids).astype(np.min_scalar_type(-id_count - 1))
    return replace(model, labels=labels, details=cast(FitDetails, details), profile=profile, cluster_ids=ids)
