"""DBSCAN's three passes over the leaves of a k-d tree: count neighbors, link core rows, attach border rows.

Each processes leaves from `query_leaf` up to `stop`, and returns the first unprocessed leaf. Any number of
threads may run one pass on different leaves. Positions and row masks are those of `kdtree` and `radius`.
"""

from typing import NamedTuple

from covey_service.neighbors import radius
from covey_service.neighbors.disjoint_sets import find_root
from covey_service.neighbors.kdtree import LANES, KdTree
from covey_service.neighbors.prefilter import Prefilter, filter_leaf_pair
from covey_service.neighbors.radius import LEAF_ROWS, WORK_BETWEEN_CHECKS
from covey_service.runtime import simd
from covey_service.runtime.arrays import NOISE, Bools, Floats, Ints
from covey_service.runtime.jit import inline_kernel, kernel
from covey_service.runtime.simd.atomic import compare_and_swap

NO_COMMON_ROOT = -1
_MIN_GROUP_SIZE = 3


class DbscanState(NamedTuple):
    """The parameters of the passes, and the arrays that they fill."""

    squared_eps: float
    min_points: int  # in the fixed-point unit of `cumulative_weights`, as are `counts`
    cumulative_weights: Ints  # by position: the total weight before it; empty if every weight is 1
    prefilter: Prefilter
    counts: Ints  # by position: the neighbor count, itself included; exact below `min_points`
    leaf_filters: Ints  # by position: a Bloom filter of the leaves with its neighbors; non-core rows only
    parents: Ints  # by position: disjoint sets of core rows; a border row points into its cluster's set
    core_masks: Ints  # by node: a leaf's mask of core rows; for an inner node, nonzero if it has any
    common_roots: Ints  # by node: a member of the one set with all its core rows, or NO_COMMON_ROOT


@inline_kernel
def compute_bloom_bits(leaf: int) -> int:
    """Return the three bits that represent `leaf` in a Bloom filter."""
    leaf_hash = leaf * 2_654_435_761
    return 1 << (leaf & 63) | 1 << (leaf_hash >> 26 & 63) | 1 << (leaf_hash >> 20 & 63)


@inline_kernel
def sum_row_weights(state: DbscanState, start: int, row_mask: int) -> int:
    """Return the total weight of the rows in `row_mask`, whose bit 0 is position `start`."""
    weights = state.cumulative_weights
    if not len(weights):
        return simd.popcount(row_mask)  # type: ignore[no-any-return]
    total = 0
    while row_mask:
        position, row_mask = start + simd.count_trailing_zeros(row_mask), row_mask & (row_mask - 1)
        total += simd.load_scalar(weights, position + 1) - simd.load_scalar(weights, position)
    return total


@inline_kernel
def _sum_node_weights(tree: KdTree, state: DbscanState, node: int) -> int:
    start, stop, weights = tree.starts[node], tree.stops[node], state.cumulative_weights
    return weights[stop] - weights[start] if len(weights) else stop - start  # type: ignore[no-any-return]


@inline_kernel
def _prune_leaf_pair(
    tree: KdTree, state: DbscanState, leaf: int, row_mask: int, target_leaf: int, target_mask: int
) -> tuple[int, int]:
    """Remove from both masks rows that certainly have no neighbor in the other mask."""
    if not len(state.prefilter):
        return radius.filter_near_box(tree, leaf, row_mask, target_leaf, state.squared_eps), target_mask
    if 2 * simd.popcount(target_mask) < simd.popcount(row_mask):  # the cost depends only on the first mask
        target_mask, row_mask = filter_leaf_pair(state.prefilter, target_leaf, target_mask, leaf, row_mask)
        return row_mask, target_mask
    # In many columns a box often prunes nothing, so test one vector of rows before the rest.
    remaining_mask = radius.split_first_vector(row_mask)[1]
    near_mask = radius.filter_near_box(tree, leaf, row_mask ^ remaining_mask, target_leaf, state.squared_eps)
    if near_mask != row_mask ^ remaining_mask:
        row_mask = near_mask | radius.filter_near_box(
            tree, leaf, remaining_mask, target_leaf, state.squared_eps
        )
    return filter_leaf_pair(state.prefilter, leaf, row_mask, target_leaf, target_mask)


