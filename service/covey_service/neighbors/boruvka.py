"""The minimum spanning tree of a matrix's rows, by Borůvka's algorithm, in linear memory.

Most rounds are decided by the rows' neighbor lists. A row searches again only when its list has no row of
another component, and its lower bound is below its component's shortest known edge.

The rounds read edge weights only from the lists. `reachability` therefore builds its tree with the same
rounds, and changes only the searches that fill the lists.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from covey_service.neighbors import cluster_index, cluster_tree_search, distance_kernels
from covey_service.neighbors.cluster_index import LEAF_SLOTS, MIXED_GROUPS, ClusterIndex
from covey_service.neighbors.cluster_tile_search import ClusterTileSearch
from covey_service.neighbors.disjoint_sets import union_sets
from covey_service.neighbors.initial_neighbors import find_initial_neighbors
from covey_service.neighbors.neighbor_lists import END_OF_LIST, LIST_LENGTH, NeighborLists
from covey_service.runtime import simd
from covey_service.runtime.arrays import Array, Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_MIN_PARALLEL_ROWS = 1 << 15
_TASK_ROWS = 1 << 16
_PROBE_STRIDE = 64

# Refills the lists of the query rows, given each row's component and each query's upper bound.
RowSearch = Callable[[Ints, Ints, Floats], None]


class EdgeList(NamedTuple):
    pairs: Ints  # (edge_count, 2): the rows that each edge joins
    weights: Floats  # (edge_count,)


@kernel
def _find_shortest_edges(
    lists: NeighborLists,
    rows: Ints,
    components: Ints,
    current_neighbors: Ints,
    lower_bounds: Floats,
    best_edges: EdgeList,
    component_start: int,
    component_stop: int,
) -> None:
    """Update `best_edges` with the shortest listed edge out of each component in the given range.

    `current_neighbors` and `lower_bounds` cache each row's current list entry, so most lists are not read
    again.
    """
    for row in rows:
        component = simd.load_scalar(components, row)
        neighbor, distance = simd.load_scalar(current_neighbors, row), simd.load_scalar(lower_bounds, row)
        # One branch, rarely taken in late rounds, instead of three unpredictable ones.
        is_in_range = (component_start <= component) & (component < component_stop)
        if not (
            is_in_range
            & (neighbor != END_OF_LIST)
            & (distance < simd.load_scalar(best_edges.weights, component))
        ):
            continue
        entry = row * LIST_LENGTH
        while neighbor != END_OF_LIST and simd.load_scalar(components, neighbor) == component:
            neighbor = simd.load_scalar(lists.ids, entry)
            distance = simd.load_scalar(lists.distances, entry)
            entry = entry + 1
        current_neighbors[row], lower_bounds[row] = neighbor, distance
        if neighbor != END_OF_LIST and distance < best_edges.weights[component]:
            best_edges.pairs[component, 0], best_edges.pairs[component, 1] = row, neighbor
            best_edges.weights[component] = distance


@kernel
def _find_candidate_rows(
    components: Ints, lower_bounds: Floats, best_weights: Floats, candidates: Ints, start: int, stop: int
) -> tuple[int, int]:
    """Store the rows of `start:stop` that may have an edge below their component's `best_weights`.

    Return the range of `candidates` that holds them, which begins at `start`.
    """
    candidate_stop = start
    for row in range(start, stop):
        simd.store_scalar(candidates, candidate_stop, row)
        best_weight = simd.load_scalar(best_weights, simd.load_scalar(components, row))
        candidate_stop += simd.load_scalar(lower_bounds, row) < best_weight
    return start, candidate_stop


@kernel
def _select_query_rows(
    components: Ints, candidates: Ints, offsets: Ints, query_rows: Ints
) -> tuple[int, int]:
    """Store `candidates` in `query_rows`, by component.

    Any one component may skip a round, so the one with the most candidates does. Return it and the number of
    rows stored. `offsets` must be zeros, one per component.
    """
    skipped_component, max_count, query_count = -1, 0, 0
    for row in candidates:
        offsets[np.uint64(simd.load_scalar(components, row))] += 1
    for component in range(len(offsets) if len(candidates) else 0):
        if offsets[component] > max_count:
            skipped_component, max_count = component, offsets[component]
    for component in range(len(offsets) if len(candidates) else 0):
        offsets[component], query_count = (
            query_count,
            query_count + offsets[component] * (component != skipped_component),
        )
    for row in candidates:
        component = simd.load_scalar(components, row)
        if component != skipped_component:
            query_rows[np.uint64(offsets[component])] = row
            offsets[component] += 1
    return skipped_component, query_count


@kernel
def _merge_components(
    best_edges: EdgeList,
    skipped_component: int,
    parents: Ints,
    components: Ints,
    tree_edges: EdgeList,
    edge_count: int,
) -> int:
    """Add `best_edges` to the tree, set `parents` to the new component numbers, and return `edge_count`.

    Only edges of equal weight can close a cycle.
    """
    for component in range(len(parents)):
        a, b = best_edges.pairs[component, 0], best_edges.pairs[component, 1]
        if component != skipped_component and edge_count < len(tree_edges.weights):
            tree_edges.pairs[edge_count, 0] = a
            tree_edges.pairs[edge_count, 1] = b
            tree_edges.weights[edge_count] = best_edges.weights[component]
            edge_count += union_sets(parents, component, simd.load_scalar(components, b))
    component_count = 0
    for component in range(len(parents)):  # a parent is lower than its child, so it is already renumbered
        parent = parents[component]
        parents[component] = component_count
        parents[component] = simd.load_scalar(parents, parent)
        component_count = component_count + (parent == component)
    return edge_count


def _take_in_parallel(
    values: Array, indices: Ints, execution: ExecutionContext, out: Array | None = None
) -> Array:
    """Return `values[indices]`, in `out` if it is given."""
    result = np.empty(indices.shape + values.shape[1:], values.dtype) if out is None else out
    execution.map_blocks(  # clipping is faster than bounds checking
        lambda start, stop: values.take(indices[start:stop], 0, result[start:stop], mode="clip"),
        len(indices),
        _TASK_ROWS,
    )
    return result


@kernel
def _group_leaves(components: Ints, index: ClusterIndex, start: int, stop: int) -> None:
    """Set the `groups` and `node_groups` of leaves `start:stop` to their rows' `components`."""
    for leaf in range(start, stop):
        group, is_mixed = components[index.ids[leaf * LEAF_SLOTS]], False
        for slot in range(leaf * LEAF_SLOTS, (leaf + 1) * LEAF_SLOTS):
            component = simd.load_scalar(components, simd.load_scalar(index.ids, slot))
            simd.store_scalar(index.groups, slot, component)
            is_mixed |= component != group
        index.node_groups[len(index.points) - 1 + leaf] = MIXED_GROUPS if is_mixed else group


