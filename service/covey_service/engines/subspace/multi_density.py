"""MDC: grows one cluster at a time among the unassigned rows, at the smallest eps that makes its seed core.

The paper leaves the following unspecified. Seeds are ordered by core distance (to the `min_points`-th nearest
row, before any row is assigned) and then by row index; core distances above the maximum eps count as equal.
A seed that needs more than the maximum eps is noise. The outlier test applies only if eps was increased and
the cluster has at least two members other than its seed.
"""

import math
from typing import NamedTuple

import numpy as np

from covey_service.engines.dbscan.labeling import DbscanLabeling
from covey_service.neighbors import radius
from covey_service.neighbors.active_rows import (
    activate_all,
    deactivate_neighbors,
    find_kth_distance,
    has_min_neighbors,
    set_active,
)
from covey_service.neighbors.kdtree import KdTree
from covey_service.runtime.arrays import NOISE, Bools, Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel

_NO_SEED = -1


class EpsSchedule(NamedTuple):
    """The radii that a seed may use: `eps * (1/2 + step * delta)`, for each step from 0 to `max_step`."""

    eps: float
    delta: float
    max_step: int

    @classmethod
    def from_max_growth(cls, eps: float, delta: float, max_growth: float) -> "EpsSchedule":
        """Return the schedule whose radii are at most `max_growth * eps`."""
        return cls(eps, float(delta), math.floor((max_growth - 0.5) / delta + 1e-9))


class MdcState(NamedTuple):
    """Rows are identified by their position in the k-d tree, except in `labels` and `is_core`."""

    leaves: Ints  # (row_count,): each row's leaf node
    squared_core_distances: Floats  # (row_count,)
    seeds: Ints  # by increasing core distance
    # Two sets in the format of `active_rows`:
    unassigned: Ints  # the rows that are neither noise nor in a finished cluster
    unvisited: Ints  # the unassigned rows that are not in the current cluster
    members: Ints  # (row_count,): the current cluster, seed first
    heap: Floats  # (min_points,): scratch
    labels: Ints  # (row_count,)
    is_core: Bools  # (row_count,)
    cluster_eps: Floats  # one entry per cluster


class MdcCursor(NamedTuple):
    """The loop variables of `_grow_clusters`, saved between calls."""

    seed_index: int = 0  # the next entry of `MdcState.seeds`
    next_seed: int = _NO_SEED  # takes priority: the densest member of a cluster whose seed was an outlier
    cluster_count: int = 0
    member_count: int = 0  # of the current cluster
    expanded_count: int = 0  # members whose neighbors have been added
    untested_count: int = 0  # members not yet included in `distance_sum`
    distance_sum: float = 0.0  # over pairs of non-seed members, for the outlier test


@inline_kernel
def _compute_radius(schedule: EpsSchedule, step: int) -> float:
    return schedule.eps * (0.5 + step * schedule.delta)


@inline_kernel
def _compute_squared_radius(schedule: EpsSchedule, step: int) -> float:
    return _compute_radius(schedule, step) * _compute_radius(schedule, step)


@inline_kernel
def _find_min_step(schedule: EpsSchedule, squared_distance: float) -> int:
    """Return the first step whose radius covers `squared_distance`. Rounding can shift the estimate by 1."""
    step = max(math.ceil((math.sqrt(squared_distance) / schedule.eps - 0.5) / schedule.delta) - 1, 0)
    while _compute_squared_radius(schedule, step) < squared_distance:
        step += 1
    return step


@kernel
def _compute_core_distances(
    tree: KdTree, state: MdcState, schedule: EpsSchedule, heap: Floats, start: int, stop: int
) -> int:
    """Process the leaves `start:stop` up to the work limit. Return the leaf to resume at, or `stop`.

    A large `min_points` makes a single leaf slow, so this can return within a leaf. NaN marks the rows left.
    """
    work, distances = 0, state.squared_core_distances
    squared_limit = _compute_squared_radius(schedule, schedule.max_step)
    for leaf in range(start, stop):
        first, has_only_duplicates = tree.starts[leaf], radius.has_only_duplicates(tree, leaf)
        for position in range(first, tree.stops[leaf]):
            if work >= radius.WORK_BETWEEN_CHECKS:
                return leaf
            state.leaves[position] = leaf
            if has_only_duplicates and position > first:
                distances[position] = distances[first]
            elif np.isnan(distances[position]):
                distances[position], cost = find_kth_distance(
                    tree, state.unassigned, leaf, position, squared_limit, heap
                )
                work += cost
    return stop


@inline_kernel
def _sum_distances_to_earlier_members(tree: KdTree, members: Ints, index: int) -> float:
    """Sum the distances from `members[index]` to `members[1:index]`, which excludes the seed."""
    total = 0.0
    for other in range(1, index):
        squared_distance = 0.0
        for column in range(len(tree.points)):
            difference = tree.points[column, members[index]] - tree.points[column, members[other]]
            squared_distance += difference**2
        total += math.sqrt(squared_distance)
    return total


@inline_kernel
def _is_denser(tree: KdTree, state: MdcState, position: int, other: int) -> bool:
    distance, other_distance = state.squared_core_distances[position], state.squared_core_distances[other]
    if distance == other_distance:
        return bool(tree.rows[position] < tree.rows[other])
    return bool(distance < other_distance)


