"""The initial centers for Lloyd's algorithm: random rows, k-means++, or k-means++ with local search."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from covey_service.engines.kmeans.cost_model import estimate_row_cycles
from covey_service.engines.kmeans.lloyd import InMemorySolver, IterationOptions, KMeansSolution
from covey_service.engines.kmeans.plus_plus import KMeansPlusPlus
from covey_service.engines.kmeans.row_view import take_rows
from covey_service.engines.kmeans.sampling import count_repeated_rows, draw_rows, sample_stratified
from covey_service.engines.kmeans.solver_choice import create_solver
from covey_service.engines.kmeans.swaps import apply_swaps, propose_swaps
from covey_service.engines.kmeans.validation import TooFewDistinctRows
from covey_service.neighbors import distance_kernels
from covey_service.runtime.arrays import Matrix

INIT_METHODS = ("auto", "k-means++", "random")
OVER_RELAXATION = 1.8
_MIN_RELAXED_CLUSTER_SIZE = 200  # smaller clusters converge too quickly to benefit from over-relaxation
_MAX_SEARCH_ITERATIONS = 50
# A local search run converges when a center's squared shift is this fraction of its squared standard error.
_SEARCH_TOLERANCE = 0.03
_SEARCH_ITERATION_CYCLES = 1 << 22
_MIN_SPECULATIVE_GAIN_RATIO = 0.08
_MAX_SPECULATIVE_SWAPS = 16
# The samples of all speculative swaps total at most this multiple of the row count.
_SPECULATIVE_ROW_BUDGET = 3
_MAX_DRAWS_PER_RESTART = 3
_MIN_IMPROVEMENT = 1e-3  # as a fraction of the mean inertia of a cluster


def get_search_sample_size(row_count: int, column_count: int, k: int) -> int:
    """Return the size of the local search's sample, which is used if `row_count` is over twice as large."""
    affordable_row_count = _SEARCH_ITERATION_CYCLES // estimate_row_cycles(k, column_count)
    return max(8192, 32 * k, min(row_count // 6, affordable_row_count))


def get_plus_plus_sample_size(k: int) -> int:
    """Return the size of the sample from which k-means++ draws the local search's initial centers."""
    return max(2048, 8 * k)


def _is_improvement(solution: KMeansSolution, best_inertia: float) -> bool:
    return solution.inertia < best_inertia * (1 - _MIN_IMPROVEMENT / len(solution.centers))


def _solve_approximately(solver: InMemorySolver, centers: Matrix, estimated_inertia: float) -> KMeansSolution:
    cluster_size = count_repeated_rows(solver.view) / len(centers)
    shift_tolerance = _SEARCH_TOLERANCE * estimated_inertia / cluster_size**2
    over_relaxation = OVER_RELAXATION if cluster_size >= _MIN_RELAXED_CLUSTER_SIZE else 1.0
    options = IterationOptions(shift_tolerance, _MAX_SEARCH_ITERATIONS, over_relaxation)
    return solver.solve_from(centers, options, "seeding")


def _improve_by_swaps(solver: InMemorySolver, best: KMeansSolution, speculative_swap_count: int) -> Matrix:
    """Apply swaps while they lower the inertia, and return the centers. `best` is the last run of `solver`.

    When no swap is guaranteed to improve, try speculative ones singly, at most `speculative_swap_count` in
    total.
    """
    while True:
        swaps = propose_swaps(solver, _MIN_SPECULATIVE_GAIN_RATIO if speculative_swap_count else 1.0)
        guaranteed_swaps = [swap for swap in swaps if swap.gain_ratio > 1]
        trials = (
            [guaranteed_swaps] if guaranteed_swaps else [[swap] for swap in swaps[:speculative_swap_count]]
        )
        for trial_swaps in trials:
            if not guaranteed_swaps:
                speculative_swap_count -= 1
            solution = _solve_approximately(solver, apply_swaps(best.centers, trial_swaps), best.inertia)
            if _is_improvement(solution, best.inertia):
                best = solution
                break
        else:
            return best.centers


def _iter_local_search_centers(
    solver: InMemorySolver, k: int, restart_count: int, rng: np.random.Generator
) -> Iterator[Matrix]:
    """Refine k-means++ draws on a sample. Improve by swaps, and yield, each draw that is the best so far."""
    view, sample_solver = solver.view, solver
    row_count = count_repeated_rows(view)
    sample_size = get_search_sample_size(row_count, view.column_count, k)
    if row_count > 2 * sample_size:
        sample = sample_stratified(view, sample_size, rng)
        sample_solver = create_solver(sample, k, solver.state.is_spherical, solver.execution)
    search_row_count = count_repeated_rows(sample_solver.view)
    plus_plus_sample = sample_stratified(sample_solver.view, get_plus_plus_sample_size(k), rng)
    plus_plus = KMeansPlusPlus(distance_kernels.SQUARED, plus_plus_sample, solver.execution)
    speculative_swap_count = min(
        _MAX_SPECULATIVE_SWAPS, k // 4, _SPECULATIVE_ROW_BUDGET * row_count // search_row_count
    )
    # If the table is much larger than the sample, extra draws are cheap relative to the final iterations.
    draws_per_restart = min(max(row_count // (4 * search_row_count), 1), _MAX_DRAWS_PER_RESTART)
    best_inertia = np.inf
    for _ in range(restart_count * draws_per_restart):
        centers, potential = plus_plus.draw_centers(k, rng)
        # A sample may lack distinct rows. The run on all rows then relocates the empty clusters or raises.
        with suppress(TooFewDistinctRows):
            estimated_inertia = potential * search_row_count / count_repeated_rows(plus_plus_sample)
            solution = _solve_approximately(sample_solver, centers, estimated_inertia)
            if not _is_improvement(solution, best_inertia):
                continue
            best_inertia = solution.inertia
            centers = _improve_by_swaps(sample_solver, solution, speculative_swap_count)
        if sample_solver is not solver:  # a small, distant cluster may have no row in the sample
            with suppress(TooFewDistinctRows):
                solution = solver.solve_from(centers, IterationOptions(0.0, max_iterations=0), "seeding")
                centers = _improve_by_swaps(solver, solution, speculative_swap_count=0)
        yield centers


def iter_initial_centers(
    init: str, solver: InMemorySolver, restart_count: int, rng: np.random.Generator
) -> Iterator[Matrix]:
    """Return at least one array of initial centers, (k, column_count), for `init` in `INIT_METHODS`."""
    view, k = solver.view, len(solver.state.centers)
    if init == "random" or k == 1:
        return (take_rows(view, draw_rows(view, k, rng)) for _ in range(restart_count))
    if init == "auto":
        return _iter_local_search_centers(solver, k, restart_count, rng)
    plus_plus = KMeansPlusPlus(distance_kernels.SQUARED, view, solver.execution)
    return (plus_plus.draw_centers(k, rng)[0] for _ in range(restart_count))
