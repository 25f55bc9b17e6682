"""Lloyd's algorithm (IEEE Trans. Inf. Theory 28(2), 1982), independent of where the rows are stored.

`advance_iteration` is a state machine that updates the centers, tests for convergence and selects the next
step. A subclass of `LloydSolver` executes that step on the rows. The center of an empty cluster is relocated
to the row farthest from its own center.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from covey_service.engines.kmeans.row_view import (
    DISTANCE_RELATIVE_ERROR,
    RowView,
    add_block,
    get_matrix_row,
    get_padded_width,
    load_block,
    load_weight,
)
from covey_service.engines.kmeans.statistics import ClusterStatistics, allocate_statistics
from covey_service.engines.kmeans.validation import create_distinct_rows_error
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, allocate_aligned_zeros
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel
from covey_service.runtime.simd.transpose import BLOCK_LANES

STEP_START = 0
STEP_ASSIGN_ALL = 1  # label every row
STEP_REASSIGN = 2  # relabel the rows, and update the state's `masses` and `residual_sums` incrementally
STEP_ACCUMULATE = 3  # recompute the `ClusterStatistics` from the labels
STEP_RELOCATE = 4  # relocate the centers of empty clusters
STEP_DONE = 5

# Indices into `LloydState.status`.
CURRENT_STEP, _ITERATION_COUNT, _IS_CONVERGED = range(3)
_UNRELAXED_ITERATIONS = 3
# A difference of masses below this fraction of them may be only the rounding error of fractional weights.
MASS_RELATIVE_ERROR = 1e-10


class LloydState(NamedTuple):
    centers: Floats  # (k, padded_width)
    masses: Floats  # (k,)
    residual_sums: Floats  # (k, padded_width): as in `ClusterStatistics`, but updated incrementally
    shifts: Floats  # (k,): the distance that each center moved in the last update
    # (k,): the sum over all updates of the center's shift plus the largest shift of any other center
    cumulative_shifts: Floats
    status: Ints  # (3,): mutable scalars, in an array so that kernels can write them
    is_spherical: bool  # whether centers are normalized to unit length


class IterationOptions(NamedTuple):
    shift_tolerance: float  # converged when the squared shifts of the centers sum to at most this
    max_iterations: int
    # The factor on each center's step after `_UNRELAXED_ITERATIONS`. Above 1 this is no longer Lloyd's
    # algorithm, but it crosses a plateau of the inertia in about half the iterations.
    over_relaxation: float = 1.0


class KMeansSolution(NamedTuple):
    centers: Matrix  # (k, column_count)
    inertia: float
    iteration_count: int


@inline_kernel
def move_row(
    view: RowView, state: LloydState, row: int, old_label: int, new_label: int, start: int, stop: int
) -> None:
    """Move columns `start:stop` of `row` between the incremental sums, and its weight if `start` is 0."""
    matrix_row, weight, padded_width = (
        get_matrix_row(view, row),
        load_weight(view, row),
        state.centers.shape[1],
    )
    if start == 0:
        state.masses[old_label] -= weight
        state.masses[new_label] += weight
    for column in range(start, stop, BLOCK_LANES):
        block = load_block(view, matrix_row, column)
        old_residual = block - simd.load_vector(state.centers, old_label * padded_width + column)
        new_residual = block - simd.load_vector(state.centers, new_label * padded_width + column)
        add_block(state.residual_sums, old_label, column, old_residual * -weight)
        add_block(state.residual_sums, new_label, column, new_residual * weight)


@inline_kernel
def _update_center(state: LloydState, label: int, over_relaxation: float) -> float:
    """Move a center to its cluster's mean, normalized if `state.is_spherical`. Return the squared shift."""
    centers, residual_sums, mass = state.centers, state.residual_sums, state.masses[label]
    start, stop = label * centers.shape[1], (label + 1) * centers.shape[1]
    inverse_norm = 1.0
    if state.is_spherical:
        squares = simd.zero_vector(centers)
        for index in range(start, stop, BLOCK_LANES):
            mean = (
                simd.load_vector(centers, index)
                + simd.load_vector(residual_sums, index) * over_relaxation / mass
            )
            squares = simd.fma(mean, mean, squares)
        norm = math.sqrt(simd.reduce_sum(squares))
        if norm < DISTANCE_RELATIVE_ERROR:  # the rows sum to zero, so every direction is optimal
            return 0.0
        inverse_norm = 1 / norm
    squares = simd.zero_vector(centers)
    for index in range(start, stop, BLOCK_LANES):
        old_center, residual_sum = simd.load_vector(centers, index), simd.load_vector(residual_sums, index)
        new_center = (old_center + residual_sum * over_relaxation / mass) * inverse_norm
        shift = new_center - old_center
        simd.store_vector(centers, index, new_center)
        simd.store_vector(residual_sums, index, residual_sum - shift * mass)
        squares = simd.fma(shift, shift, squares)
    squared_shift: float = simd.reduce_sum(squares)
    return squared_shift


