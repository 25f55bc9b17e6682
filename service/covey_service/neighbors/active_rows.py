"""Neighbor queries among a changing set of active rows, for clusters that grow one at a time.

`active_masks` is indexed by node: a leaf's row mask as in `radius`, and for an inner node whether it has any
active row, so an empty subtree costs one test. Each query starts from `query_leaf`, the leaf of its
`position`, and also returns its cost in the units of `radius.WORK_BETWEEN_CHECKS`.
"""

import numpy as np

from covey_service.neighbors import radius
from covey_service.neighbors.kdtree import KdTree
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

_HEAP_COST = 128


@kernel
def activate_all(tree: KdTree, active_masks: Ints) -> None:
    for node in range(len(active_masks)):
        active_masks[node] = 1 if node < len(active_masks) // 2 else radius.get_leaf_mask(tree, node)


@inline_kernel
def _set_leaf_mask(active_masks: Ints, node: int, row_mask: int) -> None:
    is_emptiness_changed = (active_masks[node] != 0) != (row_mask != 0)
    active_masks[node] = row_mask
    while is_emptiness_changed and node:
        node = (node - 1) // 2
        active_masks[node] = active_masks[2 * node + 1] | active_masks[2 * node + 2]


@inline_kernel
def set_active(tree: KdTree, active_masks: Ints, query_leaf: int, position: int, is_active: bool) -> None:
    bit = 1 << (position - tree.starts[query_leaf])
    _set_leaf_mask(
        active_masks,
        query_leaf,
        active_masks[query_leaf] | bit if is_active else active_masks[query_leaf] & ~bit,
    )


@inline_kernel
def _find_next_leaf(
    tree: KdTree, active_masks: Ints, query_leaf: int, position: int, squared_radius: float, step: int
) -> tuple[int, int]:
    """Return the first leaf from `step` on with active rows and a box in the radius (or -1), and the next
    step.
    """
    height = simd.count_trailing_zeros(step) if step else 0
    while step < radius.count_leaves(tree):
        node = radius.get_step_node(query_leaf, step, height)
        if not active_masks[node] or radius.compute_min_row_distance(tree, position, node) > squared_radius:
            step, height = radius.skip_subtree(step, height)
        elif height:
            height -= 1
        else:
            return node, step + 1
    return -1, step


@inline_kernel
def _get_leaf_cost(tree: KdTree) -> int:
    return radius.LEAF_ROWS * (len(tree.points) + 8)


@inline_kernel
def _replace_heap_max(heap: Floats, value: float) -> None:
    index = 0
    while 2 * index + 1 < len(heap):
        child = 2 * index + 1
        child += child + 1 < len(heap) and heap[child + 1] > heap[child]
        if heap[child] <= value:
            break
        heap[index], index = heap[child], child
    heap[index] = value


@subkernel
def find_kth_distance(
    tree: KdTree, active_masks: Ints, query_leaf: int, position: int, squared_radius: float, heap: Floats
) -> tuple[float, int]:
    """Return the squared distance to the `len(heap)`-th nearest active row, or inf beyond the radius."""
    for index in range(len(heap)):
        heap[index] = np.inf
    step = cost = 0
    while heap[0] > 0:
        leaf, step = _find_next_leaf(
            tree, active_masks, query_leaf, position, min(squared_radius, heap[0]), step
        )
        if leaf < 0:
            break
        cost += _get_leaf_cost(tree)
        remaining_mask = active_masks[leaf]
        while remaining_mask:
            offset, remaining_mask = radius.split_first_vector(remaining_mask)
            squared_distances = radius.compute_row_distances(tree, position, tree.starts[leaf] + offset)
            is_nearer = (squared_distances <= squared_radius) & (squared_distances < heap[0])
            # Shifting the active mask right instead would sign-extend row 63 to lanes beyond the leaf.
            candidates = simd.to_bitmask(is_nearer) << offset & active_masks[leaf]
            while candidates:
                squared_distance = simd.extract_lane(
                    squared_distances, simd.count_trailing_zeros(candidates) - offset
                )
                candidates = candidates & (candidates - 1)
                if squared_distance < heap[0]:
                    _replace_heap_max(heap, squared_distance)
                    cost += _HEAP_COST
    return heap[0], cost


@subkernel
def has_min_neighbors(
    tree: KdTree, active_masks: Ints, query_leaf: int, position: int, squared_radius: float, min_count: int
) -> tuple[bool, int]:
    """Return whether at least `min_count` active rows are within the radius."""
    step = cost = 0
    while min_count > 0:
        leaf, step = _find_next_leaf(tree, active_masks, query_leaf, position, squared_radius, step)
        if leaf < 0:
            break
        min_count -= simd.popcount(
            radius.filter_near_row(tree, position, leaf, active_masks[leaf], squared_radius)
        )
        cost += _get_leaf_cost(tree)
    return min_count <= 0, cost


@subkernel
def deactivate_neighbors(
    tree: KdTree,
    active_masks: Ints,
    query_leaf: int,
    position: int,
    squared_radius: float,
    positions: Ints,
    position_count: int,
) -> tuple[int, int]:
    """Deactivate the rows within the radius, append them to `positions[:position_count]`, and return the new
    count.
    """
    step = cost = 0
    while True:
        leaf, step = _find_next_leaf(tree, active_masks, query_leaf, position, squared_radius, step)
        if leaf < 0:
            return position_count, cost
        neighbor_mask = radius.filter_near_row(tree, position, leaf, active_masks[leaf], squared_radius)
        _set_leaf_mask(active_masks, leaf, active_masks[leaf] & ~neighbor_mask)
        while neighbor_mask:
            positions[position_count] = tree.starts[leaf] + simd.count_trailing_zeros(neighbor_mask)
            neighbor_mask = neighbor_mask & (neighbor_mask - 1)
            position_count += 1
        cost += _get_leaf_cost(tree)
