"""The current medoids, and each row's distances to its two nearest medoids."""

from typing import NamedTuple

import numpy as np

from covey_service.engines.kmedoids.distances import DistanceSource, load_row_distances
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.jit import inline_kernel, kernel, subkernel


class MedoidAssignment(NamedTuple):
    """A slot is an index into `medoids`. Per-row arrays are padded with entries that no swap can improve."""

    medoids: Ints  # (k,): row indices; -1 for a slot that is not initialized yet
    medoid_distances: Floats  # (k, padded_row_count)
    nearest_slots: Ints  # (padded_row_count,)
    nearest_distances: Floats  # (padded_row_count,)
    second_distances: Floats  # (padded_row_count,): to the second-nearest medoid
    capped_second_distances: Floats  # (padded_row_count,): see `update_removal_loss`
    removal_losses: Floats  # (k,): the increase in cost if the slot's medoid were removed
    cost: Floats  # (1,): the weighted sum of `nearest_distances`
    weights: Floats  # (padded_row_count,), or empty if every weight is 1


@inline_kernel
def get_weight(assignment: MedoidAssignment, row: int) -> float:
    return float(assignment.weights[row]) if len(assignment.weights) else 1.0


def allocate_assignment(source: DistanceSource, medoids: Ints, weights: Floats | None) -> MedoidAssignment:
    """Return an assignment that shares the array `medoids`, with every distance infinite."""
    row_count, padded_row_count = len(source.values), source.matrix.shape[1]
    nearest_distances, second_distances, capped_second_distances = np.zeros((3, padded_row_count))
    nearest_distances[:row_count] = second_distances[:row_count] = np.inf
    return MedoidAssignment(
        medoids=medoids,
        medoid_distances=np.full((len(medoids), padded_row_count), np.inf),
        nearest_slots=np.zeros(padded_row_count, np.int64),
        nearest_distances=nearest_distances,
        second_distances=second_distances,
        capped_second_distances=capped_second_distances,
        removal_losses=np.zeros(len(medoids)),
        cost=np.zeros(1),
        weights=np.empty(0) if weights is None else np.pad(weights, (0, padded_row_count - row_count)),
    )


@subkernel
def replace_medoid(
    assignment: MedoidAssignment, slot: int, medoid: int, distances: Floats, row_count: int
) -> None:
    """Put the row `medoid` in `slot`. `distances` is (1, padded_row_count), from that row."""
    medoids, medoid_distances, nearest_slots, nearest_distances, second_distances, _, _, _, _ = assignment
    medoids[slot] = medoid
    for row in range(row_count):
        old_distance, new_distance = medoid_distances[slot, row], distances[0, row]
        medoid_distances[slot, row] = new_distance
        if old_distance <= second_distances[row] and old_distance < np.inf:  # it was one of the two nearest
            nearest_slot, nearest, second = 0, np.inf, np.inf
            for other_slot in range(len(medoids)):
                distance = medoid_distances[other_slot, row]
                nearest_slot = other_slot if distance < nearest else nearest_slot
                nearest, second = min(nearest, distance), min(second, max(nearest, distance))
            nearest_slots[row], nearest_distances[row], second_distances[row] = nearest_slot, nearest, second
        elif new_distance < second_distances[row]:
            nearest_slots[row] = slot if new_distance < nearest_distances[row] else nearest_slots[row]
            second_distances[row] = max(nearest_distances[row], new_distance)
            nearest_distances[row] = min(nearest_distances[row], new_distance)


@subkernel
def update_removal_loss(assignment: MedoidAssignment, row_count: int) -> None:
    """Recompute `cost`, `capped_second_distances` and `removal_losses`.

    A swap that leaves one row at a distance above the total cost cannot lower the cost, so capping the
    second distances at twice the cost changes no decision. The cap prevents a remote medoid from absorbing
    small gains in rounding error, and makes the second distance finite for k = 1.
    """
    cost = 0.0
    for row in range(row_count):
        cost += assignment.nearest_distances[row] * get_weight(assignment, row)
    assignment.cost[0] = cost
    for slot in range(len(assignment.removal_losses)):
        assignment.removal_losses[slot] = 0.0
    for row in range(row_count):
        weight = get_weight(assignment, row)
        cap = 2.0 * cost if weight == 1.0 else 2.0 * cost / weight
        capped_distance = min(assignment.second_distances[row], cap)
        assignment.capped_second_distances[row] = capped_distance
        loss = (capped_distance - assignment.nearest_distances[row]) * weight
        assignment.removal_losses[np.uint64(assignment.nearest_slots[row])] += loss


@kernel
def initialize_medoids(
    source: DistanceSource,
    assignment: MedoidAssignment,
    start: int,
    stop: int,
    uniform_draws: Floats,
    scratch: Floats,
) -> bool:
    """Initialize slots `start:stop`. Return False if every remaining row is at distance 0 from a medoid.

    A slot that holds -1 gets a row sampled in proportion to its distance from the nearest earlier medoid.
    `uniform_draws` is (k,), in [0, 1). `scratch` is (1, padded_row_count).
    """
    row_count = len(source.values)
    for slot in range(start, stop):
        medoid = assignment.medoids[slot]
        if medoid < 0 and slot == 0:
            medoid = int(uniform_draws[0] * row_count)
        elif medoid < 0:
            for row in range(row_count):
                scratch[0, row] = assignment.nearest_distances[row] * get_weight(assignment, row)
            for earlier_slot in range(slot):
                # A row whose values are all missing has a positive distance to itself.
                scratch[0, assignment.medoids[earlier_slot]] = 0.0
            weight = 0.0
            for row in range(row_count):
                weight += scratch[0, row]
            if weight == 0.0:
                return False
            weight *= uniform_draws[slot]
            for row in range(row_count):
                if weight >= 0.0 and scratch[0, row] > 0.0:
                    medoid, weight = row, weight - scratch[0, row]
        load_row_distances(source, medoid, scratch)
        replace_medoid(assignment, slot, medoid, scratch, row_count)
    update_removal_loss(assignment, row_count)
    return True
