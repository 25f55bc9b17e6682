"""Cuts of the longest edges of a spanning tree that leave every cluster a minimum size."""

from typing import NamedTuple

import numpy as np

from covey_service.neighbors.boruvka import EdgeList
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_CUTS_BETWEEN_CHECKS = 32


class RootedTree(NamedTuple):
    """A tree with its rows in preorder, so that a subtree is a range of positions. Position 0 is the root."""

    positions: Ints  # by row
    parents: Ints  # by position: the parent's position
    row_counts: Ints  # by position: the rows of the subtree


@kernel
def _fill_rooted_tree(pairs: Ints, buffers: Ints, tree: RootedTree) -> None:
    """Remove leaves one at a time: the XOR of a leaf's neighbors is its parent. `buffers` holds zeros."""
    row_count = len(tree.positions)
    degree, parent_row, descendant_count = 0, 1, 2
    order = tree.parents  # reused: it is read before it is filled
    for edge in range(len(pairs)):
        for end in range(2):
            buffers[pairs[edge, end], degree] += 1
            buffers[pairs[edge, end], parent_row] ^= pairs[edge, 1 - end]
    removed_count = 0
    for start in range(1, row_count):
        row = start
        while row and buffers[row, degree] == 1:
            parent = buffers[row, parent_row]
            buffers[row, degree] = 0
            buffers[parent, degree] -= 1
            buffers[parent, parent_row] ^= row
            tree.positions[row] = buffers[parent, descendant_count] + 1  # relative to the parent's
            buffers[parent, descendant_count] += buffers[row, descendant_count] + 1
            order[removed_count], removed_count, row = row, removed_count + 1, parent
    tree.positions[0] = 0
    for step in range(removed_count - 1, -1, -1):
        tree.positions[order[step]] += tree.positions[buffers[order[step], parent_row]]
    for row in range(row_count):
        tree.parents[tree.positions[row]] = tree.positions[buffers[row, parent_row]]
        tree.row_counts[tree.positions[row]] = buffers[row, descendant_count] + 1


def root_tree(pairs: Ints) -> RootedTree:
    """Root at row 0 the spanning tree whose edges are `pairs`, (row_count - 1, 2)."""
    tree = RootedTree(*np.empty((3, len(pairs) + 1), np.int32))
    _fill_rooted_tree(pairs, np.zeros((len(pairs) + 1, 4), np.int32), tree)
    return tree


@kernel
def _cut_edges(
    pairs: Ints, tree: RootedTree, sizes: Floats, roots: Ints, min_size: float, stop: int, max_cut_count: int
) -> tuple[int, int]:
    """Cut edges of `pairs[:stop]` from the last. Return the number not examined, and the number cut.

    By position, `sizes` is the size of the subtree within its cluster, and `roots` is the cluster's root.
    """
    cut_count = 0
    while stop and cut_count < max_cut_count:
        stop -= 1
        child = max(tree.positions[pairs[stop, 0]], tree.positions[pairs[stop, 1]])
        root, size = roots[child], sizes[child]
        if root == child or size < min_size or sizes[root] - size < min_size:
            continue
        ancestor = child
        while ancestor != root:
            ancestor = tree.parents[ancestor]
            sizes[ancestor] -= size
        for position in range(child, child + tree.row_counts[child]):
            former_root = simd.load_scalar(roots, position)
            simd.store_scalar(roots, position, child if former_root == root else former_root)
        cut_count += 1
    return stop, cut_count


def cut_tree(
    edges: EdgeList, tree: RootedTree, weights: Floats, k: int, min_size: float, execution: ExecutionContext
) -> Ints | None:
    """Return an id of each row's cluster, or None if `k` clusters of at least `min_size` are not reached.

    `edges` is in ascending order of weight, and a cluster's size is the total of its rows' `weights`.
    """
    totals = np.zeros(len(weights) + 1)
    totals[tree.positions + 1] = weights
    totals = totals.cumsum()
    sizes = totals[np.arange(len(weights)) + tree.row_counts] - totals[:-1]
    roots, stop, cluster_count = np.zeros(len(weights), np.int32), len(edges.pairs), 1
    while cluster_count < k and stop:
        execution.report_progress("cutting", cluster_count, k - cluster_count)
        max_cut_count = min(k - cluster_count, _CUTS_BETWEEN_CHECKS)
        stop, cut_count = _cut_edges(edges.pairs, tree, sizes, roots, min_size, stop, max_cut_count)
        cluster_count += cut_count
    return roots.take(tree.positions) if cluster_count == k else None
