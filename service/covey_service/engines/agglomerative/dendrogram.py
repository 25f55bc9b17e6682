"""The dendrogram as SciPy's linkage matrix, and its cuts."""

import numpy as np

from covey_service.engines.agglomerative.merge_queue import Merges
from covey_service.neighbors.disjoint_sets import find_root
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.jit import kernel


@kernel
def _fill_linkage_matrix(merges: Merges, parents: Ints, roots: Ints, linkage: Floats) -> None:
    """`roots` holds each set's node index and size side by side, so that a merge touches few cache lines."""
    row_count = len(parents)
    for row in range(row_count):
        parents[row], roots[row, 0], roots[row, 1] = row, row, 1
    for step in range(row_count - 1):
        a, b = find_root(parents, merges.pairs[step, 0]), find_root(parents, merges.pairs[step, 1])
        size = roots[a, 1] + roots[b, 1]
        linkage[step, 0], linkage[step, 1] = min(roots[a, 0], roots[b, 0]), max(roots[a, 0], roots[b, 0])
        linkage[step, 2], linkage[step, 3] = merges.heights[step], size
        parents[max(a, b)], roots[min(a, b), 0], roots[min(a, b), 1] = min(a, b), row_count + step, size


def build_linkage_matrix(merges: Merges) -> Floats:
    """Return the (row_count - 1, 4) linkage matrix of `merges`."""
    row_count = len(merges.heights) + 1
    linkage = np.empty((row_count - 1, 4))
    _fill_linkage_matrix(merges, np.empty(row_count, np.int32), np.empty((row_count, 2), np.uint32), linkage)
    return linkage


@kernel
def _assign_labels(
    linkage: Floats, merge_count: int, ancestors: Ints, node_labels: Ints, labels: Ints
) -> None:
    for step in range(merge_count - 1, -1, -1):
        ancestors[int(linkage[step, 0])] = ancestors[int(linkage[step, 1])] = ancestors[len(labels) + step]
    cluster_count = 0
    for row in range(len(labels)):
        if node_labels[ancestors[row]] < 0:
            node_labels[ancestors[row]], cluster_count = cluster_count, cluster_count + 1
        labels[row] = node_labels[ancestors[row]]


def compute_labels(linkage: Floats, merge_count: int) -> Ints:
    """Return each row's cluster after the first `merge_count` merges, numbered in order of first row."""
    row_count = len(linkage) + 1
    labels = np.empty(row_count, np.int64)
    _assign_labels(linkage, merge_count, np.arange(2 * row_count), np.full(2 * row_count, -1), labels)
    return labels
