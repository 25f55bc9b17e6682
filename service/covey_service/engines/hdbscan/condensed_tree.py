"""The condensed tree: the clusters of at least `min_cluster_size` at every distance.

The spanning tree's edges are merged one at a time, in ascending order. That gives a binary tree which depends
on the order of equal edges, so a second step removes the clusters that exist at only one distance. The result
is that of merging equal edges simultaneously, which depends on the distances alone.
"""

from typing import NamedTuple

import numpy as np

from covey_service.neighbors.boruvka import EdgeList
from covey_service.neighbors.disjoint_sets import find_root
from covey_service.neighbors.reachability import ReachabilityTree
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.jit import inline_kernel, kernel

NO_PARENT = -1
# A row's link is its parent in a set too small to be a cluster, _UNATTACHED at the root of such a set,
# or `_FIRST_EXIT - exit` at the root of a set that has joined a cluster.
_UNATTACHED, _FIRST_EXIT = -1, -2
_PREFETCH_EDGES = 12


class Exits(NamedTuple):
    """Sets of rows that leave a cluster together as the distance falls, in ascending order of distance."""

    nodes: Ints
    distances: Floats
    sizes: Floats  # total weights


class CondensedTree(NamedTuple):
    """Node 0 is the root, and a parent precedes its children.

    A node is a cluster at the distances from its death distance up to, but excluding, its birth distance.
    Below the death distance it splits or vanishes. The root's birth distance is the longest edge.
    """

    parents: Ints
    birth_distances: Floats
    death_distances: Floats
    exits: Exits
    row_exits: Ints  # (row_count,): the exit that holds each row


class _BinaryTree(NamedTuple):
    """A child precedes its parent."""

    parents: Ints
    death_distances: Floats
    ancestors: Ints  # disjoint sets of nodes, whose roots are the current clusters


@inline_kernel
def _find_set(links: Ints, row: int) -> int:
    """Return the root of the row's set. Union by size keeps the path short."""
    while simd.load_scalar(links, row) >= 0:
        row = simd.load_scalar(links, row)
    return row


@inline_kernel
def _get_cluster(tree: _BinaryTree, exits: Exits, link: int) -> int:
    return find_root(tree.ancestors, simd.load_scalar(exits.nodes, _FIRST_EXIT - link))


@inline_kernel
def _create_node(tree: _BinaryTree, node: int, death_distance: float) -> None:
    tree.parents[node], tree.death_distances[node], tree.ancestors[node] = NO_PARENT, death_distance, node


@kernel
def _merge_edges(
    edges: EdgeList, min_cluster_size: float, links: Ints, sizes: Floats, tree: _BinaryTree, exits: Exits
) -> tuple[int, int]:
    """Fill `tree` and `exits`, and return their lengths. An edge from a row to itself makes it a cluster."""
    node_count = exit_count = 0
    for edge in range(len(edges.weights)):
        upcoming = 2 * min(edge + _PREFETCH_EDGES, len(edges.weights) - 1)
        for end in range(2):
            simd.prefetch_element(links, simd.load_scalar(edges.pairs, upcoming + end))
            simd.prefetch_element(sizes, simd.load_scalar(edges.pairs, upcoming + end))
        a, b = _find_set(links, edges.pairs[edge, 0]), _find_set(links, edges.pairs[edge, 1])
        if simd.load_scalar(links, a) != _UNATTACHED:
            a, b = b, a
        link_a, link_b, distance = simd.load_scalar(links, a), simd.load_scalar(links, b), edges.weights[edge]
        if link_a != _UNATTACHED:  # two clusters
            _create_node(tree, node_count, distance)
            for child in (_get_cluster(tree, exits, link_a), _get_cluster(tree, exits, link_b)):
                tree.parents[child] = tree.ancestors[child] = node_count
            node_count += 1
            continue
        if link_b != _UNATTACHED:
            node = _get_cluster(tree, exits, link_b)
        else:
            if a != b:
                a, b = (a, b) if sizes[a] >= sizes[b] else (b, a)
                sizes[a], links[b] = sizes[a] + sizes[b], a
            if sizes[a] < min_cluster_size:
                continue
            node, node_count = node_count, node_count + 1
            _create_node(tree, node, distance)
        links[a] = _FIRST_EXIT - exit_count
        exits.nodes[exit_count], exits.distances[exit_count], exits.sizes[exit_count] = (
            node,
            distance,
            sizes[a],
        )
        exit_count += 1
    return node_count, exit_count


