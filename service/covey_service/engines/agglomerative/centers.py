"""Centroid and Ward linkage in linear memory: a cluster is represented by its center and its size.

Ward, "Hierarchical grouping to optimize an objective function" (1963). As in SciPy, its height is sqrt(2ab /
(a + b)) times the distance between the centers of clusters of a and b rows.
"""

import numpy as np

from covey_service.engines.agglomerative import merge_queue
from covey_service.engines.agglomerative.linkages import WARD
from covey_service.engines.agglomerative.merge_queue import ABSORBED, MergeQueue, Merges
from covey_service.neighbors import cluster_index, cluster_tree_search, distance_kernels
from covey_service.neighbors.cluster_index import LEAF_SLOTS, ClusterIndex
from covey_service.neighbors.cluster_tile_search import UNWEIGHTED, WARD_WEIGHTING, ClusterTileSearch
from covey_service.neighbors.cluster_tree_search import TraversalStack
from covey_service.neighbors.neighbor_lists import END_OF_LIST, MAX_NEIGHBORS, NeighborLists
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel

_NEIGHBOR_COUNT = 4
_MIN_REBUILD_CLUSTERS = 256


@inline_kernel
def merge_centers(
    index: ClusterIndex, sizes: Floats, surviving_id: int, absorbed_id: int, linkage: int
) -> float:
    """Store the union in the larger cluster's slot, where it enlarges the boxes least.

    Return the squared distance between the two centers.
    """
    slot, freed_slot = index.slots[surviving_id], index.slots[absorbed_id]
    size_fraction = min(sizes[surviving_id], sizes[absorbed_id]) / (sizes[surviving_id] + sizes[absorbed_id])
    if sizes[absorbed_id] > sizes[surviving_id]:
        slot, freed_slot = freed_slot, slot
    sizes[surviving_id] += sizes[absorbed_id]
    index.slots[surviving_id], index.ids[slot] = slot, surviving_id
    if linkage == WARD:
        index.inverse_weights[slot] = 0.5 / sizes[surviving_id]
    squared_distance = 0.0
    for column in range(index.points.shape[1]):
        value = index.points[slot // LEAF_SLOTS, column, slot % LEAF_SLOTS]
        difference = index.points[freed_slot // LEAF_SLOTS, column, freed_slot % LEAF_SLOTS] - value
        squared_distance += difference * difference
        value += size_fraction * difference
        index.points[slot // LEAF_SLOTS, column, slot % LEAF_SLOTS] = value
        node = len(index.points) - 1 + slot // LEAF_SLOTS
        while node >= 0 and (value < index.lows[column, node] or value > index.highs[column, node]):
            index.lows[column, node] = min(index.lows[column, node], value)
            index.highs[column, node] = max(index.highs[column, node], value)
            node = (node - 1) // 2
    index.points[freed_slot // LEAF_SLOTS, 0, freed_slot % LEAF_SLOTS] = np.inf
    return squared_distance


@kernel
def _run_merges(
    linkage: int,
    queue: MergeQueue,
    index: ClusterIndex,
    sizes: Floats,
    merge_count: int,
    search_budget: int,
    neighbor_count: int,
    stack: TraversalStack,
) -> int:
    """Merge until `search_budget` searches are done or one cluster is left. Return the new `merge_count`."""
    while search_budget and merge_count < len(queue.merges.heights):
        cluster_id, other_id, height = merge_queue.find_closest_pair(queue)
        if other_id != END_OF_LIST:
            merge_queue.record_merge(queue, merge_count, cluster_id, other_id, height)
            merge_centers(index, sizes, cluster_id, other_id, linkage)
            merge_count += 1
        cluster_tree_search.search_cluster(index, cluster_id, np.inf, neighbor_count, queue.lists, stack)
        queue.search_steps[cluster_id] = merge_count
        search_budget -= 1
    return merge_count


def _translate_to_origin(values: Matrix) -> Matrix:
    """Translate the columns for which that is exact, so that centers keep the digits in which rows differ."""
    columns = np.ascontiguousarray(values.T)
    is_exact = (np.abs(columns - columns[:, :1]) <= np.abs(columns[:, :1]) / 2).all(axis=1)
    return values - np.where(is_exact, values[0], 0.0) if is_exact.any() else values


class CenterSearch:
    """The index of the clusters' centers, and each row's first neighbor list, with squared distances."""

    def __init__(self, linkage: int, values: Matrix, sizes: Floats, execution: ExecutionContext) -> None:
        row_count, values = len(values), _translate_to_origin(values)
        self._linkage, self._execution, self.sizes = linkage, execution, sizes.copy()
        self._build_index(values, np.arange(row_count), use_boxes=True)
        self.lists = lists = NeighborLists.create_empty(row_count)
        scanned_fraction = cluster_tree_search.estimate_scanned_fraction(self.index, lists, execution)
        self._use_boxes = scanned_fraction < 0.8
        if not self._use_boxes:
            self._rebuild_threshold = row_count
        # The only cost of a longer list is weaker pruning.
        self.neighbor_count = _NEIGHBOR_COUNT if self._use_boxes else MAX_NEIGHBORS
        if cluster_tree_search.is_faster_than_tiles(scanned_fraction, values.shape[1]):
            query_ids, upper_bounds = self.index.slots.argsort(), np.full(row_count, np.inf)
            cluster_tree_search.search_clusters(
                self.index, query_ids, upper_bounds, self.neighbor_count, lists, execution
            )
        else:
            weighting = WARD_WEIGHTING if linkage == WARD else UNWEIGHTED
            ClusterTileSearch(distance_kernels.SQUARED, values, sizes, weighting).initialize_lists(
                lists, execution
            )

    def _build_index(self, centers: Matrix, ids: Ints, use_boxes: bool) -> None:
        inverse_weights = 0.5 / self.sizes if self._linkage == WARD else np.full(len(self.sizes), 0.5)
        self.index = cluster_index.build_index(centers, ids, inverse_weights, self._execution, use_boxes)
        # With boxes, the index is rebuilt once the clusters fit in half as many leaves.
        self._rebuild_threshold = len(self.index.ids) // 2 if use_boxes else len(ids) * 7 // 8

    def prepare_batch(self, queue: MergeQueue, merge_count: int) -> int:
        """Report progress, rebuild a sparse index, and return the number of searches to run next."""
        cluster_count = len(self.sizes) - merge_count
        self._execution.report_progress("merging", merge_count, cluster_count - 1)
        if _MIN_REBUILD_CLUSTERS < cluster_count <= self._rebuild_threshold:
            ids = np.flatnonzero(queue.modified_steps != ABSORBED)
            slots = self.index.slots[ids]
            centers = self.index.points[slots // LEAF_SLOTS, :, slots % LEAF_SLOTS]
            self._build_index(centers, ids, self._use_boxes)
        return min(cluster_tree_search.compute_task_size(self.index), max(256, cluster_count // 16))


def compute_merges(linkage: int, values: Matrix, sizes: Floats, execution: ExecutionContext) -> Merges:
    """Return the merges, with squared heights, of the rows of `values`; row i has `sizes[i]` duplicates."""
    search = CenterSearch(linkage, values, sizes, execution)
    queue, stack, merge_count = merge_queue.create_queue(search.lists), TraversalStack.create_empty(), 0
    while merge_count < len(values) - 1:
        search_budget = search.prepare_batch(queue, merge_count)
        merge_count = _run_merges(
            linkage,
            queue,
            search.index,
            search.sizes,
            merge_count,
            search_budget,
            search.neighbor_count,
            stack,
        )
    return queue.merges
