"""Greedy k-means++ (Arthur and Vassilvitskii, SODA 2007).

A row's cost is its weight times its squared Euclidean or Hamming distance to the nearest center so far, and
the potential is the sum of the costs. Candidates for the next center are drawn with probability proportional
to their cost, and the one that gives the lowest potential is selected.

The kernels share these arrays:
    panels      (panel_count, column_count, lane_count): the transposed rows, as in `distance_kernels`
    candidates  (_CANDIDATE_SLOTS, column_count): the newest center, then the candidates for the next
    costs       (panel_count * lane_count,): 0 in the padding lanes of the last panel
    weights     like `costs`, or empty if all are 1
    potentials  (panel_count, _CANDIDATE_SLOTS): each panel's potential if that candidate were selected
    uniforms    (k, _CANDIDATE_SLOTS): random numbers in [0, 1)
"""

import numpy as np

from covey_service.engines.kmeans.row_view import RowView, get_matrix_row, load_value
from covey_service.engines.kmeans.sampling import draw_row
from covey_service.neighbors import distance_kernels
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Matrix, allocate_aligned_zeros
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import inline_kernel, kernel

_CANDIDATE_SLOTS = 2 * distance_kernels.TILE_ROWS  # one float64 vector
_PANEL_LANES = simd.STRIP_BYTES // 8
_VALUES_PER_TASK = 1 << 18


@kernel
def _evaluate_candidates(
    metric_code: int,
    panels: Floats,
    start: int,
    stop: int,
    candidates: Matrix,
    candidate_count: int,
    costs: Floats,
    weights: Floats,
    potentials: Floats,
) -> None:
    """For panels `start:stop`, update `costs` with the newest center and compute `potentials`."""
    last_slot = candidate_count - 1
    for panel in range(start, stop):
        cost_offset = panel * panels.shape[2]
        for slot in range(0, candidate_count, distance_kernels.TILE_ROWS):
            # A constant metric code lets each inlined call be specialized.
            if metric_code == distance_kernels.HAMMING:
                tile = distance_kernels.accumulate_tile(
                    distance_kernels.HAMMING, candidates, slot, last_slot, panels, panel
                )
            else:
                tile = distance_kernels.accumulate_tile(
                    distance_kernels.SQUARED, candidates, slot, last_slot, panels, panel
                )
            if len(weights):
                factors = simd.load_strip(weights, cost_offset)
                tile = (tile[0] * factors, tile[1] * factors, tile[2] * factors, tile[3] * factors)
            panel_costs = simd.load_strip(costs, cost_offset)
            if slot == 0:
                panel_costs = simd.minimum(tile[0], panel_costs)
                simd.store_vector(costs, cost_offset, panel_costs)
            for tile_row in range(distance_kernels.TILE_ROWS):
                potentials[panel, slot + tile_row] = simd.reduce_sum(
                    simd.minimum(tile[tile_row], panel_costs)
                )


@inline_kernel
def _search_cumulative(
    weights: Floats, start: int, stop: int, stride: int, target: float
) -> tuple[int, float]:
    """Return the index at which the cumulative sum of `weights[start:stop:stride]` exceeds `target`, and the
    remainder of `target` there. The index has a positive weight unless all weights are zero."""
    selected_index = start
    for index in range(start, stop, stride):
        weight = simd.load_scalar(weights, index)
        if weight > 0:
            selected_index = index
            if target < weight:
                break
            target -= weight
    return selected_index, target


@kernel
def _select_centers(
    metric_code: int,
    panels: Floats,
    candidates: Matrix,
    costs: Floats,
    weights: Floats,
    potentials: Floats,
    uniforms: Floats,
    centers: Matrix,
    start: int,
    stop: int,
) -> float:
    """Select `centers[start:stop]` and return the potential. `potentials` must be current for the first."""
    best_potential = 0.0
    panel_count, column_count, lane_count = panels.shape
    for label in range(start, stop):
        if label > start:
            _evaluate_candidates(
                metric_code, panels, 0, panel_count, candidates, _CANDIDATE_SLOTS, costs, weights, potentials
            )
        total_potentials = simd.zero_vector(potentials)
        for panel in range(panel_count):
            total_potentials += simd.load_vector(potentials, panel * _CANDIDATE_SLOTS)
        best_potential = simd.reduce_min(total_potentials)
        best_slot = simd.count_trailing_zeros(simd.to_bitmask(total_potentials == best_potential))
        for column in range(column_count):
            centers[label, column] = candidates[0, column] = candidates[best_slot, column]
        # The last slot holds the sampling weights, because evaluating a panel overwrites the first tile.
        weight_slot = _CANDIDATE_SLOTS - 1
        for panel in range(panel_count):
            potentials[panel, weight_slot] = potentials[panel, best_slot]
        for slot in range(1, _CANDIDATE_SLOTS):
            target = uniforms[label, slot] * best_potential
            index, target = _search_cumulative(
                potentials, weight_slot, potentials.size, _CANDIDATE_SLOTS, target
            )
            panel = index // _CANDIDATE_SLOTS
            # Only the drawn panel needs its costs updated with the newest center now.
            _evaluate_candidates(
                metric_code, panels, panel, panel + 1, candidates, 1, costs, weights, potentials
            )
            row = _search_cumulative(costs, panel * lane_count, (panel + 1) * lane_count, 1, target)[0]
            for column in range(column_count):
                candidates[slot, column] = panels[panel, column, row % lane_count]
    return best_potential


