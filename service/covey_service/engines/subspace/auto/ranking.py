"""Reduces the accepted clusters to a short ranked list, and finds each one's parent."""

import math

import numpy as np

from covey_service.engines.subspace.auto.cluster_set import MAX_REMAINDER_FRACTION, CandidateCluster
from covey_service.runtime.arrays import Ints

MIN_STABILITY = 0.7
_MAX_RANKED_LIFT = 20.0
_DISCRETE_WEIGHT = 0.2  # many conjunctions of frequent values describe nearly the same rows
_MAX_ROW_FRACTION = 0.93
_DUPLICATE_F1 = 0.8  # of the rows
_SHORT_LIST_SIZE = 15  # past it, a cluster must consist mostly of rows that no listed cluster has
_MIN_CONTAINMENT = 0.9  # fraction of a nested cluster's rows that are in its parent


def compute_strength(cluster: CandidateCluster) -> float:
    """Return rows * log(lift), discounted for each property that makes a cluster less likely to recur."""
    reliability = (
        max(0.0, cluster.stability - MIN_STABILITY) / (1 - MIN_STABILITY)
    ) ** 4 * cluster.isolation**2
    if cluster.is_discrete:
        reliability *= _DISCRETE_WEIGHT
    return len(cluster.rows) * math.log(min(max(cluster.lift, 1), _MAX_RANKED_LIFT)) * reliability


def select_clusters(clusters: list[CandidateCluster], row_count: int) -> list[CandidateCluster]:
    """Return the stable clusters by decreasing strength, without near-duplicates."""
    selected: list[CandidateCluster] = []
    is_listed = np.zeros(row_count, np.bool_)
    for cluster in sorted(clusters, key=compute_strength, reverse=True):
        if compute_strength(cluster) <= 0 or len(cluster.rows) > _MAX_ROW_FRACTION * row_count:
            continue
        is_member = np.zeros(row_count, np.bool_)
        is_member[cluster.rows] = True
        # Most of the table, with clusters of its own, is only what remains beside a smaller cluster.
        if len(cluster.rows) > MAX_REMAINDER_FRACTION * row_count and any(
            2 * len(other.rows) < len(cluster.rows) and is_member[other.rows].all() for other in clusters
        ):
            continue
        is_duplicate = any(
            2 * is_member[other.rows].sum() >= _DUPLICATE_F1 * (len(cluster.rows) + len(other.rows))
            for other in selected
        )
        if not is_duplicate and (len(selected) < _SHORT_LIST_SIZE or is_listed[cluster.rows].mean() < 0.5):
            selected.append(cluster)
            is_listed |= is_member
    return selected


def find_parents(row_lists: list[Ints], row_count: int) -> Ints:
    """Return the index of the smallest larger cluster that contains each cluster, or -1."""
    parents = np.full(len(row_lists), -1, np.int32)
    for parent in sorted(range(len(row_lists)), key=lambda index: -len(row_lists[index])):
        is_member = np.zeros(row_count, np.bool_)
        is_member[row_lists[parent]] = True
        for child, rows in enumerate(row_lists):
            if len(rows) < len(row_lists[parent]) and is_member[rows].sum() >= _MIN_CONTAINMENT * len(rows):
                parents[child] = parent
    return parents
