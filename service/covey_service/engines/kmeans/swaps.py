"""Local search beyond Lloyd's algorithm: a swap merges two clusters and splits a third.

The idea is that of I-k-means-+ (Ismkhan, Pattern Recognition 79, 2018). Here the cost of a merge is Ward's
increase in inertia, and the gain of a split is the decrease after a few 2-means iterations. A swap whose gain
exceeds its cost always lowers the inertia. Any other swap is speculative: it may lower the inertia once the
neighboring clusters have adjusted.

Each cluster's split is a row of `hyperplanes`, (k, padded_width + 8): a normal vector, then a threshold. A
row is on the positive side if the dot product of its residual and the normal exceeds the threshold.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from covey_service.engines.kmeans.lloyd import MASS_RELATIVE_ERROR, InMemorySolver
from covey_service.engines.kmeans.row_view import (
    RowView,
    add_block,
    get_matrix_row,
    load_residual,
    load_weight,
    prefetch_ahead,
)
from covey_service.engines.kmeans.statistics import get_accumulation_block_size
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, allocate_aligned
from covey_service.runtime.jit import kernel
from covey_service.runtime.simd.transpose import BLOCK_LANES

_SPLIT_ITERATIONS = 4
_VALUES_PER_TASK = 1 << 23


class CenterSwap(NamedTuple):
    surviving_label: int
    absorbed_label: int  # merges into `surviving_label`, and then labels one half of the split
    split_label: int
    gain_ratio: float  # the split's gain divided by the merge's cost
    centers: Floats  # (3, column_count): the new centers of the three labels, in that order


@kernel
def _sum_positive_sides(
    view: RowView,
    labels: Ints,
    centers: Floats,
    hyperplanes: Floats,
    start: int,
    stop: int,
    positive_sums: Floats,
) -> None:
    """Add the residuals of the rows in `start:stop` on the positive side of their cluster's hyperplane.

    `positive_sums` has the shape of `hyperplanes`: a residual sum, then the mass.
    """
    padded_width, stride = centers.shape[1], hyperplanes.shape[1]
    for row in range(start, stop):
        prefetch_ahead(view, row, stop)
        matrix_row, label = get_matrix_row(view, row), simd.load_scalar(labels, row)
        products = simd.zero_vector(centers)
        for column in range(0, padded_width, BLOCK_LANES):
            normal = simd.load_vector(hyperplanes, label * stride + column)
            products = simd.fma(load_residual(view, matrix_row, centers, label, column), normal, products)
        threshold = simd.load_scalar(hyperplanes, label * stride + padded_width)
        is_positive = simd.broadcast_like(products, simd.reduce_sum(products)) > threshold
        weights = simd.select_lanes(is_positive, load_weight(view, row), simd.zero_vector(positive_sums))
        for column in range(0, padded_width, BLOCK_LANES):
            residual = load_residual(view, matrix_row, centers, label, column)
            add_block(positive_sums, label, column, residual * weights)
        add_block(positive_sums, label, padded_width, weights)


@kernel
def _initialize_hyperplanes(
    centers: Floats,
    farthest_rows: Floats,
    max_squared_distances: Floats,
    fraction: float,
    hyperplanes: Floats,
) -> None:
    """Make each hyperplane normal to the residual of its farthest row, at `fraction` of its length."""
    padded_width = centers.shape[1]
    for label in range(len(centers)):
        hyperplanes[label, padded_width] = fraction * max_squared_distances[label]
        for column in range(padded_width):
            hyperplanes[label, column] = farthest_rows[label, column] - centers[label, column]


@kernel
def _update_hyperplanes(
    masses: Floats,
    residual_sums: Floats,
    positive_sums: Floats,
    hyperplanes: Floats,
    gains: Floats,
    child_offsets: Floats,
) -> None:
    """Make each hyperplane bisect the means of its two sides, and record the best split so far."""
    padded_width = residual_sums.shape[1]
    for label in range(len(masses)):
        positive_mass = positive_sums[label, padded_width]
        negative_mass = masses[label] - positive_mass
        if positive_mass and negative_mass > MASS_RELATIVE_ERROR * masses[label]:
            squared_distance = threshold = 0.0
            for column in range(padded_width):
                positive_mean = positive_sums[label, column] / positive_mass
                negative_mean = (residual_sums[label, column] - positive_sums[label, column]) / negative_mass
                hyperplanes[label, column] = difference = positive_mean - negative_mean
                squared_distance += difference * difference
                threshold += difference * (positive_mean + negative_mean) / 2
            hyperplanes[label, padded_width] = threshold
            gain = squared_distance * negative_mass * positive_mass / masses[label]
            if gain > gains[label]:
                gains[label] = gain
                for column in range(padded_width):
                    positive_mean = positive_sums[label, column] / positive_mass
                    child_offsets[label, 0, column] = positive_mean
                    child_offsets[label, 1, column] = positive_mean - hyperplanes[label, column]


def _find_splits(solver: InMemorySolver) -> tuple[Floats, Floats]:
    """Return each cluster's split gain, (k,), and its children's center offsets, (k, 2, padded_width)."""
    view, centers, statistics = solver.view, solver.state.centers, solver.statistics
    k, padded_width = centers.shape
    hyperplanes = np.zeros((k, padded_width + BLOCK_LANES))
    gains, child_offsets = np.zeros(k), np.zeros((k, 2, padded_width))
    block_size = get_accumulation_block_size(centers)
    block_sums = allocate_aligned((-(-view.row_count // block_size), *hyperplanes.shape), np.float64)

    def sum_block(start: int, stop: int) -> Floats:
        positive_sums: Floats = block_sums[start // block_size]
        positive_sums.fill(0.0)
        _sum_positive_sides(view, solver.labels, centers, hyperplanes, start, stop, positive_sums)
        return positive_sums

    for iteration in range(_SPLIT_ITERATIONS):
        # First separate the outliers around the farthest row, then split through the center.
        if iteration < 2:
            fraction = 0.0 if iteration else 0.5
            _initialize_hyperplanes(
                centers, statistics.farthest_rows, statistics.max_squared_distances, fraction, hyperplanes
            )
        positive_sums = reduce(np.add, solver.execution.map_blocks(sum_block, view.row_count, block_size))
        _update_hyperplanes(
            statistics.masses, statistics.residual_sums, positive_sums, hyperplanes, gains, child_offsets
        )
    return gains, child_offsets


@kernel
def _find_cheapest_merges(
    centers: Floats, masses: Floats, start: int, stop: int, partners: Ints, costs: Floats
) -> None:
    """For clusters `start:stop`, store the merge partner with the lowest Ward cost, and that cost."""
    padded_width = centers.shape[1]
    for label in range(start, stop):
        costs[label] = np.inf
        for other in range(len(centers)):
            squares = simd.zero_vector(centers)
            for column in range(0, padded_width, BLOCK_LANES):
                center = simd.load_vector(centers, label * padded_width + column)
                difference = center - simd.load_vector(centers, other * padded_width + column)
                squares = simd.fma(difference, difference, squares)
            cost = simd.reduce_sum(squares) * masses[label] * masses[other] / (masses[label] + masses[other])
            if other != label and cost < costs[label]:
                partners[label], costs[label] = other, cost


def propose_swaps(solver: InMemorySolver, min_gain_ratio: float) -> list[CenterSwap]:
    """Return swaps on disjoint clusters of the last run of `solver`, in descending order of gain ratio.

    Each has a gain ratio above `min_gain_ratio`.
    """
    centers, masses = solver.state.centers, solver.statistics.masses
    k = len(centers)
    partners, costs = np.zeros(k, np.int64), np.empty(k)
    solver.execution.map_blocks(
        lambda start, stop: _find_cheapest_merges(centers, masses, start, stop, partners, costs),
        k,
        _VALUES_PER_TASK // centers.size + 1,
    )
    min_gain = min_gain_ratio * min(costs.tolist())
    if max(solver.statistics.inertias.tolist()) <= min_gain:  # a cluster's inertia bounds its split gain
        return []
    gains, child_offsets = _find_splits(solver)
    if max(gains.tolist()) <= min_gain:
        return []
    swaps: list[CenterSwap] = []
    # An ordered set, by descending gain.
    unused_labels = dict.fromkeys((-gains).argsort(kind="stable").tolist())
    for absorbed in costs.argsort(kind="stable").tolist():
        surviving = int(partners[absorbed])
        if absorbed not in unused_labels or surviving not in unused_labels:
            continue
        split = next((label for label in unused_labels if k == 2 or label not in (absorbed, surviving)), None)
        if split is None or not gains[split] > min_gain_ratio * costs[absorbed]:
            break
        if split == absorbed:  # with no third cluster, the two children replace both centers
            absorbed, surviving = surviving, absorbed
        absorbed_fraction = masses[absorbed] / (masses[absorbed] + masses[surviving])
        merged_center = centers[surviving] + (centers[absorbed] - centers[surviving]) * absorbed_fraction
        new_centers = np.vstack([merged_center, centers[split] + child_offsets[split]])
        gain_ratio = float(gains[split]) / max(float(costs[absorbed]), 1e-300)
        swaps.append(
            CenterSwap(surviving, absorbed, split, gain_ratio, new_centers[:, : solver.view.column_count])
        )
        for label in {surviving, absorbed, split}:
            del unused_labels[label]
    return swaps


def apply_swaps(centers: Matrix, swaps: list[CenterSwap]) -> Matrix:
    """Return a copy of `centers` with `swaps` applied."""
    centers = centers.copy()
    for swap in swaps:
        centers[swap.surviving_label], centers[swap.absorbed_label], centers[swap.split_label] = swap.centers
    return centers
