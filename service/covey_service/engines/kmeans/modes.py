"""k-modes (Huang, Data Min. Knowl. Discov. 2, 1998): k-means under the Hamming distance.

A center holds each column's mode, the lowest value on a tie, or NaN if the column is missing in all of its
rows.
"""

from collections.abc import Iterator

import numpy as np

from covey_service.engines.kmeans.lloyd import KMeansSolution
from covey_service.engines.kmeans.plus_plus import KMeansPlusPlus
from covey_service.engines.kmeans.row_view import create_row_view, take_rows
from covey_service.engines.kmeans.sampling import draw_rows
from covey_service.engines.kmeans.validation import create_distinct_rows_error
from covey_service.neighbors import distance_kernels
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel
from covey_service.runtime.validation import require

_VALUES_PER_TASK = 1 << 18


@kernel
def _compute_column_modes(
    sorted_columns: Floats,
    sorted_rows: Ints,
    labels: Ints,
    weights: Floats,
    start: int,
    stop: int,
    scratch: Floats,
    modes: Floats,
) -> None:
    """Fill `modes[:, start:stop]`, by summing each cluster's weights in every run of equal values.

    `sorted_columns` is (column_count, row_count) with NaN last, `sorted_rows` holds the row index of each of
    its values, `weights` is empty if all are 1, and `scratch` is (3, k).
    """
    last_runs, run_counts, best_counts = scratch[0], scratch[1], scratch[2]
    for column in range(start, stop):
        for label in range(len(modes)):
            last_runs[label] = best_counts[label] = 0
            modes[label, column] = np.nan
        run_id = 0
        for index in range(sorted_columns.shape[1]):
            value, row = sorted_columns[column, index], sorted_rows[column, index]
            label, weight = labels[row], weights[row] if len(weights) else 1.0
            if np.isnan(value):
                break
            run_id += index == 0 or value != sorted_columns[column, index - 1]
            count = run_counts[label] + weight if last_runs[label] == run_id else weight
            last_runs[label], run_counts[label] = run_id, count
            if count > best_counts[label]:
                best_counts[label], modes[label, column] = count, value


class KModesSolver:
    """Buffers for any number of runs on the float64 `values`. `labels` holds the result of the last run."""

    labels: Ints

    def __init__(self, values: Matrix, weights: Floats | None, k: int, execution: ExecutionContext) -> None:
        self._values, self._weights, self._k, self._execution = values, weights, k, execution
        # An all-missing row is as far from itself as from any other row, so it cannot be a center.
        self._is_observed = ~np.isnan(values).all(axis=1)
        require(self._is_observed.any(), "every value is missing, so there is nothing to cluster")
        self._sorted_columns = np.empty(values.shape[::-1])
        self._sorted_rows = np.empty(values.shape[::-1], np.int64)
        self._columns_per_task = _VALUES_PER_TASK // len(values) + 1
        execution.map_blocks(self._sort_columns, values.shape[1], self._columns_per_task)

    def _sort_columns(self, start: int, stop: int) -> None:
        columns = self._values.T[start:stop].copy()
        self._sorted_rows[start:stop] = order = columns.argsort(axis=1)
        self._sorted_columns[start:stop] = np.take_along_axis(columns, order, axis=1)

    def iter_initial_centers(
        self, init: str, restart_count: int, rng: np.random.Generator
    ) -> Iterator[Matrix]:
        """Return `restart_count` arrays of initial centers. "auto" means "k-means++"."""
        view = create_row_view(self._values, np.flatnonzero(self._is_observed), self._weights)
        if init == "random":
            return (take_rows(view, draw_rows(view, self._k, rng)) for _ in range(restart_count))
        plus_plus = KMeansPlusPlus(distance_kernels.HAMMING, view, self._execution)
        return (plus_plus.draw_centers(self._k, rng)[0] for _ in range(restart_count))

    def _assign_rows(self, centers: Matrix) -> float:
        """Set `labels` and return the total distance. Empty `centers` are relocated to the farthest rows."""
        k = self._k
        while True:
            panels = distance_kernels.pack_panels(centers)
            self.labels, distances = distance_kernels.find_nearest(
                distance_kernels.HAMMING, self._values, panels, k, self._execution
            )
            empty_labels = np.flatnonzero(np.bincount(self.labels, minlength=k) == 0)
            if not len(empty_labels):
                return float((distances if self._weights is None else distances * self._weights).sum())
            candidate_rows = np.flatnonzero((distances > 0) & self._is_observed)
            if not len(candidate_rows):
                raise create_distinct_rows_error(k, k - len(empty_labels))
            farthest_rows = candidate_rows[
                np.argsort(-distances[candidate_rows], kind="stable")[: len(empty_labels)]
            ]
            if self._weights is not None:
                repeat_counts = np.ceil(self._weights[farthest_rows]).clip(max=len(empty_labels))
                farthest_rows = farthest_rows.repeat(repeat_counts.astype(np.int64))[: len(empty_labels)]
            centers[empty_labels[: len(farthest_rows)]] = self._values[farthest_rows]

    def _compute_modes(self) -> Matrix:
        column_count = self._values.shape[1]
        modes = np.empty((self._k, column_count))
        weights = np.empty(0) if self._weights is None else self._weights

        def compute_block(start: int, stop: int) -> None:
            scratch = np.zeros((3, self._k))
            _compute_column_modes(
                self._sorted_columns, self._sorted_rows, self.labels, weights, start, stop, scratch, modes
            )

        self._execution.map_blocks(compute_block, column_count, self._columns_per_task)
        return modes

    def solve_from(self, centers: Matrix, max_iterations: int) -> KMeansSolution:
        """Iterate from `centers`, (k, column_count), until no label changes or `max_iterations`."""
        centers, iteration_count = centers.copy(), 0
        inertia = self._assign_rows(centers)
        while iteration_count < max_iterations:
            self._execution.report_progress("iterating", iteration_count, max_iterations - iteration_count)
            centers, previous_labels = self._compute_modes(), self.labels
            inertia = self._assign_rows(centers)
            iteration_count += 1
            if np.array_equal(previous_labels, self.labels):
                break
        return KMeansSolution(centers, inertia, iteration_count)
