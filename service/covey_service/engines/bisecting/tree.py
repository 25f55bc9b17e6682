"""Construction of the bisection tree.

Each split is one run of 2-means, initialized by greedy k-means++ on a sample of the cluster. Node 0 is the
root. A node's two children have consecutive indices, greater than its own.
"""

import heapq
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from covey_service.engines.kmeans.hamerly import HamerlySolver
from covey_service.engines.kmeans.initialization import OVER_RELAXATION
from covey_service.engines.kmeans.lloyd import IterationOptions
from covey_service.engines.kmeans.plus_plus import KMeansPlusPlus
from covey_service.engines.kmeans.row_view import create_row_view, get_padded_width
from covey_service.engines.kmeans.sampling import count_repeated_rows, get_total_weight, sample_stratified
from covey_service.engines.kmeans.statistics import compute_mean_and_inertia
from covey_service.engines.kmeans.validation import TooFewDistinctRows, create_distinct_rows_error
from covey_service.neighbors import distance_kernels
from covey_service.runtime.arrays import Floats, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext

PLUS_PLUS_SAMPLE_SIZE = 256
MAX_PARALLEL_SPLITS = 8
_WARM_START_THRESHOLD = 8192  # rows; a larger cluster is first split on a sample
_WARM_START_SAMPLE_DIVISOR = 12
_MAX_ITERATIONS = 300
_TOLERANCE = 1e-5  # on the sum of the two squared shifts, relative to the cluster's mean squared distance
_MIN_PARALLEL_VALUES = 1 << 15  # a smaller split mostly holds the GIL, so threads slow it down


class BisectionNode(NamedTuple):
    parent: int  # -1 for the root
    center: Floats  # (column_count,)
    size: float  # the row count, or with weights their sum
    inertia: float


class BisectionTree(NamedTuple):
    nodes: list[BisectionNode]
    leaf_rows: dict[int, Ints]  # the row indices of each leaf, in ascending order of node index


# The two children with their row indices, or an empty list if all rows of the leaf are equal.
_Split: TypeAlias = list[tuple[BisectionNode, Ints]]


def _split_leaf(
    values: Matrix,
    weights: Floats | None,
    tree: BisectionTree,
    leaf: int,
    seed: int,
    execution: ExecutionContext,
) -> _Split:
    rows = tree.leaf_rows[leaf]
    if len(rows) < 2:
        return []
    view, rng = create_row_view(values, rows, weights), np.random.default_rng((seed, leaf))
    sample = sample_stratified(view, PLUS_PLUS_SAMPLE_SIZE, rng)
    centers, _ = KMeansPlusPlus(distance_kernels.SQUARED, sample, execution).draw_centers(2, rng)
    shift_tolerance = _TOLERANCE * tree.nodes[leaf].inertia / tree.nodes[leaf].size
    row_count = count_repeated_rows(view)
    if row_count > _WARM_START_THRESHOLD:  # the large early center shifts do not need all rows
        sample = sample_stratified(view, row_count // _WARM_START_SAMPLE_DIVISOR, rng)
        sample_solver = HamerlySolver(sample, k=2, is_spherical=False, execution=execution)
        options = IterationOptions(shift_tolerance, _MAX_ITERATIONS, OVER_RELAXATION)
        with suppress(TooFewDistinctRows):
            centers = sample_solver.solve_from(centers, options, stage=None).centers
    solver = HamerlySolver(view, k=2, is_spherical=False, execution=execution)
    try:
        centers = solver.solve_from(
            centers, IterationOptions(shift_tolerance, _MAX_ITERATIONS), stage=None
        ).centers
    except TooFewDistinctRows:
        return []
    children = []
    for label, inertia in enumerate(solver.statistics.inertias.tolist()):
        child_rows = rows.compress(solver.labels == label)
        size = len(child_rows) if weights is None else float(solver.statistics.masses[label])
        children.append((BisectionNode(leaf, centers[label], size, inertia), child_rows))
    return children


def build_tree(
    values: Matrix, weights: Floats | None, k: int, split: str, seed: int, execution: ExecutionContext
) -> BisectionTree:
    """Split `values` into `k` leaves, in descending order of size if `split` is "size", or inertia."""
    view = create_row_view(values, weights=weights)
    mean, inertia = compute_mean_and_inertia(view, execution)
    tree = BisectionTree(
        [BisectionNode(-1, mean[0], get_total_weight(view), inertia)], {0: np.arange(len(values))}
    )
    nodes, leaf_rows = tree
    leaf_heap = [(0.0, 0)]  # the negated priority and the node index
    precomputed_splits: dict[int, _Split] = {}

    while len(leaf_rows) < k:
        remaining_count = k - len(leaf_rows)
        execution.report_progress("splitting", len(leaf_rows), remaining_count)
        if not leaf_heap:
            raise create_distinct_rows_error(k, len(leaf_rows))
        leaf = leaf_heap[0][1]
        if leaf not in precomputed_splits:
            # A split depends only on its leaf, so the likely next splits can be computed in parallel.
            batch = [leaf]
            if len(leaf_rows[leaf]) * get_padded_width(values.shape[1]) > _MIN_PARALLEL_VALUES:
                next_entries = heapq.nsmallest(min(MAX_PARALLEL_SPLITS, remaining_count), leaf_heap)
                batch = [node for _, node in next_entries if node not in precomputed_splits]
            splits = execution.map_tasks(
                lambda node: _split_leaf(values, weights, tree, node, seed, execution), batch
            )
            precomputed_splits.update(zip(batch, splits))
        heapq.heappop(leaf_heap)
        for child, child_rows in precomputed_splits.pop(leaf):
            leaf_rows.pop(leaf, None)
            leaf_rows[len(nodes)] = child_rows
            priority = child.size if split == "size" else child.inertia
            heapq.heappush(leaf_heap, (-priority, len(nodes)))
            nodes.append(child)
    return tree