@inline_kernel
def _update_centers(state: LloydState, over_relaxation: float) -> float:
    """Update every center, `shifts` and `cumulative_shifts`. Return the sum of the squared shifts."""
    total_squared_shift = max_shift = second_shift = 0.0
    for label in range(len(state.centers)):
        squared_shift = _update_center(state, label, over_relaxation)
        state.shifts[label] = shift = math.sqrt(squared_shift)
        total_squared_shift += squared_shift
        max_shift, second_shift = max(max_shift, shift), max(second_shift, min(max_shift, shift))
    for label in range(len(state.centers)):
        shift = state.shifts[label]
        state.cumulative_shifts[label] += shift + (second_shift if shift == max_shift else max_shift)
        state.cumulative_shifts[label] *= 1 + DISTANCE_RELATIVE_ERROR
    return total_squared_shift


@inline_kernel
def _synchronize_sums(state: LloydState, statistics: ClusterStatistics) -> bool:
    """Replace the incremental sums by those of `statistics`. Return whether they agreed within rounding.

    They disagree if a huge row entered and left a cluster, and absorbed the contributions of the other rows.
    """
    is_accurate, padded_width = True, state.centers.shape[1]
    for label in range(len(state.centers)):
        state.masses[label], squares = statistics.masses[label], simd.zero_vector(state.centers)
        for index in range(label * padded_width, (label + 1) * padded_width, BLOCK_LANES):
            residual_sum = simd.load_vector(statistics.residual_sums, index)
            difference = residual_sum - simd.load_vector(state.residual_sums, index)
            squares = simd.fma(difference, difference, squares)
            simd.store_vector(state.residual_sums, index, residual_sum)
        tolerance = DISTANCE_RELATIVE_ERROR**2 * statistics.masses[label] * statistics.inertias[label]
        is_accurate &= simd.reduce_sum(squares) <= tolerance
    return is_accurate


@kernel
def advance_iteration(
    state: LloydState, statistics: ClusterStatistics, labels_changed: bool, options: IterationOptions
) -> int:
    """Record that the current step is complete, and return the next step.

    `labels_changed` is whether a completed `STEP_REASSIGN` changed any label.
    """
    status, completed_step = state.status, state.status[CURRENT_STEP]
    if completed_step == STEP_START:
        for label in range(len(state.centers)):
            state.cumulative_shifts[label] = 0.0
        status[_IS_CONVERGED] = False
    elif completed_step == STEP_ACCUMULATE:
        status[_IS_CONVERGED] &= _synchronize_sums(state, statistics)
    elif completed_step == STEP_REASSIGN:
        status[_IS_CONVERGED] |= not labels_changed
    has_empty_cluster = False
    for label in range(len(state.masses)):
        has_empty_cluster |= state.masses[label] <= MASS_RELATIVE_ERROR * statistics.masses[label]
    is_finished = status[_IS_CONVERGED] != 0 or status[_ITERATION_COUNT] >= options.max_iterations

    if completed_step == STEP_START:
        next_step = STEP_ASSIGN_ALL
    elif completed_step != STEP_ASSIGN_ALL and not has_empty_cluster and not is_finished:
        next_step = STEP_REASSIGN
        over_relaxation = (
            options.over_relaxation if status[_ITERATION_COUNT] >= _UNRELAXED_ITERATIONS else 1.0
        )
        status[_IS_CONVERGED] = _update_centers(state, over_relaxation) <= options.shift_tolerance
        status[_ITERATION_COUNT] += 1
    elif completed_step != STEP_ACCUMULATE:
        next_step = STEP_ACCUMULATE
    else:
        next_step = STEP_RELOCATE if has_empty_cluster else STEP_DONE
    status[CURRENT_STEP] = next_step
    return next_step


