"""Lloyd's algorithm on rows in memory, skipping the rows whose label cannot have changed.

This is Hamerly's method (Making k-means even faster, SDM 2010) with its two bounds combined into one margin:
how much farther every other center is than the row's own. The margin shrinks by at most the growth of the
cluster's cumulative shift, so the label is valid until the cumulative shift reaches the row's shift limit.
"""

from typing import NamedTuple

import numpy as np

from covey_service.engines.kmeans.cost_model import (
    MAX_SERIAL_CYCLES,
    estimate_row_cycles,
    get_search_block_size,
)
from covey_service.engines.kmeans.lloyd import (
    CURRENT_STEP,
    STEP_ACCUMULATE,
    STEP_ASSIGN_ALL,
    STEP_REASSIGN,
    InMemorySolver,
    IterationOptions,
    LloydState,
    advance_iteration,
    move_row,
)
from covey_service.engines.kmeans.moved_centers import (
    MovedCenterBounds,
    confirm_labels,
    create_moved_center_bounds,
    record_center_shifts,
    record_full_search,
)
from covey_service.engines.kmeans.prefilter import (
    BATCH_SIZE,
    MARGIN,
    UPPER_BOUND,
    Float32Prefilter,
    allocate_panel,
    create_prefilter,
    get_batch_result,
    get_nearest_center,
    load_centers,
    prefilter_batch,
)
from covey_service.engines.kmeans.row_view import (
    RowView,
)
from covey_service.engines.kmeans.statistics import (
    ClusterStatistics,
    accumulate_rows,
    compute_statistics,
    get_accumulation_block_size,
)
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel
from covey_service.runtime.monomorphic import bind_first_signature

_MAX_SERIAL_STEPS = 64  # per kernel call, between cancellation checks


class AssignmentState(NamedTuple):
    labels: Ints  # (row_count,), int32
    shift_limits: Floats  # (row_count,): the margin plus the cluster's cumulative shift at the last search
    # (row_count,): from each block's start, the rows to search, and after the search those whose label
    # changed
    row_queue: Ints
    previous_labels: Ints  # (row_count,): the labels of the changed rows, aligned with `row_queue`
    search_counts: Ints  # (block_count,): the rows that each block last searched
    change_counts: Ints  # (block_count,): the labels that each block last changed
    block_size: int
    moved_center_bounds: MovedCenterBounds


