"""Linkage distances computed from their definitions."""

import numpy as np


def compute_linkage_distance(linkage, values, distances, a, b):
    """Return the distance between the clusters whose rows are the lists `a` and `b`."""
    block = distances[np.ix_(a, b)]
    if linkage in ("single", "complete", "average"):
        return {"single": np.min, "complete": np.max, "average": np.mean}[linkage](block)
    if linkage == "group_average":
        return distances[np.ix_(a + b, a + b)][np.triu_indices(len(a + b), 1)].mean()
    center_distance = np.linalg.norm(values[a].mean(axis=0) - values[b].mean(axis=0))
    return (
        center_distance
        if linkage == "centroid"
        else center_distance * np.sqrt(2 * len(a) * len(b) / len(a + b))
    )


def replay_merges(linkage, values, distances, linkage_matrix):
    """Return, for each merge, its true height, the minimum height of any pair at that step, and its size.

    Replaying `linkage_matrix`, rather than building another dendrogram, accepts any tie-breaking.
    """
    clusters = {row: [row] for row in range(len(values))}
    pairs = {
        (a, b): compute_linkage_distance(linkage, values, distances, [a], [b])
        for b in clusters
        for a in range(b)
    }
    steps = []
    for node, (a, b) in enumerate(linkage_matrix[:, :2].astype(int), len(values)):
        members = clusters.pop(a) + clusters.pop(b)
        steps.append((pairs[a, b], min(pairs.values()), len(members)))
        pairs = {pair: height for pair, height in pairs.items() if a not in pair and b not in pair}
        for other, rows in clusters.items():
            pairs[other, node] = compute_linkage_distance(linkage, values, distances, rows, members)
        clusters[node] = members
    return np.array(steps).T
