"""FasterPAM (Schubert and Rousseeuw, Information Systems 101, 2021).

The search cycles through the rows as swap candidates, and applies an improving swap immediately. It ends
when every row has been a candidate since the last swap. Threads only look ahead for the next improving
candidate, so the swaps are those of the serial algorithm.
"""

from typing import NamedTuple

import numpy as np

from covey_service.engines.kmedoids.assignment import (
    MedoidAssignment,
    allocate_assignment,
    get_weight,
    initialize_medoids,
    replace_medoid,
    update_removal_loss,
)
from covey_service.engines.kmedoids.distances import CHUNK_ROWS, DistanceSource, load_row_distances
from covey_service.neighbors import distance_kernels
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, allocate_aligned
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel, subkernel

BATCH_SIZE = 16  # candidates evaluated together in a look-ahead, so that they share each panel's load
_MIN_RELATIVE_GAIN = 1e-12  # a smaller fraction of the cost is rounding error
_TASK_PAIRS = 1 << 19


class _SwapBuffers(NamedTuple):
    distance_tile: Floats  # (BATCH_SIZE, CHUNK_ROWS)
    cost_changes: Floats  # (BATCH_SIZE, k + 1): per slot, then the term common to all slots
    candidate_distances: Floats  # (1, padded_row_count)
    # Both (CHUNK_ROWS,): one chunk's nonzero corrections to the removal losses, and the slot of each.
    corrections: Floats
    correction_slots: Ints


def _allocate_buffers(assignment: MedoidAssignment) -> _SwapBuffers:
    k, padded_row_count = assignment.medoid_distances.shape
    return _SwapBuffers(
        distance_tile=allocate_aligned((BATCH_SIZE, CHUNK_ROWS), float),
        cost_changes=np.empty((BATCH_SIZE, k + 1)),
        candidate_distances=np.empty((1, padded_row_count)),
        corrections=np.empty(CHUNK_ROWS),
        correction_slots=np.empty(CHUNK_ROWS, np.int64),
    )


@inline_kernel
def _accumulate_cost_changes(
    assignment: MedoidAssignment,
    distances: Floats,
    offset: int,
    start: int,
    stop: int,
    buffers: _SwapBuffers,
    batch_index: int,
) -> None:
    """Add rows `start:stop` to one candidate's cost changes. Its `distances` begin at the flat `offset`.

    A row corrects its slot's removal loss only if the candidate is nearer than its second-nearest medoid.
    """
    common_change, count = simd.zero_vector(distances), 0
    for row in range(start, stop, simd.get_vector_lanes(distances)):
        to_candidate = simd.load_vector(distances, offset + row - start)
        to_nearest = simd.load_vector(assignment.nearest_distances, row)
        to_second = simd.load_vector(assignment.capped_second_distances, row)
        changes = simd.minimum(to_candidate - to_nearest, 0.0)
        is_nearer = to_candidate < to_second
        corrections = simd.maximum(to_candidate, to_nearest) - to_second
        if len(assignment.weights):
            weights = simd.load_vector(assignment.weights, row)
            changes, corrections = changes * weights, corrections * weights
        common_change += changes
        simd.compress_store(buffers.corrections, count, corrections, is_nearer)
        slots = simd.load_vector(assignment.nearest_slots, row)
        simd.compress_store(buffers.correction_slots, count, slots, is_nearer)
        count += simd.popcount(simd.to_bitmask(is_nearer))
    cost_changes = buffers.cost_changes[batch_index]
    for index in range(count):
        slot = np.uint64(simd.load_scalar(buffers.correction_slots, index))
        cost_changes[slot] += simd.load_scalar(buffers.corrections, index)
    cost_changes[-1] += simd.reduce_sum(common_change)


@subkernel
def _compute_swap_costs(
    source: DistanceSource, assignment: MedoidAssignment, start: int, stop: int, buffers: _SwapBuffers
) -> None:
    """Fill `buffers.cost_changes` for swapping each candidate row in `start:stop` into each slot."""
    padded_row_count, lane_count = source.matrix.shape[1], source.panels.shape[2]
    for batch_index in range(stop - start):
        for slot in range(len(assignment.removal_losses)):
            buffers.cost_changes[batch_index, slot] = assignment.removal_losses[slot]
        buffers.cost_changes[batch_index, -1] = 0.0
    is_stored = len(source.matrix) > 0
    distances = source.matrix if is_stored else buffers.distance_tile
    for chunk_start in range(0, padded_row_count, CHUNK_ROWS):
        chunk_stop = min(chunk_start + CHUNK_ROWS, padded_row_count)
        if not is_stored:
            distance_kernels.compute_distances(
                source.metric_code,
                source.values,
                start,
                stop,
                source.panels,
                chunk_start // lane_count,
                chunk_stop // lane_count,
                distances,
            )
        for batch_index in range(stop - start):
            candidate = start + batch_index
            offset = candidate * padded_row_count + chunk_start if is_stored else batch_index * CHUNK_ROWS
            _accumulate_cost_changes(
                assignment, distances, offset, chunk_start, chunk_stop, buffers, batch_index
            )