@kernel
def _group_inner_nodes(node_groups: Ints) -> None:
    for node in range(len(node_groups) // 2 - 1, -1, -1):
        group = node_groups[2 * node + 1]
        node_groups[node] = group if group == node_groups[2 * node + 2] else MIXED_GROUPS


def run_rounds(lists: NeighborLists, search_rows: RowSearch, execution: ExecutionContext) -> EdgeList:
    """Return the unsorted edges of the tree, given every row's initial list."""
    row_count = len(lists.ids)
    all_rows = np.arange(row_count)
    lower_bounds = np.zeros(row_count)
    row_buffer = np.empty(row_count, np.int64)
    components, current_neighbors = all_rows.copy(), all_rows.copy()
    tree_edges, edge_count = EdgeList(np.empty((row_count - 1, 2), np.int64), np.empty(row_count - 1)), 0
    while edge_count < row_count - 1:
        execution.report_progress("merging", edge_count, row_count - 1 - edge_count)
        component_count = row_count - edge_count
        best_edges = EdgeList(np.empty((component_count, 2), np.int64), np.full(component_count, np.inf))
        # Each component belongs to one task, so the result does not depend on the partition.
        task_count = execution.thread_count if row_count > _MIN_PARALLEL_ROWS else 1
        task_size = -(-component_count // task_count)
        execution.map_blocks(
            partial(
                _find_shortest_edges, lists, all_rows, components, current_neighbors, lower_bounds, best_edges
            ),
            component_count,
            task_size,
        )
        candidate_ranges = execution.map_blocks(
            partial(_find_candidate_rows, components, lower_bounds, best_edges.weights, row_buffer),
            row_count,
            _TASK_ROWS,
        )
        candidates = np.concatenate([row_buffer[start:stop] for start, stop in candidate_ranges])
        skipped_component, query_count = _select_query_rows(
            components, candidates, np.zeros(component_count, np.int64), row_buffer
        )
        query_rows = row_buffer[:query_count]
        # With many queries, a sample goes first: its edges tighten the upper bounds of the others.
        probe_rows = (
            query_rows[::_PROBE_STRIDE].copy()
            if query_count > row_count // 8 > _PROBE_STRIDE
            else query_rows[:0]
        )
        for batch in (probe_rows, query_rows):
            if len(batch):
                search_rows(batch, components, best_edges.weights[components[batch]])
                current_neighbors[batch] = batch
                _find_shortest_edges(
                    lists, batch, components, current_neighbors, lower_bounds, best_edges, 0, row_count
                )
        parents = np.arange(component_count)
        edge_count = _merge_components(
            best_edges, skipped_component, parents, components, tree_edges, edge_count
        )
        components, row_buffer = _take_in_parallel(parents, components, execution, row_buffer), components
    return tree_edges


def _build_with_tiles(
    metric_code: int, values: Matrix, lists: NeighborLists, execution: ExecutionContext
) -> EdgeList:
    tile_search = ClusterTileSearch(metric_code, values, np.ones(len(values)))
    all_rows = np.arange(len(values))

    def search_rows(query_rows: Ints, components: Ints, _upper_bounds: Floats) -> None:
        tile_search.search_clusters(query_rows, components, lists, execution)

    tile_search.search_clusters(all_rows, all_rows, lists, execution)
    return run_rounds(lists, search_rows, execution)


def run_index_rounds(
    index: ClusterIndex, original_rows: Ints, lists: NeighborLists, execution: ExecutionContext
) -> EdgeList:
    """Like `run_rounds`, for the results of `cluster_index.build_row_index`. The edges join original rows."""
    index = index._replace(groups=np.empty_like(index.ids), node_groups=np.empty_like(index.node_groups))

    def search_rows(query_rows: Ints, components: Ints, upper_bounds: Floats) -> None:
        execution.map_blocks(
            partial(_group_leaves, components, index), len(index.points), _TASK_ROWS // LEAF_SLOTS
        )
        _group_inner_nodes(index.node_groups)
        cluster_tree_search.search_clusters(index, query_rows, upper_bounds, 2, lists, execution)

    pairs, weights = run_rounds(lists, search_rows, execution)
    return EdgeList(_take_in_parallel(original_rows, pairs, execution), weights)


def sort_edges(edges: EdgeList, execution: ExecutionContext) -> EdgeList:
    """Return `edges` in ascending order of their non-negative weights. Ties keep their order."""
    # NumPy vectorizes only its unstable sorts, so one sorts keys whose low bits are replaced by the index.
    # That leaves the stable sort a nearly sorted input, on which it takes linear time.
    index_mask = (1 << len(edges.weights).bit_length()) - 1
    order = edges.weights.view(np.int64) & ~index_mask
    order |= np.arange(len(order))
    order.sort()
    order &= index_mask
    weights = _take_in_parallel(edges.weights, order, execution)
    if (weights[1:] < weights[:-1]).any():
        correction = weights.argsort(kind="stable")
        order, weights = order.take(correction, mode="clip"), weights.take(correction, mode="clip")
    return EdgeList(_take_in_parallel(edges.pairs, order, execution), weights)


def build_spanning_tree(metric_code: int, values: Matrix, execution: ExecutionContext) -> EdgeList:
    """Return the row_count - 1 edges of a minimum spanning tree, in ascending order of weight.

    `values` is a float64 (row_count, column_count) matrix with at least two rows, and `metric_code` is one of
    those of `distance_kernels`. Only SQUARED can use a k-d tree, so prefer it to EUCLIDEAN and COSINE, which
    order the edges alike. The result does not depend on the thread count.
    """
    lists = NeighborLists.create_empty(len(values))
    if metric_code == distance_kernels.SQUARED:
        index, original_rows = cluster_index.build_row_index(values, execution)
        scanned_fraction = cluster_tree_search.estimate_scanned_fraction(index, lists, execution)
        if cluster_tree_search.is_faster_than_tiles(scanned_fraction, values.shape[1]):
            find_initial_neighbors(index, lists, execution)
            return sort_edges(run_index_rounds(index, original_rows, lists, execution), execution)
    return sort_edges(_build_with_tiles(metric_code, values, lists, execution), execution)