@kernel
def _find_row_exits(links: Ints, row_exits: Ints) -> None:
    for row in range(len(links)):
        row_exits[row] = _FIRST_EXIT - simd.load_scalar(links, _find_set(links, row))


@kernel
def _remove_ties(binary: _BinaryTree, buffers: Ints, tree: CondensedTree) -> int:
    """Fill the nodes of `tree`, move its exits to them, and return their count. `buffers` holds zeros."""
    parents, deaths, root = binary.parents, binary.death_distances, len(binary.parents) - 1
    # A node that dies at its parent's distance is part of the same merge, identified by its highest node.
    merges, child_counts, new_nodes = buffers[0], buffers[1], buffers[2]
    merges[root] = root
    for node in range(root - 1, -1, -1):
        is_tied = deaths[node] == deaths[parents[node]]
        merges[node] = merges[parents[node]] if is_tied else node
        child_counts[merges[parents[node]]] += not is_tied
    tree.parents[0], tree.death_distances[0], node_count = NO_PARENT, deaths[root], 1
    for node in range(root - 1, -1, -1):
        merge = merges[parents[node]]
        new_nodes[node] = new_nodes[merge]
        if merges[node] == node:
            if child_counts[merge] > 1:  # an only child continues its parent
                tree.parents[node_count], tree.birth_distances[node_count] = new_nodes[merge], deaths[merge]
                new_nodes[node], node_count = node_count, node_count + 1
            tree.death_distances[new_nodes[node]] = deaths[node]
    exits = tree.exits
    for entry in range(len(exits.nodes)):
        node = exits.nodes[entry]
        if node != root and exits.distances[entry] == deaths[parents[node]]:
            node = parents[node]
        exits.nodes[entry] = new_nodes[node]
    return node_count


def _add_self_edges(spanning_tree: ReachabilityTree, rows: Ints) -> EdgeList:
    """Add an edge from each of `rows` to itself at its core distance, which is where its copies merge."""
    edges, core_distances = spanning_tree
    if not len(rows):
        return edges
    rows = rows[core_distances[rows].argsort(kind="stable")]
    indices = edges.weights.searchsorted(core_distances[rows])
    return EdgeList(
        np.insert(edges.pairs, indices, rows[:, None], axis=0),
        np.insert(edges.weights, indices, core_distances[rows]),
    )


def condense_tree(spanning_tree: ReachabilityTree, weights: Floats, min_cluster_size: int) -> CondensedTree:
    """Return the condensed tree of rows with these `weights`. It is only a root if no cluster splits."""
    row_count = len(weights)
    edges = _add_self_edges(spanning_tree, np.flatnonzero(weights >= min_cluster_size))
    links = np.full(row_count, _UNATTACHED, np.int32)
    binary = _BinaryTree(
        np.empty(2 * row_count, np.int64), np.empty(2 * row_count), np.empty(2 * row_count, np.int64)
    )
    exits = Exits(np.empty(row_count, np.int32), np.empty(row_count), np.empty(row_count))
    node_count, exit_count = _merge_edges(
        edges, float(min_cluster_size), links, weights.copy(), binary, exits
    )
    root_distance = edges.weights.max(initial=0.0, keepdims=True)
    if not node_count:  # the whole table is smaller than `min_cluster_size`
        exits = Exits(np.zeros(1, np.int32), root_distance, weights.sum(keepdims=True))
        return CondensedTree(
            np.full(1, NO_PARENT), root_distance, root_distance, exits, np.zeros(row_count, np.int64)
        )
    exits = Exits(exits.nodes[:exit_count], exits.distances[:exit_count], exits.sizes[:exit_count])
    row_exits = np.empty(row_count, np.int64)
    _find_row_exits(links, row_exits)
    parents, births, deaths = (
        np.empty(node_count, np.int64),
        root_distance.repeat(node_count),
        np.empty(node_count),
    )
    node_count = _remove_ties(
        binary._replace(parents=binary.parents[:node_count]),
        np.zeros((3, node_count), np.int64),
        CondensedTree(parents, births, deaths, exits, row_exits),
    )
    return CondensedTree(parents[:node_count], births[:node_count], deaths[:node_count], exits, row_exits)