class LloydSolver(ABC):
    """Buffers for any number of runs on one table. `state` and `statistics` describe the last run."""

    def __init__(self, k: int, column_count: int, is_spherical: bool, execution: ExecutionContext) -> None:
        self.execution, self._column_count = execution, column_count
        centers, residual_sums = allocate_aligned_zeros((2, k, get_padded_width(column_count)), np.float64)
        masses, status = np.zeros(k), np.zeros(3, np.int64)
        self.state = LloydState(
            centers, masses, residual_sums, np.zeros(k), np.zeros(k), status, is_spherical
        )
        self.statistics = allocate_statistics(centers)
        self._last_centers: Matrix | None = None
        self._relocated_weight = 1.0  # moves to an empty cluster: one copy of a row, at most its weight

    @abstractmethod
    def _run_steps(self, options: IterationOptions) -> int:
        """Call `advance_iteration` and execute its step, once or more. Return the last step.

        The caller handles `STEP_RELOCATE` and `STEP_DONE`.
        """

    def solve_from(self, centers: Matrix, options: IterationOptions, stage: str | None) -> KMeansSolution:
        """Iterate from `centers`, (k, column_count), until no label changes or `options` ends the run.

        Progress is reported under the name `stage`, or not at all if it is None.
        """
        status, current_centers = self.state.status, self.state.centers[:, : self._column_count]
        status.fill(0)  # STEP_START, no iterations, not converged
        # Reuse the labels and statistics of the last solution. Benchmark: kmeans-seeded/200k-32.
        if centers is self._last_centers:
            status[CURRENT_STEP] = STEP_ACCUMULATE
        current_centers[:], self._last_centers = centers, None
        self.execution.raise_if_stopped()
        while (step := self._run_steps(options)) != STEP_DONE:
            self.execution.raise_if_stopped()
            if stage:
                iteration_count = int(status[_ITERATION_COUNT])
                self.execution.report_progress(
                    stage, iteration_count, options.max_iterations - iteration_count
                )
            if step == STEP_RELOCATE:
                self._relocate_empty_clusters(options.max_iterations)
        self._last_centers = current_centers.copy()
        return KMeansSolution(
            self._last_centers, math.fsum(self.statistics.inertias.tolist()), int(status[_ITERATION_COUNT])
        )

    def _relocate_empty_clusters(self, max_iterations: int) -> None:
        """Relocate empty centers to the rows farthest from their centers, then update if iterations remain.

        Each cluster donates at most one row, so that no two empty clusters receive equal rows.
        """
        state = self.state
        masses, residual_sums, _, max_squared_distances, farthest_rows = self.statistics
        empty_labels = np.flatnonzero(masses == 0)
        donor_count = min(len(empty_labels), np.count_nonzero(max_squared_distances))
        if not donor_count:
            raise create_distinct_rows_error(len(masses), len(masses) - len(empty_labels))
        donor_labels = np.argsort(-max_squared_distances, kind="stable")[:donor_count]
        state.centers[empty_labels[:donor_count]] = farthest_rows[donor_labels]
        masses[donor_labels] -= self._relocated_weight
        donated_residuals = farthest_rows[donor_labels] - state.centers[donor_labels]
        residual_sums[donor_labels] -= self._relocated_weight * donated_residuals
        masses[masses <= 0] = 1  # a center with a zero residual sum does not move
        state.status[CURRENT_STEP], state.status[_IS_CONVERGED] = STEP_ACCUMULATE, False
        advance_iteration(state, self.statistics, True, IterationOptions(0.0, max_iterations))
        state.status[CURRENT_STEP] = STEP_START


class InMemorySolver(LloydSolver):
    """Solves k-means on the rows of `view`. `labels` (int32) holds the result of the last run."""

    def __init__(self, view: RowView, k: int, is_spherical: bool, execution: ExecutionContext) -> None:
        super().__init__(k, view.column_count, is_spherical, execution)
        self.view, self.labels = view, np.zeros(view.row_count, np.int32)
        if len(view.weights):
            self._relocated_weight = min(1.0, float(view.weights.min()))