@kernel
def count_neighbors(tree: KdTree, state: DbscanState, query_leaf: int, stop: int) -> int:
    """Count neighbors. A row stops once it is core, which in a dense region happens within its own leaf."""
    work, squared_eps = 0, state.squared_eps
    while query_leaf < stop and work < WORK_BETWEEN_CHECKS:
        start, non_core_mask = tree.starts[query_leaf], radius.get_leaf_mask(tree, query_leaf)
        is_small = radius.compute_max_box_distance(tree, query_leaf, query_leaf) <= 4 * squared_eps
        step = height = 0
        while non_core_mask and step < radius.count_leaves(tree):
            node = radius.get_step_node(query_leaf, step, height)
            if radius.compute_min_box_distance(tree, query_leaf, node) <= squared_eps:
                row_mask, target_mask, neighbor_count = non_core_mask, 0, _sum_node_weights(tree, state, node)
                if (
                    not is_small or radius.compute_max_box_distance(tree, query_leaf, node) > squared_eps
                ):  # otherwise every pair is within eps
                    if height:
                        height -= 1
                        continue
                    row_mask, target_mask = _prune_leaf_pair(
                        tree, state, query_leaf, non_core_mask, node, radius.get_leaf_mask(tree, node)
                    )
                work += LEAF_ROWS * len(tree.points) * simd.popcount(non_core_mask)
                while row_mask:
                    offset, row_mask = simd.count_trailing_zeros(row_mask), row_mask & (row_mask - 1)
                    if target_mask:
                        neighbor_count = sum_row_weights(
                            state,
                            tree.starts[node],
                            radius.filter_near_row(tree, start + offset, node, target_mask, squared_eps),
                        )
                    state.leaf_filters[start + offset] |= (
                        -1 if height else compute_bloom_bits(node) * (neighbor_count > 0)
                    )
                    state.counts[start + offset] += neighbor_count
                    non_core_mask ^= int(state.counts[start + offset] >= state.min_points) << offset
            step, height = radius.skip_subtree(step, height)
        state.core_masks[query_leaf] = radius.get_leaf_mask(tree, query_leaf) & ~non_core_mask
        query_leaf += 1
    return query_leaf


@inline_kernel
def _union_atomic(parents: Ints, a: int, b: int) -> int:
    """A lock-free union that returns the new root. Only a root's parent is swapped, and for a lower root."""
    while True:
        a, b = find_root(parents, a), find_root(parents, b)
        if a == b or compare_and_swap(parents, max(a, b), max(a, b), min(a, b)):
            return min(a, b)


@inline_kernel
def filter_by_parent(tree: KdTree, parents: Ints, leaf: int, row_mask: int, root: int) -> int:
    """Return the rows in `row_mask` whose parent is `root`; members with uncompressed paths are missed."""
    start, result_mask, remaining_mask = simd.load_scalar(tree.starts, leaf), 0, row_mask
    while remaining_mask:
        offset, remaining_mask = radius.split_first_vector(remaining_mask)
        result_mask |= simd.to_bitmask(simd.load_vector(parents, start + offset) == root) << offset
    return result_mask & row_mask


@inline_kernel
def union_neighbors(tree: KdTree, parents: Ints, root: int, leaf: int, neighbor_mask: int) -> None:
    """Merge the set of `root` with those of the leaf's rows in `neighbor_mask`."""
    while neighbor_mask:
        neighbor = tree.starts[leaf] + simd.count_trailing_zeros(neighbor_mask)
        neighbor_mask = neighbor_mask & (neighbor_mask - 1)
        root = _union_atomic(parents, root, neighbor)
        if neighbor != root:
            parents[neighbor] = root


@inline_kernel
def _link_rows(
    tree: KdTree, state: DbscanState, leaf: int, row_mask: int, target_leaf: int, target_mask: int
) -> None:
    """Union each row in `row_mask` with its neighbors in `target_mask`."""
    parents = state.parents
    row_mask, target_mask = _prune_leaf_pair(tree, state, leaf, row_mask, target_leaf, target_mask)
    while row_mask:
        position = tree.starts[leaf] + simd.count_trailing_zeros(row_mask)
        row_mask = row_mask & (row_mask - 1)
        root = find_root(parents, position)
        unlinked_mask = target_mask & ~filter_by_parent(tree, parents, target_leaf, target_mask, root)
        neighbor_mask = radius.filter_near_row(tree, position, target_leaf, unlinked_mask, state.squared_eps)
        if neighbor_mask:
            union_neighbors(tree, parents, root, target_leaf, neighbor_mask)