@kernel
def _grow_clusters(tree: KdTree, state: MdcState, schedule: EpsSchedule, cursor: MdcCursor) -> MdcCursor:
    """Resume at `cursor`, run up to the work limit (a few milliseconds), and return the new cursor."""
    seed_index, next_seed, cluster_count, member_count, expanded_count, untested_count, distance_sum = cursor
    leaves, members, min_points, work = state.leaves, state.members, len(state.heap), 0
    while work < radius.WORK_BETWEEN_CHECKS and (
        member_count or next_seed != _NO_SEED or seed_index < len(state.seeds)
    ):
        eps = state.cluster_eps[cluster_count]
        # A `distance_sum` below this means that the non-seed members' mean distance is below eps.
        outlier_threshold = eps * (member_count - 1) * (member_count - 2) / 2
        if not member_count:  # start a cluster
            seed, next_seed = next_seed, _NO_SEED
            if seed == _NO_SEED:
                seed, seed_index = state.seeds[seed_index], seed_index + 1
            work += 8
            if state.unassigned[leaves[seed]] >> (seed - tree.starts[leaves[seed]]) & 1:
                squared_limit = _compute_squared_radius(schedule, schedule.max_step)
                squared_distance, cost = find_kth_distance(
                    tree, state.unassigned, leaves[seed], seed, squared_limit, state.heap
                )
                work += cost
                set_active(tree, state.unvisited, leaves[seed], seed, False)
                if squared_distance == np.inf:
                    set_active(tree, state.unassigned, leaves[seed], seed, False)
                else:
                    step = _find_min_step(schedule, squared_distance)
                    state.cluster_eps[cluster_count], members[0] = _compute_radius(schedule, step), seed
                    member_count, expanded_count, untested_count = 1, 0, 0
                    distance_sum = 0.0 if step else np.inf  # infinity skips the outlier test
        elif expanded_count < member_count:  # expand one member
            member, is_core = members[expanded_count], False
            if state.squared_core_distances[member] <= eps * eps:
                is_core, cost = has_min_neighbors(
                    tree, state.unassigned, leaves[member], member, eps * eps, min_points
                )
                work += cost
            if is_core:
                member_count, cost = deactivate_neighbors(
                    tree, state.unvisited, leaves[member], member, eps * eps, members, member_count
                )
                work += cost
            state.is_core[tree.rows[member]] = is_core
            expanded_count, untested_count = expanded_count + 1, member_count - 1
        elif untested_count and distance_sum < outlier_threshold:  # add one member to the outlier test
            distance_sum += _sum_distances_to_earlier_members(tree, members, untested_count)
            work += 16 * untested_count * len(tree.points)
            untested_count -= 1
        elif distance_sum < outlier_threshold:  # the seed is an outlier: release the other members
            set_active(tree, state.unassigned, leaves[members[0]], members[0], False)
            next_seed = members[1]
            for member in members[1:member_count]:
                set_active(tree, state.unvisited, leaves[member], member, True)
                next_seed = member if _is_denser(tree, state, member, next_seed) else next_seed
            member_count = 0
        else:  # finish the cluster
            for member in members[:member_count]:
                set_active(tree, state.unassigned, leaves[member], member, False)
                state.labels[tree.rows[member]] = cluster_count
            cluster_count, member_count = cluster_count + 1, 0
    return MdcCursor(
        seed_index, next_seed, cluster_count, member_count, expanded_count, untested_count, distance_sum
    )


def run_mdc(
    tree: KdTree, schedule: EpsSchedule, min_points: int, execution: ExecutionContext
) -> DbscanLabeling:
    """Label the rows of `tree`, of which there must be at least `min_points`."""
    row_count = len(tree.rows)
    unassigned = np.empty(len(tree.starts), np.int64)
    activate_all(tree, unassigned)
    distances = np.full(row_count, np.nan)
    state = MdcState(
        leaves=np.empty(row_count, np.int64),
        squared_core_distances=distances,
        seeds=np.empty(0, np.int64),
        unassigned=unassigned,
        unvisited=unassigned.copy(),
        members=np.empty(row_count, np.int64),
        heap=np.empty(min_points),
        labels=np.full(row_count, NOISE),
        is_core=np.zeros(row_count, np.bool_),
        cluster_eps=np.zeros(row_count // min_points + 1),
    )
    radius.map_leaves(
        tree,
        lambda start, stop: _compute_core_distances(tree, state, schedule, np.empty(min_points), start, stop),
        execution,
    )
    positions = np.empty(row_count, np.int64)
    positions[tree.rows] = np.arange(row_count)
    seeds = positions[distances[positions] < np.inf]  # as a seed, any other row would be noise
    state = state._replace(seeds=seeds[np.argsort(distances[seeds], kind="stable")])
    cursor = MdcCursor()
    while cursor.member_count or cursor.next_seed != _NO_SEED or cursor.seed_index < len(seeds):
        execution.raise_if_stopped()
        cursor = _grow_clusters(tree, state, schedule, cursor)
    return DbscanLabeling(state.labels, state.is_core, state.cluster_eps[: cursor.cluster_count])
