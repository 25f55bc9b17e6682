"""The merge order: always the closest pair, so the linkage need not be reducible.

This is the lazy priority queue of Müllner, "Modern hierarchical, agglomerative clustering algorithms" (2011),
with a neighbor list in place of each cluster's one neighbor. Invariant: of any two clusters, one has searched
since both were formed, and its key is at most their distance.
"""

from typing import NamedTuple

import numpy as np

from covey_service.neighbors.neighbor_lists import END_OF_LIST, NeighborLists
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.jit import inline_kernel, subkernel

ABSORBED = np.iinfo(np.int64).max


class Merges(NamedTuple):
    pairs: Ints  # (merge_count, 2): one row of each merged cluster
    heights: Floats


class MergeQueue(NamedTuple):
    keys: Floats  # a binary min-heap; an absorbed cluster's key becomes infinite
    ids: Ints
    lists: NeighborLists
    modified_steps: Ints  # by id: the merge count when the cluster last changed, or ABSORBED
    search_steps: Ints  # by id: the merge count at its last search
    merges: Merges


def create_queue(lists: NeighborLists) -> MergeQueue:
    cluster_count = len(lists.ids)
    order = lists.distances[:, 0].argsort(kind="stable")
    merges = Merges(np.empty((cluster_count - 1, 2), np.int64), np.empty(cluster_count - 1))
    keys = lists.distances[order, 0]
    return MergeQueue(
        keys, order, lists, np.zeros(cluster_count, np.int64), np.zeros(cluster_count, np.int64), merges
    )


@inline_kernel
def _is_before(key: float, cluster_id: int, other_key: float, other_id: int) -> bool:
    return (key < other_key) | ((key == other_key) & (cluster_id < other_id))


@inline_kernel
def _sift_down(keys: Floats, ids: Ints, key: float) -> None:
    """Give the heap's root a new `key`, and restore the heap order."""
    cluster_id, node = ids[0], 0
    while 2 * node + 1 < len(ids):
        child = 2 * node + 1
        if child + 1 < len(ids):
            child += _is_before(keys[child + 1], ids[child + 1], keys[child], ids[child])
        if not _is_before(keys[child], ids[child], key, cluster_id):
            break
        keys[node], ids[node], node = keys[child], ids[child], child
    keys[node], ids[node] = key, cluster_id


@subkernel
def find_closest_pair(queue: MergeQueue) -> tuple[int, int, float]:
    """Return the ids of the pair to merge and their distance. If the second is END_OF_LIST, the first cluster
    must search again instead.

    Ties are broken by id, which lets `matrix` predict the order in which it needs rows.
    """
    while True:
        cluster_id, other_id, key = queue.ids[0], END_OF_LIST, np.inf
        if queue.modified_steps[cluster_id] != ABSORBED:
            entry = 0
            while True:
                other_id = queue.lists.ids[cluster_id, entry]
                if (
                    other_id == END_OF_LIST
                    or queue.modified_steps[other_id] <= queue.search_steps[cluster_id]
                ):
                    break
                entry += 1
            key = queue.lists.distances[cluster_id, entry]
            if key <= queue.keys[0]:
                return cluster_id, other_id, key
        _sift_down(queue.keys, queue.ids, key)


@inline_kernel
def record_merge(
    queue: MergeQueue, merge_count: int, surviving_id: int, absorbed_id: int, height: float
) -> None:
    """Append a merge. `surviving_id` is the top of the queue, and must search next."""
    queue.merges.pairs[merge_count, 0] = surviving_id
    queue.merges.pairs[merge_count, 1] = absorbed_id
    queue.merges.heights[merge_count] = height
    queue.modified_steps[surviving_id], queue.modified_steps[absorbed_id] = merge_count + 1, ABSORBED
