"""The flat clustering, membership strengths and outlier scores of a condensed tree.

Density is the reciprocal of distance. Duplicate rows can leave a cluster at distance 0, which makes its
stability infinite, as in scikit-learn. Strengths and scores are instead relative to the least positive
distance, so that they stay finite and still rank the other rows.
"""

from typing import NamedTuple

import numpy as np

from covey_service.engines.hdbscan.condensed_tree import CondensedTree
from covey_service.runtime import simd
from covey_service.runtime.arrays import NOISE, Floats, Ints, as_float64
from covey_service.runtime.jit import kernel


class FlatClustering(NamedTuple):
    labels: Ints  # (row_count,): clusters are numbered in order of first row
    probabilities: Floats  # (row_count,): 0 for noise, and otherwise positive
    outlier_scores: Floats  # (row_count,)
    node_labels: Ints  # (node_count,): NOISE for a node that is not selected
    node_sizes: Floats  # (node_count,): the total weight at birth
    birth_distances: Floats  # (cluster_count,)
    peak_distances: Floats  # (cluster_count,): a row that stays down to this distance has strength 1


class _NodeStatistics(NamedTuple):
    sizes: Floats
    stabilities: Floats
    peak_distances: (
        Floats  # the least positive distance at which rows or children leave the node, or its birth
    )
    subtree_peak_distances: Floats  # the least among the node and its descendants


@kernel
def _measure_nodes(
    tree: CondensedTree, exit_sizes: Floats, statistics: _NodeStatistics, last_distances: Floats
) -> None:
    """Integrate each node's size over density, one distinct distance at a time.

    Equal distances add nothing, so with integer weights no rounding depends on the order of tied exits.
    `exit_sizes` is the total size of each node's own exits.
    """
    sizes, stabilities, peaks, subtree_peaks = statistics
    exits, parents = tree.exits, tree.parents
    for node in range(len(parents) - 1, 0, -1):  # at its death, a node holds only its children
        sizes[parents[node]] += sizes[node] + exit_sizes[node]
    for node in range(len(parents)):
        last_distances[node] = tree.death_distances[node]
        peaks[node] = tree.death_distances[node] if tree.death_distances[node] else tree.birth_distances[node]
    for entry in range(len(exits.nodes)):
        node, distance = np.uint64(exits.nodes[entry]), exits.distances[entry]  # type: ignore[assignment]
        if distance > last_distances[node]:
            stabilities[node] += sizes[node] * (1 / last_distances[node] - 1 / distance)
            last_distances[node], peaks[node] = distance, min(peaks[node], distance)
        sizes[node] += exits.sizes[entry]
    for node in range(len(parents)):
        stabilities[node] += sizes[node] * (1 / last_distances[node] - 1 / tree.birth_distances[node])
        subtree_peaks[node] = peaks[node]
    for node in range(len(parents) - 1, 0, -1):
        subtree_peaks[parents[node]] = min(subtree_peaks[parents[node]], subtree_peaks[node])


@kernel
def _select_nodes(parents: Ints, stabilities: Floats, child_totals: Floats, selected_ancestors: Ints) -> None:
    """Select the nodes of greatest total stability, never the root, and set each node's selected ancestor."""
    for node in range(len(parents) - 1, 0, -1):
        child_totals[parents[node]] += max(stabilities[node], child_totals[node])
    selected_ancestors[0] = NOISE
    for node in range(1, len(parents)):
        selected_ancestors[node] = selected_ancestors[parents[node]]
        if selected_ancestors[node] == NOISE and stabilities[node] >= child_totals[node]:
            selected_ancestors[node] = node


@kernel
def _label_rows(
    tree: CondensedTree, statistics: _NodeStatistics, selected_ancestors: Ints, clustering: FlatClustering
) -> int:
    """Fill `clustering`, whose `node_labels` must be NOISE, and return the number of clusters."""
    cluster_count = 0
    for row in range(len(tree.row_exits)):
        node = simd.load_scalar(tree.exits.nodes, tree.row_exits[row])
        distance = simd.load_scalar(tree.exits.distances, tree.row_exits[row])
        peak_distance = simd.load_scalar(statistics.subtree_peak_distances, node)
        clustering.outlier_scores[row] = 1 - peak_distance / distance if distance > peak_distance else 0.0
        cluster = simd.load_scalar(selected_ancestors, node)
        if cluster == NOISE:
            clustering.labels[row], clustering.probabilities[row] = NOISE, 0.0
            continue
        peak_distance = simd.load_scalar(statistics.peak_distances, cluster)
        if clustering.node_labels[cluster] == NOISE:
            clustering.birth_distances[cluster_count] = tree.birth_distances[cluster]
            clustering.peak_distances[cluster_count] = peak_distance
            clustering.node_labels[cluster], cluster_count = cluster_count, cluster_count + 1
        clustering.labels[row] = clustering.node_labels[cluster]
        clustering.probabilities[row] = peak_distance / max(distance, peak_distance)
    return cluster_count


def select_clusters(tree: CondensedTree, selection: str) -> FlatClustering:
    """Select clusters by excess of mass ("eom"), or select the leaves ("leaf")."""
    row_count, node_count = len(tree.row_exits), len(tree.parents)
    statistics = _NodeStatistics(*np.zeros((4, node_count)))
    exit_sizes = np.bincount(tree.exits.nodes, tree.exits.sizes, node_count)
    _measure_nodes(tree, as_float64(exit_sizes), statistics, np.empty(node_count))
    stabilities = statistics.stabilities
    if selection == "leaf":
        stabilities = np.ones(node_count)
        stabilities[tree.parents[1:]] = 0.0
    selected_ancestors = np.empty(node_count, np.int64)
    _select_nodes(tree.parents, stabilities, np.zeros(node_count), selected_ancestors)
    clustering = FlatClustering(
        np.empty(row_count, np.int64),
        np.empty(row_count),
        np.empty(row_count),
        np.full(node_count, NOISE),
        statistics.sizes,
        np.empty(node_count),
        np.empty(node_count),
    )
    cluster_count = _label_rows(tree, statistics, selected_ancestors, clustering)
    return clustering._replace(
        birth_distances=clustering.birth_distances[:cluster_count],
        peak_distances=clustering.peak_distances[:cluster_count],
    )
