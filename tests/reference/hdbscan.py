"""HDBSCAN from its definition: the connected components of the mutual reachability graph at each distance."""

from dataclasses import dataclass, field

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform


def compute_core_distances(distances, min_points, weights=None):
    order = distances.argsort(axis=1)
    totals = (np.ones(len(distances)) if weights is None else weights)[order].cumsum(axis=1)
    rows = np.arange(len(distances))
    return distances[rows, order[rows, (totals[:, :-1] < min_points).sum(axis=1)]]


def compute_reachabilities(distances, core_distances):
    return np.maximum(distances, np.maximum.outer(core_distances, core_distances))


def compute_tree_weights(reachabilities):
    return linkage(squareform(reachabilities, checks=False), "single")[:, 2]


@dataclass
class Cluster:
    rows: np.ndarray
    birth_distance: float
    children: list = field(default_factory=list)
    exit_distances: dict = field(default_factory=dict)  # of the rows that reach no child
    stability: float = 0.0
    peak_distance: float = np.inf

    def iter_subtree(self):
        yield self
        for child in self.children:
            yield from child.iter_subtree()


def _build_cluster(reachabilities, levels, rows, birth_distance, min_cluster_size):
    cluster = Cluster(rows, birth_distance, peak_distance=birth_distance)
    for level in levels[levels < birth_distance][::-1]:
        components = connected_components(reachabilities[np.ix_(rows, rows)] < level)[1]
        parts = [
            rows[components == label] for label in np.flatnonzero(np.bincount(components) >= min_cluster_size)
        ]
        leaving_rows = set(rows).difference(*parts)
        cluster.exit_distances |= dict.fromkeys(leaving_rows, level)
        if leaving_count := len(leaving_rows) if len(parts) == 1 else len(rows):
            cluster.stability += leaving_count * ((1 / level if level else np.inf) - 1 / birth_distance)
            cluster.peak_distance = level or cluster.peak_distance
        if len(parts) != 1:
            cluster.children = [
                _build_cluster(reachabilities, levels, part, level, min_cluster_size) for part in parts
            ]
            break
        rows = parts[0]
    return cluster


def _select_clusters(cluster, selection):
    selected = [node for child in cluster.children for node in _select_clusters(child, selection)]
    is_stable = selection == "eom" and cluster.stability >= sum(node.stability for node in selected)
    return [cluster] if is_stable or not selected else selected


def fit(distances, min_cluster_size, min_points, selection="eom"):
    """Return the labels, the membership strengths, the outlier scores and the root cluster."""
    reachabilities = compute_reachabilities(distances, compute_core_distances(distances, min_points))
    levels, row_count = np.unique(compute_tree_weights(reachabilities)), len(distances)
    root = _build_cluster(reachabilities, levels, np.arange(row_count), np.inf, min_cluster_size)
    labels, strengths, scores, exit_distances = np.full(row_count, -1), *np.zeros((3, row_count))
    for cluster in root.iter_subtree():
        peak_distance = min(node.peak_distance for node in cluster.iter_subtree())
        for row, distance in cluster.exit_distances.items():
            exit_distances[row] = distance
            scores[row] = 1 - peak_distance / distance if distance > peak_distance else 0
    selected = [node for child in root.children for node in _select_clusters(child, selection)]
    for label, cluster in enumerate(sorted(selected, key=lambda node: node.rows[0])):
        labels[cluster.rows] = label
        strengths[cluster.rows] = cluster.peak_distance / exit_distances[cluster.rows].clip(
            cluster.peak_distance
        )
    return labels, strengths, scores, root
