"""Lumbermark's cuts, with the clusters recomputed for every candidate edge."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components


def cut_tree(pairs, weights, k, min_size):
    """Return each row's cluster, or None if there are fewer than k. `pairs` ascends in length."""
    is_kept, labels = np.ones(len(pairs), bool), np.zeros(len(weights), int)
    for edge in reversed(range(len(pairs))):
        if labels.max() + 1 == k:
            break
        is_kept[edge] = False
        adjacency = csr_array((np.ones(is_kept.sum()), pairs[is_kept].T), shape=(len(weights),) * 2)
        candidate_labels = connected_components(adjacency, directed=False)[1]
        if np.bincount(candidate_labels, weights).min() >= min_size:
            labels = candidate_labels
        else:
            is_kept[edge] = True
    return labels if labels.max() + 1 == k else None
