"""One pass over all pairs of rows, for the silhouette (Rousseeuw, 1987) and Dunn's index (1974).

Rows are sorted by cluster. A panel of them, one to a lane, scans the others in that order, so a cluster's
sum is finished before the next begins and memory does not grow with the number of clusters.

Large clusters come first, and their pairs are measured once: a panel scans only the rows from its own on,
and adds its sum across the lanes to each of those (`transposed_sums`). Small clusters would leave
lanes empty, so they share panels and measure the pairs among themselves twice.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from covey_service.neighbors import distance_kernels
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, allocate_aligned
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

LANES = simd.STRIP_BYTES // 8
CHUNK_ROWS = 64  # their distances to one panel stay in the first-level cache
_LARGE_CLUSTER = 128
_TASK_TERMS = 1 << 25  # pairs times columns: a few milliseconds
_TASKS_PER_THREAD = 8  # in one batch; each task holds a (row_count,) array of sums until the batch ends


class PairwiseState(NamedTuple):
    """The rows in cluster order, and their accumulated distances."""

    values: Matrix  # (row_count, column_count)
    row_clusters: Ints  # each row's cluster, ascending, and then a strip of -1
    ends: Ints  # where each cluster's rows stop
    within: Floats  # each row's summed distance to its own cluster
    between: Floats  # each row's smallest mean distance to another cluster

    @classmethod
    def from_members(cls, values: Matrix, members: Ints, sizes: Ints) -> "PairwiseState":
        row_count = len(members)
        row_clusters = np.full(row_count + LANES, -1)
        row_clusters[:row_count] = np.repeat(np.arange(len(sizes)), sizes)
        return cls(
            values.take(members, axis=0),
            row_clusters,
            sizes.cumsum(),
            np.zeros(row_count),
            np.full(row_count, np.inf),
        )

    def compute_silhouettes(self, sizes: Ints) -> Floats:
        neighbor_counts = np.repeat(sizes - 1, sizes)
        within = self.within / np.maximum(neighbor_counts, 1)
        larger = np.maximum(within, self.between)
        is_defined = (neighbor_counts > 0) & (larger > 0)
        return np.asarray(
            np.divide(self.between - within, larger, out=np.zeros(len(within)), where=is_defined)
        )


@dataclass(frozen=True)
class PairwiseSummary:
    silhouettes: Floats  # one a row
    separation: float  # the smallest distance between rows of different clusters
    diameter: float  # the largest distance within a cluster


@kernel
def _scan_panels(
    metric_code: int,
    state: PairwiseState,
    start: int,
    stop: int,
    panels: Floats,
    first_small: int,
    transposed_sums: Floats,
    scratch: Floats,
) -> tuple[float, float]:
    """Scan the rows `start:stop`, packed in `panels`. Return their separation and diameter."""
    values, row_clusters, ends, within, between = state
    zero = simd.zero_strip(scratch)
    separations, diameters = zero + np.inf, zero
    for panel in range(len(panels)):
        base = start + panel * LANES
        is_used = simd.get_lane_indices(zero) < stop - base
        own_sums, nearest = zero, zero + np.inf
        sums, low, high = zero, zero + np.inf, zero
        for chunk in range(min(base, first_small), len(values), CHUNK_ROWS):
            chunk_stop = min(chunk + CHUNK_ROWS, len(values))
            distance_kernels.compute_distances(
                metric_code, values, chunk, chunk_stop, panels, panel, panel + 1, scratch
            )
            for row in range(max(chunk, base), min(chunk_stop, base + LANES)):
                scratch[row - chunk, row - base] = 0.0  # an all-missing row is otherwise far from itself
            row = chunk
            while row < chunk_stop:
                cluster = row_clusters[row]
                for other in range(row, min(ends[cluster], chunk_stop)):
                    distances = simd.load_strip(scratch, (other - chunk) * LANES)
                    sums += distances
                    low, high = simd.minimum(distances, low), simd.maximum(distances, high)
                    if base < first_small and other >= min(base + LANES, stop):
                        transposed_sums[np.uint64(other)] += simd.reduce_sum(
                            simd.select_lanes(is_used, distances, 0.0)
                        )
                row = ends[cluster]
                if row <= chunk_stop:
                    is_own = simd.load_strip(row_clusters, base) == cluster
                    size = row - (ends[cluster - 1] if cluster else 0)
                    own_sums = simd.select_lanes(is_own, sums, own_sums)
                    nearest = simd.select_lanes(is_own, nearest, simd.minimum(sums * (1.0 / size), nearest))
                    separations = simd.select_lanes(
                        is_used & ~is_own, simd.minimum(low, separations), separations
                    )
                    diameters = simd.select_lanes(is_used & is_own, simd.maximum(high, diameters), diameters)
                    sums, low, high = zero, zero + np.inf, zero
        simd.store_masked(within, base, own_sums, stop - base)
        simd.store_vector(scratch, 0, nearest)
        for row in range(base, min(base + LANES, stop)):
            between[row] = min(between[row], scratch[0, row - base])
    return simd.reduce_min(separations), simd.reduce_max(diameters)


def get_task_row_count(row_count: int, column_count: int) -> int:
    return LANES * max(1, _TASK_TERMS // (LANES * row_count * (column_count + 8)))


def _split_tasks(ends: list[int], row_count: int, column_count: int) -> list[tuple[int, int]]:
    """Return each task's (start, stop) rows. No task crosses the end of a large cluster."""
    size = get_task_row_count(row_count, column_count)
    return [
        (start, min(start + size, stop))
        for first, stop in zip([0, *ends], [*ends, row_count])
        for start in range(first, stop, size)
    ]


