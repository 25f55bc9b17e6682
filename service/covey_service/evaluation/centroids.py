"""Scores from the clusters' means: inertia, Calinski and Harabasz's (1974), Davies and Bouldin's (1979)."""

from dataclasses import dataclass

import numpy as np

from covey_service.neighbors import distance_kernels
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_TASK_VALUES = 1 << 17  # float32 rows stay in the cache while they are widened
_TASK_TERMS = 1 << 24


@kernel
def _add_offsets(values: Matrix, codes: Ints, anchors: Floats, sums: Floats) -> None:
    column_count = values.shape[1]
    for row in range(len(values)):
        if codes[row] >= 0:
            for column in range(0, column_count, simd.get_vector_lanes(sums)):
                index, remaining = codes[row] * column_count + column, column_count - column
                offset = simd.load_masked(values, row * column_count + column, remaining)
                offset -= simd.load_masked(anchors, index, remaining)
                simd.store_masked(sums, index, simd.load_masked(sums, index, remaining) + offset, remaining)


@kernel
def _add_distances(values: Matrix, codes: Ints, anchors: Floats, shifts: Floats, sums: Floats) -> None:
    """Add each row's distance to its cluster's mean, and its square, to `sums` (cluster_count, 2)."""
    column_count = values.shape[1]
    for row in range(len(values)):
        if codes[row] >= 0:
            squares = simd.zero_vector(values)
            for column in range(0, column_count, simd.get_vector_lanes(values)):
                index, remaining = codes[row] * column_count + column, column_count - column
                offset = simd.load_masked(values, row * column_count + column, remaining)
                offset = (
                    offset
                    - simd.load_masked(anchors, index, remaining)
                    - simd.load_masked(shifts, index, remaining)
                )
                squares = simd.fma(offset, offset, squares)
            squared = simd.reduce_sum(squares)
            sums[codes[row], 0] += np.sqrt(squared)
            sums[codes[row], 1] += squared


@dataclass(frozen=True)
class ClusterScatter:
    """The size, mean and dispersion of each cluster."""

    sizes: Ints  # (cluster_count,); float64 total weights for weighted rows
    origin: Floats  # one of the rows
    means: Floats  # (cluster_count, column_count), relative to `origin` to keep their precision
    radii: Floats  # each cluster's mean distance to its mean
    inertias: Floats  # each cluster's summed squared distance

    @classmethod
    def from_rows(
        cls, values: Matrix, codes: Ints, sizes: Ints, execution: ExecutionContext
    ) -> "ClusterScatter":
        """`codes` numbers the clusters from 0, and is -1 for noise."""
        # A mean is one of the cluster's rows, its anchor, plus a shift: identical rows give exactly 0.
        anchor_rows = np.empty(len(sizes) + 1, np.int64)
        anchor_rows[codes] = np.arange(len(codes))
        anchors = as_float64(values[anchor_rows[:-1]])
        block_size = max(_TASK_VALUES // values.shape[1], 8 * len(sizes))

        def sum_offsets(start: int, stop: int) -> Floats:
            sums = np.zeros(anchors.shape)
            _add_offsets(as_float64(values[start:stop]), codes[start:stop], anchors, sums)
            return sums

        def sum_distances(start: int, stop: int) -> Floats:
            sums = np.zeros((len(sizes), 2))
            _add_distances(as_float64(values[start:stop]), codes[start:stop], anchors, shifts, sums)
            return sums

        shifts = np.add.reduce(execution.map_blocks(sum_offsets, len(values), block_size)) / sizes[:, None]
        distance_sums, squares = np.add.reduce(execution.map_blocks(sum_distances, len(values), block_size)).T
        return cls(sizes, anchors[0], anchors - anchors[0] + shifts, distance_sums / sizes, squares)


def compute_calinski_harabasz(scatter: ClusterScatter) -> float | str:
    row_count, cluster_count = scatter.sizes.sum().item(), len(scatter.sizes)
    inertia = float(scatter.inertias.sum())
    if inertia == 0:
        return "no cluster holds two different rows"
    if row_count <= cluster_count:
        return "the total weight does not exceed the number of clusters"
    weights = scatter.sizes[:, None]
    offsets = scatter.means - (weights * scatter.means).sum(0) / row_count
    return float((weights * offsets**2).sum() / inertia * (row_count - cluster_count) / (cluster_count - 1))


def compute_davies_bouldin(scatter: ClusterScatter, execution: ExecutionContext) -> float | str:
    means, radii = scatter.means, scatter.radii
    panels = distance_kernels.pack_panels(means)

    def sum_max_ratios(start: int, stop: int) -> float:
        """Sum each cluster's largest similarity ratio. The sum is not finite if two means coincide."""
        execution.report_progress("comparing clusters", start, len(means) - start)
        padded = np.empty((stop - start, len(panels) * panels.shape[2]))
        distance_kernels.compute_distances(
            distance_kernels.EUCLIDEAN, means, start, stop, panels, 0, len(panels), padded
        )
        distances = padded[:, : len(means)]
        np.fill_diagonal(distances[:, start:], np.inf)
        with np.errstate(all="ignore"):
            return float(np.divide(radii[start:stop, None] + radii, distances, out=distances).max(1).sum())

    block_size = max(distance_kernels.TILE_ROWS, _TASK_TERMS // (len(means) * (means.shape[1] + 128)))
    total = sum(execution.map_blocks(sum_max_ratios, len(means), block_size))
    return total / len(means) if np.isfinite(total) else "two clusters have the same mean"
