"""The minimum spanning tree by mutual reachability distance (Campello, Moulavi and Sander, 2013).

A row's core distance is the least distance within which the rows, itself included, weigh `min_points`. The
mutual reachability distance of two rows is the greatest of their distance and their two core distances. One
k-nearest-neighbor search gives both the core distances and the initial lists of `boruvka`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from covey_service.neighbors import boruvka, cluster_index, cluster_tree_search, leaf_search, neighbor_lists
from covey_service.neighbors.boruvka import EdgeList
from covey_service.neighbors.cell_search import CellSearch
from covey_service.neighbors.component_cell_search import ComponentCellSearch
from covey_service.neighbors.distance_kernels import MANHATTAN, SQUARED
from covey_service.neighbors.neighbor_graph import NO_NEIGHBOR, NeighborGraph
from covey_service.neighbors.neighbor_lists import (
    END_OF_LIST,
    LIST_LENGTH,
    MAX_NEIGHBORS,
    SEARCH_STAGE,
    NeighborLists,
)
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

MAX_TREE_COLUMNS = 10
_MAX_GRAPH_ENTRIES = 1 << 16  # in one search, so that memory does not grow with `min_points`
_MIN_K = 5  # shorter lists would cost more in later searches than they save
_TASK_LISTS = 1 << 15

# Given rows, k and a width, returns from k to that many nearest rows to each. Padding has a lower bound.
_NeighborSearch = Callable[[Ints, int, int], NeighborGraph]


class ReachabilityTree(NamedTuple):
    edges: EdgeList  # row_count - 1, in ascending order of weight
    core_distances: Floats  # (row_count,)


@kernel
def _find_core_distances(
    graph: NeighborGraph, rows: Ints, weights: Floats, min_points: float, core_distances: Floats
) -> None:
    """Set the core distance of each of `rows`, or NaN if its neighbors weigh less than `min_points`.

    Empty `weights` means that every row weighs 1.
    """
    for query in range(len(rows)):
        total, core_distance = 0.0, np.nan
        for rank in range(graph.indices.shape[1]):
            if graph.indices[query, rank] == NO_NEIGHBOR:
                break
            total += simd.load_scalar(weights, graph.indices[query, rank]) if len(weights) else 1.0
            if total >= min_points:
                core_distance = graph.distances[query, rank]
                break
        core_distances[rows[query]] = core_distance


@kernel
def _copy_neighbors(graph: NeighborGraph, rows: Ints, lists: NeighborLists) -> None:
    """Store each row's nearest rows after the first, which is at distance 0, in all entries of its list."""
    for query in range(len(rows)):
        row = rows[query]
        for entry in range(LIST_LENGTH):
            neighbor = simd.load_scalar(graph.indices, query * graph.indices.shape[1] + entry + 1)
            if neighbor == row:  # another row at distance 0 came first
                neighbor = graph.indices[query, 0]
            simd.store_scalar(lists.ids, row * LIST_LENGTH + entry, neighbor)
            distance = simd.load_scalar(graph.distances, query * graph.indices.shape[1] + entry + 1)
            simd.store_scalar(lists.distances, row * LIST_LENGTH + entry, distance)


@kernel
def _sort_by_reachability(lists: NeighborLists, core_distances: Floats, start: int, stop: int) -> None:
    """Convert the lists `start:stop` from `_copy_neighbors` to mutual reachability distances."""
    for row in range(start, stop):
        core_distance = core_distances[row]
        upper_bound = max(core_distance, lists.distances[row, MAX_NEIGHBORS])
        # The bound is inclusive: many edges weigh exactly the core distance.
        partial_list = neighbor_lists.create_partial_list(lists, np.inf)
        for entry in range(row * LIST_LENGTH, (row + 1) * LIST_LENGTH):
            neighbor = simd.load_scalar(lists.ids, entry)
            distance = max(
                simd.load_scalar(lists.distances, entry),
                core_distance,
                simd.load_scalar(core_distances, max(neighbor, 0)),
            )
            distance = np.inf if neighbor == NO_NEIGHBOR else distance
            partial_list = neighbor_lists.insert_candidate(partial_list, MAX_NEIGHBORS, distance, neighbor)
        distances, ids, _ = partial_list
        ids = simd.select_lanes(distances <= upper_bound, ids, END_OF_LIST)
        neighbor_lists.store_list(lists, row, (distances, ids, upper_bound), MAX_NEIGHBORS)