@inline_kernel
def _find_best_swap(
    source: DistanceSource,
    assignment: MedoidAssignment,
    candidate: int,
    buffers: _SwapBuffers,
    batch_index: int,
) -> int:
    """Return the slot where `candidate` lowers the cost most, or -1 if no swap lowers it.

    Call it after `_compute_swap_costs`. If it returns a slot, `buffers.candidate_distances` is filled.
    """
    cost_changes, best_slot = buffers.cost_changes[batch_index], 0
    for slot in range(len(assignment.removal_losses)):
        best_slot = slot if cost_changes[slot] < cost_changes[best_slot] else best_slot
    if cost_changes[best_slot] + cost_changes[-1] >= -_MIN_RELATIVE_GAIN * assignment.cost[0]:
        return -1
    # Sum in the order of `update_removal_loss`, so that the cost strictly decreases and swaps cannot cycle.
    load_row_distances(source, candidate, buffers.candidate_distances)
    cost = 0.0
    for row in range(len(source.values)):
        is_reassigned = assignment.nearest_slots[row] == best_slot
        to_others = assignment.second_distances[row] if is_reassigned else assignment.nearest_distances[row]
        cost += min(buffers.candidate_distances[0, row], to_others) * get_weight(assignment, row)
    return best_slot if cost < (1.0 - _MIN_RELATIVE_GAIN) * assignment.cost[0] else -1


@kernel
def _scan_candidates(
    source: DistanceSource,
    assignment: MedoidAssignment,
    start: int,
    stop: int,
    apply_swaps: bool,
    buffers: _SwapBuffers,
) -> int:
    """Evaluate the candidate rows `start:stop` in order. Return -1 if none improves the cost.

    With `apply_swaps`, return the last candidate swapped in; without, the first improving candidate.
    """
    batch_size = 1 if len(source.matrix) else distance_kernels.TILE_ROWS if apply_swaps else BATCH_SIZE
    last_swapped = -1
    while start < stop:
        batch_stop = min(start + batch_size, stop)
        _compute_swap_costs(source, assignment, start, batch_stop, buffers)
        for candidate in range(start, batch_stop):
            slot = _find_best_swap(source, assignment, candidate, buffers, candidate - start)
            if slot >= 0:
                if not apply_swaps:
                    return candidate
                replace_medoid(assignment, slot, candidate, buffers.candidate_distances, len(source.values))
                update_removal_loss(assignment, len(source.values))
                last_swapped, batch_stop = candidate, candidate + 1  # the batch's other costs are stale
                break
        start = batch_stop
    return last_swapped


def _find_next_improving_candidate(
    source: DistanceSource,
    assignment: MedoidAssignment,
    candidates: range,
    task_size: int,
    execution: ExecutionContext,
) -> int:
    """Search `candidates` in parallel. Return the first that lowers the cost, or `candidates.stop`."""
    improving = [candidates.stop]

    def scan_block(start: int) -> None:
        if start < min(improving):
            stop = min(start + task_size, candidates.stop)
            candidate = _scan_candidates(
                source, assignment, start, stop, False, _allocate_buffers(assignment)
            )
            if candidate >= 0:
                improving.append(candidate)

    execution.map_tasks(scan_block, candidates[::task_size])
    return min(improving)


def run_fasterpam(
    source: DistanceSource,
    medoids: Ints,
    uniform_draws: Floats,
    execution: ExecutionContext,
    weights: Floats | None = None,
) -> int | None:
    """Optimize the (k,) row indices `medoids` in place. Entries of -1 are first sampled by `uniform_draws`.

    Return the number of passes over the rows, or None if the initialization found too few rows at a
    positive distance from the medoids.
    """
    row_count, k = len(source.values), len(medoids)
    if weights is not None and medoids[0] < 0:
        totals = weights.cumsum()
        medoids[0] = totals[:-1].searchsorted(uniform_draws[0] * totals[-1], side="right")
    assignment = allocate_assignment(source, medoids, weights)
    buffers = _allocate_buffers(assignment)
    task_size = BATCH_SIZE * max(1, _TASK_PAIRS // (BATCH_SIZE * row_count))
    for start in range(0, k, task_size):
        execution.report_progress("seeding", start, k - start)
        stop = min(start + task_size, k)
        if not initialize_medoids(
            source, assignment, start, stop, uniform_draws, buffers.candidate_distances
        ):
            return None
    step, final_step = 0, row_count  # one step per candidate, counted across passes
    while step < final_step:
        execution.report_progress("swapping medoids", step, final_step - step)
        start = step % row_count
        pass_offset, stop = step - start, min(row_count, start + final_step - step)
        steps_since_swap = step - (final_step - row_count)
        if steps_since_swap >= task_size and stop - start > task_size:  # swaps are rare: look ahead
            lookahead = range(start, min(stop, start + min(4 * steps_since_swap, 64 * task_size)))
            start = _find_next_improving_candidate(source, assignment, lookahead, task_size, execution)
            stop = min(start + 1, lookahead.stop)
        stop = min(stop, start + task_size)
        last_swapped = _scan_candidates(source, assignment, start, stop, True, buffers)
        step = pass_offset + stop
        if last_swapped >= 0:
            final_step = pass_offset + last_swapped + row_count
    return -(-final_step // row_count)