def _scan_all_pairs(
    metric_code: int, state: PairwiseState, large_ends: list[int], execution: ExecutionContext
) -> tuple[float, float]:
    row_count, column_count = state.values.shape
    first_small = large_ends[-1] if large_ends else 0
    tasks = _split_tasks(large_ends, row_count, column_count)

    def run_task(task: tuple[int, int]) -> tuple[Floats, float, float]:
        start, stop = task
        transposed_sums = np.zeros(row_count if start < first_small else 0)
        panels, scratch = (
            distance_kernels.pack_panels(state.values[start:stop]),
            allocate_aligned((CHUNK_ROWS, LANES), float),
        )
        return transposed_sums, *_scan_panels(
            metric_code, state, start, stop, panels, first_small, transposed_sums, scratch
        )

    separation, diameter = np.inf, 0.0
    # These sums are added in task order and apart from `within`, so the batch size does not affect them.
    transposed_totals, cluster_start = np.zeros(row_count), 0
    batch_size = _TASKS_PER_THREAD * execution.thread_count
    for done in range(0, len(tasks), batch_size):
        batch = tasks[done : done + batch_size]
        if done:
            execution.report_progress("measuring distances", done, len(tasks) - done)
        for (start, stop), (transposed_sums, low, high) in zip(batch, execution.map_tasks(run_task, batch)):
            separation, diameter = min(separation, low), max(diameter, high)
            if start >= first_small:
                continue
            transposed_totals[start:] += transposed_sums[start:]
            if stop == state.ends[state.row_clusters[start]]:
                state.within[cluster_start:stop] += transposed_totals[cluster_start:stop]
                later = state.between[stop:]
                np.minimum(later, transposed_totals[stop:] / (stop - cluster_start), out=later)
                transposed_totals[stop:], cluster_start = 0.0, stop
    return separation, diameter


def summarize_pairs(
    metric_code: int, values: Matrix, members: Ints, sizes: Ints, execution: ExecutionContext
) -> PairwiseSummary:
    """Measure all pairs among two or more clusters of transformed float64 rows.

    `members` lists each cluster's row indices in turn, and the silhouettes are in that order.
    """
    row_count = len(members)
    is_large = sizes >= _LARGE_CLUSTER
    order: Ints | slice = slice(None)
    large_count = 0
    if row_count * row_count * (values.shape[1] + 8) > _TASK_TERMS // 4 and is_large.any():
        order, large_count = np.argsort(~np.repeat(is_large, sizes), kind="stable"), int(is_large.sum())
        sizes = np.concatenate([sizes[is_large], sizes[~is_large]])
    state = PairwiseState.from_members(values, members[order], sizes)
    separation, diameter = _scan_all_pairs(metric_code, state, state.ends[:large_count].tolist(), execution)
    silhouettes = np.empty(row_count)
    silhouettes[order] = state.compute_silhouettes(sizes)
    return PairwiseSummary(silhouettes, separation, diameter)
