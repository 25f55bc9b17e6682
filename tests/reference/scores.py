"""The scores, straight from their definitions."""

from collections import Counter, defaultdict

import numpy as np


def compute_silhouettes(distances, labels):
    found = np.full(len(labels), np.nan)
    masks = {cluster: labels == cluster for cluster in set(labels) - {-1}}
    for row in np.flatnonzero(labels >= 0):
        same_cluster = masks[labels[row]] & (np.arange(len(labels)) != row)
        if not same_cluster.any():
            found[row] = 0
            continue
        within = distances[row, same_cluster].mean()
        between = min(distances[row, mask].mean() for other, mask in masks.items() if other != labels[row])
        found[row] = (between - within) / (max(within, between) or 1)
    return found


def compute_dunn(distances, labels):
    pairs = np.triu(np.outer(labels >= 0, labels >= 0), 1)
    is_same_cluster = labels[:, None] == labels
    return distances[pairs & ~is_same_cluster].min() / distances[pairs & is_same_cluster].max()


def compute_purity(clusters, truth):
    """`clusters` are lists of rows."""
    return sum(max(Counter(truth[rows]).values()) for rows in clusters) / sum(map(len, clusters))


def compute_pair_f1(labels, truth):
    found, true = (np.triu(partition[:, None] == partition, 1) for partition in (labels, truth))
    return 2 * (found & true).sum() / (found.sum() + true.sum())


def compute_subspace_scores(values, clusters, truth):
    """`clusters` are pairs of columns and rows."""
    subspaces = defaultdict(list)
    for columns, rows in clusters:
        subspaces[tuple(columns)].append(rows)
    means, coverages = [], []
    for columns, lists in subspaces.items():
        if len(lists) > 1:
            members = np.concatenate(lists)
            points = values[members][:, columns]
            labels = np.repeat(np.arange(len(lists)), [len(rows) for rows in lists])
            means.append(compute_silhouettes(np.linalg.norm(points[:, None] - points, axis=2), labels).mean())
            coverages.append(len(set(members)) / len(values))
    return {
        "purity": np.mean([compute_purity(lists, truth) for lists in subspaces.values()]),
        "silhouette": np.mean(means),
        "silhouette_all_rows": np.mean(np.multiply(means, coverages)),
    }


def compute_e4sc(found, truth):
    found, truth = (
        [{(row, column) for row in rows for column in columns} for columns, rows in clusters]
        for clusters in (found, truth)
    )
    f1 = np.array([[2 * len(a & b) / (len(a) + len(b)) for b in truth] for a in found])
    precision, recall = f1.max(1).mean(), f1.max(0).mean()
    return 2 * precision * recall / (precision + recall or 1)