@inline_kernel
def _link_leaves(tree: KdTree, state: DbscanState, leaf: int, row_mask: int, target_leaf: int) -> None:
    """Link the rows in `row_mask` to `target_leaf`, one disjoint set at a time; small sets all at once."""
    while row_mask:
        root = find_root(state.parents, tree.starts[leaf] + simd.count_trailing_zeros(row_mask))
        group_mask = filter_by_parent(tree, state.parents, leaf, row_mask, root)
        target_mask = state.core_masks[target_leaf]
        if group_mask == row_mask or simd.popcount(group_mask) >= _MIN_GROUP_SIZE:
            target_mask &= ~filter_by_parent(tree, state.parents, target_leaf, target_mask, root)
            if not len(state.prefilter):
                target_mask = radius.filter_near_box(tree, target_leaf, target_mask, leaf, state.squared_eps)
        else:
            group_mask = row_mask
        if target_mask:
            _link_rows(tree, state, leaf, group_mask, target_leaf, target_mask)
        row_mask ^= group_mask


@inline_kernel
def update_common_root(tree: KdTree, state: DbscanState, node: int, height: int) -> None:
    core_masks, common_roots = state.core_masks, state.common_roots
    if common_roots[node] != NO_COMMON_ROOT:
        return
    if not height:
        root = find_root(state.parents, tree.starts[node] + simd.count_trailing_zeros(core_masks[node]))
        if filter_by_parent(tree, state.parents, node, core_masks[node], root) == core_masks[node]:
            common_roots[node] = root
        return
    left = common_roots[2 * node + 1 if core_masks[2 * node + 1] else 2 * node + 2]
    right = common_roots[2 * node + 2 if core_masks[2 * node + 2] else 2 * node + 1]
    if (
        left != NO_COMMON_ROOT
        and right != NO_COMMON_ROOT
        and find_root(state.parents, left) == find_root(state.parents, right)
    ):
        common_roots[node] = left


@inline_kernel
def _filter_unlinked_rows(tree: KdTree, state: DbscanState, leaf: int, node: int, height: int) -> int:
    """Return the leaf's core rows, except those known to have no new link to `node`."""
    parents, row_mask = state.parents, state.core_masks[leaf]
    if state.common_roots[node] == NO_COMMON_ROOT:
        return row_mask  # type: ignore[no-any-return]
    root = find_root(parents, state.common_roots[node])
    if state.common_roots[leaf] != NO_COMMON_ROOT:
        return 0 if find_root(parents, state.common_roots[leaf]) == root else row_mask
    row_mask &= ~filter_by_parent(tree, parents, leaf, row_mask, root)
    return radius.filter_near_box(tree, leaf, row_mask, node, state.squared_eps) if height else row_mask


@kernel
def link_cores(tree: KdTree, state: DbscanState, query_leaf: int, stop: int) -> int:
    """Link each leaf with itself and the leaves before it.

    Sets only grow, so rows observed in one set stay in it whatever other threads do, and a node whose core
    rows are all in the query leaf's set is skipped. That keeps dense regions and duplicates near linear time.
    """
    work, core_masks = 0, state.core_masks
    while query_leaf < stop and work < WORK_BETWEEN_CHECKS:
        step = height = 0
        while core_masks[query_leaf] and step < radius.count_leaves(tree):
            node = radius.get_step_node(query_leaf, step, height)
            is_before = tree.starts[node] <= tree.starts[query_leaf]
            if (
                core_masks[node]
                and is_before
                and radius.compute_min_box_distance(tree, query_leaf, node) <= state.squared_eps
            ):
                update_common_root(tree, state, node, height)
                row_mask = _filter_unlinked_rows(tree, state, query_leaf, node, height)
                if row_mask and height:
                    height -= 1
                    continue
                if row_mask:
                    _link_leaves(tree, state, query_leaf, row_mask, node)
                    update_common_root(tree, state, query_leaf, 0)
                    work += LEAF_ROWS * len(tree.points) * simd.popcount(row_mask)
            step, height = radius.skip_subtree(step, height)
        query_leaf += 1
    return query_leaf


@inline_kernel
def filter_by_bloom_bits(tree: KdTree, state: DbscanState, query_leaf: int, row_mask: int, leaf: int) -> int:
    """Return the rows in `row_mask` that may have counted a neighbor in `leaf`."""
    bloom_bits, result_mask = compute_bloom_bits(leaf), 0
    for offset in range(0, tree.stops[query_leaf] - tree.starts[query_leaf], LANES):
        filters = simd.load_vector(state.leaf_filters, tree.starts[query_leaf] + offset)
        result_mask |= simd.to_bitmask(filters & bloom_bits == bloom_bits) << offset
    return result_mask & row_mask