@kernel
def _assign_block(
    view: RowView,
    prefilter: Float32Prefilter,
    centers: Floats,
    cumulative_shifts: Floats,
    assignment: AssignmentState,
    start: int,
    is_new_run: bool,
    panel: Floats,
) -> None:
    """Label the block of rows from `start`. If `is_new_run`, ignore the stored bounds."""
    labels, shift_limits, row_queue, previous_labels, search_counts, change_counts, block_size, bounds = (
        assignment
    )
    queue_stop = start
    for row in range(start, min(start + block_size, view.row_count)):
        cumulative_shift = simd.load_scalar(cumulative_shifts, simd.load_scalar(labels, row))
        simd.store_scalar(row_queue, queue_stop, row)  # branchless: kept only if `queue_stop` advances
        queue_stop += is_new_run | (simd.load_scalar(shift_limits, row) <= cumulative_shift)
    search_counts[start // block_size] = queue_stop - start
    if bounds.moved_count[0]:
        queue_stop = confirm_labels(
            bounds,
            view,
            prefilter,
            centers,
            cumulative_shifts,
            labels,
            shift_limits,
            row_queue,
            start,
            queue_stop,
            panel,
        )

    changed_stop, inverse_scale = start, 1 / prefilter.scale
    for batch_start in range(start, queue_stop, BATCH_SIZE):
        prefilter_batch(view, prefilter, row_queue, batch_start, queue_stop, panel)
        for index in range(batch_start, min(batch_start + BATCH_SIZE, queue_stop)):
            row, lane = simd.load_scalar(row_queue, index), index - batch_start
            label, margin = get_nearest_center(view, row, centers, inverse_scale, panel, lane)
            previous_label = simd.load_scalar(labels, row)
            simd.store_scalar(row_queue, changed_stop, row)
            simd.store_scalar(previous_labels, changed_stop, previous_label)
            changed_stop += label != previous_label
            simd.store_scalar(labels, row, label)
            simd.store_scalar(shift_limits, row, margin + simd.load_scalar(cumulative_shifts, label))
            if len(bounds.lower_bounds):
                has_bound = get_batch_result(panel, MARGIN, lane) > 0
                upper_bound = get_batch_result(panel, UPPER_BOUND, lane) * inverse_scale if has_bound else 0.0
                record_full_search(bounds, view, row, centers, label, margin, upper_bound)
    change_counts[start // block_size] = changed_stop - start


@inline_kernel
def _apply_label_changes(view: RowView, assignment: AssignmentState, state: LloydState) -> bool:
    """Move the relabeled rows between the incremental sums, in row order. Return whether there were any."""
    labels_changed = False
    for block in range(len(assignment.change_counts)):
        start = block * assignment.block_size
        for index in range(start, start + assignment.change_counts[block]):
            row = simd.load_scalar(assignment.row_queue, index)
            old_label = simd.load_scalar(assignment.previous_labels, index)
            new_label = simd.load_scalar(assignment.labels, row)
            move_row(view, state, row, old_label, new_label, 0, view.column_count)
            labels_changed = True
    return labels_changed


# Bypassing the type dispatch matters on small tables. Benchmark: kmeans-small/150-4.
@bind_first_signature
@kernel
def _run_serial_steps(
    view: RowView,
    prefilter: Float32Prefilter,
    assignment: AssignmentState,
    state: LloydState,
    statistics: ClusterStatistics,
    panel: Floats,
    options: IterationOptions,
    accumulation_block_size: int,
) -> int:
    """Execute steps while they are too small to parallelize. Return the first step that was not executed."""
    row_cycles, step_count = estimate_row_cycles(len(state.centers), view.column_count), 0
    while True:
        labels_changed = state.status[CURRENT_STEP] == STEP_REASSIGN and _apply_label_changes(
            view, assignment, state
        )
        step = advance_iteration(state, statistics, labels_changed, options)
        if step == STEP_ACCUMULATE:
            if view.row_count > accumulation_block_size:
                return step
            accumulate_rows(view, assignment.labels, state.centers, 0, view.row_count, statistics)
        elif step in (STEP_ASSIGN_ALL, STEP_REASSIGN):
            is_new_run = step == STEP_ASSIGN_ALL
            load_centers(prefilter, state.centers)
            if len(assignment.moved_center_bounds.lower_bounds):
                record_center_shifts(assignment.moved_center_bounds, prefilter, state.shifts, is_new_run)
            expected_search_count = view.row_count
            if not is_new_run:  # about as many as in the previous iteration
                expected_search_count = 0
                for search_count in assignment.search_counts:
                    expected_search_count += search_count
            expected_cycles = 2 * view.row_count + expected_search_count * row_cycles
            if step_count >= _MAX_SERIAL_STEPS or expected_cycles > MAX_SERIAL_CYCLES:
                return step
            for start in range(0, view.row_count, assignment.block_size):
                _assign_block(
                    view,
                    prefilter,
                    state.centers,
                    state.cumulative_shifts,
                    assignment,
                    start,
                    is_new_run,
                    panel,
                )
        else:
            return step
        step_count += 1


class HamerlySolver(InMemorySolver):
    """Solves k-means on the rows of `view`. It needs a few bytes per row, whatever `k` is."""

    def __init__(self, view: RowView, k: int, is_spherical: bool, execution: ExecutionContext) -> None:
        super().__init__(view, k, is_spherical, execution)
        row_count = view.row_count
        block_size = get_search_block_size(row_count, k, view.column_count)
        search_counts, change_counts = np.empty((2, -(-row_count // block_size)), np.int64)
        self._prefilter = create_prefilter(view, k)
        self._assignment = AssignmentState(
            labels=self.labels,
            shift_limits=np.empty(row_count),
            row_queue=np.empty(row_count, np.int64),
            previous_labels=np.empty(row_count, np.int32),
            search_counts=search_counts,
            change_counts=change_counts,
            block_size=block_size,
            moved_center_bounds=create_moved_center_bounds(view, self._prefilter, k),
        )
        self._panel = allocate_panel(self._prefilter)
        self._accumulation_block_size = get_accumulation_block_size(self.state.centers)

    def _run_steps(self, options: IterationOptions) -> int:
        step = _run_serial_steps(
            self.view,
            self._prefilter,
            self._assignment,
            self.state,
            self.statistics,
            self._panel,
            options,
            self._accumulation_block_size,
        )
        if step == STEP_ACCUMULATE:
            compute_statistics(self.view, self.labels, self.state.centers, self.statistics, self.execution)
        elif step in (STEP_ASSIGN_ALL, STEP_REASSIGN):
            self._assign_in_parallel(is_new_run=step == STEP_ASSIGN_ALL)
        return step

    def _assign_in_parallel(self, is_new_run: bool) -> None:
        view, prefilter, assignment, state = self.view, self._prefilter, self._assignment, self.state

        def assign_block(start: int) -> None:
            panel = allocate_panel(prefilter)
            _assign_block(
                view, prefilter, state.centers, state.cumulative_shifts, assignment, start, is_new_run, panel
            )

        self.execution.map_tasks(assign_block, range(0, view.row_count, assignment.block_size))