@kernel
def _reset_candidates(
    panels: Floats, row_count: int, first_row: int, candidates: Matrix, costs: Floats
) -> None:
    """Fill `candidates` with the row `first_row`, and set every row's cost to infinity."""
    panel, lane = divmod(first_row, panels.shape[2])
    for slot in range(len(candidates)):
        for column in range(candidates.shape[1]):
            candidates[slot, column] = panels[panel, column, lane]
    for row in range(row_count):
        costs[row] = np.inf


@kernel
def _draw_centers_serially(
    metric_code: int,
    panels: Floats,
    row_count: int,
    first_row: int,
    candidates: Matrix,
    costs: Floats,
    weights: Floats,
    potentials: Floats,
    uniforms: Floats,
    centers: Matrix,
) -> float:
    """Draw all centers of a small table in one kernel call. Benchmark: kmeans-small/150-4."""
    _reset_candidates(panels, row_count, first_row, candidates, costs)
    _evaluate_candidates(
        metric_code, panels, 0, len(panels), candidates, _CANDIDATE_SLOTS, costs, weights, potentials
    )
    return _select_centers(
        metric_code, panels, candidates, costs, weights, potentials, uniforms, centers, 0, len(centers)
    )


@kernel
def _pack_view(view: RowView, start: int, stop: int, panels: Floats) -> None:
    """Fill `panels[start:stop]` like `distance_kernels.pack_panels`, without a copy of the rows."""
    for row in range(start * _PANEL_LANES, min(stop * _PANEL_LANES, view.row_count)):
        matrix_row, panel, lane = get_matrix_row(view, row), row // _PANEL_LANES, row % _PANEL_LANES
        for column in range(view.column_count):
            panels[panel, column, lane] = load_value(view, matrix_row, column)


class KMeansPlusPlus:
    """Draws initial centers from the rows of `view`. `metric_code` is `SQUARED` or `HAMMING`."""

    def __init__(self, metric_code: int, view: RowView, execution: ExecutionContext) -> None:
        self._metric_code, self._view, self._execution = metric_code, view, execution
        panel_count = -(-view.row_count // _PANEL_LANES)
        self._panels_per_task = _VALUES_PER_TASK // (_PANEL_LANES * (view.column_count + 4)) + 1
        self._panels = panels = allocate_aligned_zeros(
            (panel_count, view.column_count, _PANEL_LANES), np.float64
        )
        execution.map_blocks(
            lambda start, stop: _pack_view(view, start, stop, panels), panel_count, self._panels_per_task
        )
        self._candidates = np.empty((_CANDIDATE_SLOTS, view.column_count))
        self._costs = np.zeros(panel_count * _PANEL_LANES)
        self._weights = view.weights
        if len(view.weights):
            self._weights = np.pad(view.weights, (0, len(self._costs) - view.row_count))
        self._potentials = np.empty((panel_count, _CANDIDATE_SLOTS))

    def draw_centers(self, k: int, rng: np.random.Generator) -> tuple[Matrix, float]:
        """Return centers of shape (k, column_count) and their potential.

        A row is repeated only if there are fewer than `k` distinct rows.
        """
        metric_code, panels = self._metric_code, self._panels
        candidates, costs, potentials = self._candidates, self._costs, self._potentials
        uniforms, centers = rng.random((k, _CANDIDATE_SLOTS)), np.empty((k, panels.shape[1]))
        weights, first_row = self._weights, draw_row(self._view, uniforms[0, 0])
        if k * len(panels) <= self._panels_per_task:
            return centers, _draw_centers_serially(
                metric_code,
                panels,
                self._view.row_count,
                first_row,
                candidates,
                costs,
                weights,
                potentials,
                uniforms,
                centers,
            )
        _reset_candidates(panels, self._view.row_count, first_row, candidates, costs)

        def evaluate_block(start: int, stop: int) -> None:
            _evaluate_candidates(
                metric_code, panels, start, stop, candidates, _CANDIDATE_SLOTS, costs, weights, potentials
            )

        centers_per_call = max(1, self._panels_per_task // len(panels))
        for start in range(0, k, centers_per_call):
            self._execution.map_blocks(evaluate_block, len(panels), self._panels_per_task)
            stop = min(start + centers_per_call, k)
            potential = _select_centers(
                metric_code, panels, candidates, costs, weights, potentials, uniforms, centers, start, stop
            )
        return centers, potential