@inline_kernel
def is_nearer_core(
    tree: KdTree, state: DbscanState, position: int, core: int, distance: float, parent_distance: float
) -> bool:
    """Return whether `core` replaces the parent of border row `position`: the lower row index wins a tie."""
    parent = state.parents[position]
    wins_tie = parent == position or tree.rows[core] < tree.rows[parent]
    return distance < parent_distance or (distance == parent_distance and wins_tie)


@inline_kernel
def _attach_rows(
    tree: KdTree,
    state: DbscanState,
    squared_distances: Floats,
    query_leaf: int,
    row_mask: int,
    leaf: int,
    target_mask: int,
) -> None:
    """Reparent each row in `row_mask` to any core row in `target_mask` that is nearer than its parent."""
    parents = state.parents
    row_mask, target_mask = _prune_leaf_pair(tree, state, query_leaf, row_mask, leaf, target_mask)
    while row_mask:
        position = tree.starts[query_leaf] + simd.count_trailing_zeros(row_mask)
        row_mask = row_mask & (row_mask - 1)
        neighbor_mask = radius.filter_near_row(tree, position, leaf, target_mask, squared_distances[position])
        while neighbor_mask:
            core = tree.starts[leaf] + simd.count_trailing_zeros(neighbor_mask)
            neighbor_mask = neighbor_mask & (neighbor_mask - 1)
            squared_distance = simd.extract_lane(radius.compute_row_distances(tree, position, core), 0)
            if is_nearer_core(tree, state, position, core, squared_distance, squared_distances[position]):
                parents[position], squared_distances[position] = core, squared_distance


@kernel
def attach_borders(
    tree: KdTree, state: DbscanState, squared_distances: Floats, query_leaf: int, stop: int
) -> int:
    """Set each non-core row's parent to its nearest core row within eps: the lowest row index on a tie.

    `squared_distances` is a scratch buffer, indexed by position.
    """
    work = 0
    while query_leaf < stop and work < WORK_BETWEEN_CHECKS:
        start, border_mask, upper_bound = tree.starts[query_leaf], 0, state.squared_eps
        for position in range(start, tree.stops[query_leaf]):
            may_be_border = 1 < state.counts[position] < state.min_points
            border_mask |= int(may_be_border) << (position - start)
            squared_distances[position] = upper_bound if may_be_border else 0.0
        step = height = 0
        while border_mask and step < radius.count_leaves(tree):
            node = radius.get_step_node(query_leaf, step, height)
            if (
                state.core_masks[node]
                and radius.compute_min_box_distance(tree, query_leaf, node) <= upper_bound
            ):
                has_only_duplicates = radius.has_only_duplicates(tree, node)
                if height and not has_only_duplicates:
                    height -= 1
                    continue
                leaf = ((node + 1) << height) - 1  # the node's first
                row_mask = filter_by_bloom_bits(tree, state, query_leaf, border_mask, leaf)
                if row_mask:
                    work += LEAF_ROWS * len(tree.points) * simd.popcount(row_mask)
                    target_mask = 1 if has_only_duplicates else state.core_masks[leaf]
                    _attach_rows(tree, state, squared_distances, query_leaf, row_mask, leaf, target_mask)
                    upper_bound = 0.0
                    for position in range(start, tree.stops[query_leaf]):
                        upper_bound = max(upper_bound, squared_distances[position])
            step, height = radius.skip_subtree(step, height)
        query_leaf += 1
    return query_leaf


@kernel
def assign_labels(tree: KdTree, state: DbscanState, labels: Ints, is_core: Bools) -> int:
    """Number the clusters in the order of their first core rows, and return the cluster count."""
    root_labels = state.leaf_filters  # reused as a scratch buffer
    for position in range(len(labels)):
        labels[tree.rows[position]] = find_root(state.parents, position)
        is_core[tree.rows[position]] = state.counts[position] >= state.min_points
        root_labels[position] = NOISE
    cluster_count = 0
    for row in range(len(labels)):
        if is_core[row] and root_labels[labels[row]] == NOISE:
            root_labels[labels[row]] = cluster_count
            cluster_count += 1
    for row in range(len(labels)):
        labels[row] = root_labels[labels[row]]
    return cluster_count