def _initialize_lists(
    search: _NeighborSearch,
    ordered_rows: Ints,
    task_size: int,
    weights: Floats,
    min_points: int,
    execution: ExecutionContext,
) -> tuple[NeighborLists, Floats]:
    """Return every row's list and core distance. `search` is fastest on runs of `ordered_rows`."""
    row_count = len(ordered_rows)
    lists, core_distances = NeighborLists.create_empty(row_count), np.empty(row_count)
    mean_weight = weights.mean() if len(weights) else 1.0
    initial_k = int(min(max(min_points / mean_weight, _MIN_K), row_count))

    def search_rows(rows: Ints, k: int) -> None:
        execution.raise_if_stopped()
        graph = search(rows, k, max(k, LIST_LENGTH + 1))
        _find_core_distances(graph, rows, weights, float(min_points), core_distances)
        if k == initial_k:
            _copy_neighbors(graph, rows, lists)
        is_light = np.isnan(core_distances[rows])
        if k == row_count:  # the total weight is below `min_points` by rounding alone
            core_distances[rows[is_light]] = graph.distances[is_light, k - 1]
        elif is_light.any():
            for light_rows in np.array_split(rows[is_light], min(2, is_light.sum())):
                search_rows(light_rows, min(2 * k, row_count))

    def search_block(start: int, stop: int) -> None:
        execution.report_progress(SEARCH_STAGE, start, row_count - start)
        search_rows(ordered_rows[start:stop], initial_k)

    execution.map_blocks(search_block, row_count, max(1, min(task_size, _MAX_GRAPH_ENTRIES // initial_k)))
    execution.map_blocks(partial(_sort_by_reachability, lists, core_distances), row_count, _TASK_LISTS)
    return lists, core_distances


def _build_with_index(
    metric_code: int, values: Matrix, weights: Floats, min_points: int, execution: ExecutionContext
) -> ReachabilityTree:
    index, original_rows = cluster_index.build_row_index(values, execution)
    index = index._replace(metric_code=MANHATTAN if metric_code == MANHATTAN else SQUARED)
    lists, core_distances = _initialize_lists(
        partial(leaf_search.search_rows, index),
        np.arange(len(values)),
        2 * cluster_tree_search.compute_task_size(index),
        weights.take(original_rows) if len(weights) else weights,
        min_points,
        execution,
    )
    index = cluster_index.attach_core_distances(index, core_distances)
    edges = boruvka.run_index_rounds(index, original_rows, lists, execution)
    original_core_distances = np.empty_like(core_distances)
    original_core_distances[original_rows] = core_distances
    return ReachabilityTree(edges, original_core_distances)


def _build_with_cells(
    metric_code: int, values: Matrix, weights: Floats, min_points: int, execution: ExecutionContext
) -> ReachabilityTree:
    cells = CellSearch(metric_code, values, execution)
    search = ComponentCellSearch(cells)
    lists, core_distances = _initialize_lists(
        lambda rows, _, width: search.search_rows(rows, width),
        cells.ordered_rows,
        cells.task_size,
        weights,
        min_points,
        execution,
    )
    edges = boruvka.run_rounds(
        lists, partial(search.search_components, core_distances, lists, execution), execution
    )
    return ReachabilityTree(edges, core_distances)


def build_reachability_tree(
    metric_code: int, values: Matrix, weights: Floats | None, min_points: int, execution: ExecutionContext
) -> ReachabilityTree:
    """Return a minimum spanning tree of the rows by mutual reachability, and their core distances.

    `metric_code` is UNFUSED_SQUARED or MANHATTAN, and the results are in its units. `values` is a finite
    float64 (row_count, column_count) matrix; m copies of a row take time m², so merge them into `weights`,
    which are positive, or None for ones. If the rows weigh less than `min_points` in total, a core distance
    is the distance to the farthest row. The edge weights do not depend on the row order, and the edges do not
    depend on the thread count.
    """
    if len(values) == 1:
        return ReachabilityTree(EdgeList(np.empty((0, 2), np.int64), np.empty(0)), np.zeros(1))
    build_tree = _build_with_index if values.shape[1] <= MAX_TREE_COLUMNS else _build_with_cells
    edges, core_distances = build_tree(
        metric_code, values, np.empty(0) if weights is None else as_float64(weights), min_points, execution
    )
    return ReachabilityTree(boruvka.sort_edges(edges, execution), core_distances)
