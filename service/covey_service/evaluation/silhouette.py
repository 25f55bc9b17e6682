"""Silhouettes alone, which need not measure every pair of rows.

A row's mean Euclidean distance to a cluster is at least its distance d to the cluster's mean, and at most
sqrt(d^2 + the cluster's variance), both by Jensen's inequality. A cluster whose lower bound is above
another's upper bound is not the row's nearest, and its rows are skipped.
"""

from typing import NamedTuple

import numpy as np

from covey_service.evaluation.centroids import ClusterScatter
from covey_service.evaluation.pairwise import (
    CHUNK_ROWS,
    LANES,
    PairwiseState,
    get_task_row_count,
    summarize_pairs,
)
from covey_service.neighbors import distance_kernels
from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints, Matrix, allocate_aligned
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_MIN_ROWS, _MIN_CLUSTERS = 512, 4
_MAX_PROBES = 8
_MAX_SCANNED_FRACTION = 0.45  # of all pairs: the full pass measures half of them at best


class _MeanDistanceBounds(NamedTuple):
    means: Floats
    variances: Floats
    rounding_margin: float  # exceeds the error that rounding the means causes in both bounds


def _compute_bounds(state: PairwiseState, sizes: Ints, execution: ExecutionContext) -> _MeanDistanceBounds:
    scatter = ClusterScatter.from_rows(
        state.values, state.row_clusters[: len(state.values)], sizes, execution
    )
    magnitude = max(state.values.max(), -state.values.min()) * np.sqrt(len(scatter.origin))
    rounding_margin = float(16 * np.finfo(float).eps * sizes.max() * magnitude)
    return _MeanDistanceBounds(scatter.origin + scatter.means, scatter.inertias / sizes, rounding_margin)


@kernel
def _scan_candidate_clusters(
    state: PairwiseState,
    bounds: _MeanDistanceBounds,
    start: int,
    stop: int,
    panels: Floats,
    mean_distances: Floats,
    scratch: Floats,
) -> int:
    """Scan the rows `start:stop`, packed in `panels`, against the clusters that the bounds allow.

    Return the number of rows and means scanned.
    """
    values, row_clusters, ends, within, between = state
    zero, scanned_count = simd.zero_strip(scratch), len(panels) * len(ends)
    for panel in range(len(panels)):
        base = start + panel * LANES
        is_used, row_cluster = simd.get_lane_indices(zero) < stop - base, simd.load_strip(row_clusters, base)
        distance_kernels.compute_distances(
            distance_kernels.SQUARED, bounds.means, 0, len(ends), panels, panel, panel + 1, mean_distances
        )
        min_upper_bound = zero + np.inf
        for cluster in range(len(ends)):
            upper = simd.load_strip(mean_distances, cluster * LANES) + bounds.variances[cluster]
            min_upper_bound = simd.select_lanes(
                row_cluster == cluster, min_upper_bound, simd.minimum(upper, min_upper_bound)
            )
        max_distance = simd.sqrt(min_upper_bound) * (1 + 1e-8) + bounds.rounding_margin
        own_sums, nearest = zero, zero + np.inf
        for cluster in range(len(ends)):
            is_own = row_cluster == cluster
            if not simd.to_bitmask(
                is_used
                & (is_own | (simd.load_strip(mean_distances, cluster * LANES) <= max_distance * max_distance))
            ):
                continue
            first, last, sums = ends[cluster - 1] if cluster else 0, ends[cluster], zero
            for chunk in range(first, last, CHUNK_ROWS):
                count = min(CHUNK_ROWS, last - chunk)
                distance_kernels.compute_distances(
                    distance_kernels.EUCLIDEAN,
                    values,
                    chunk,
                    chunk + count,
                    panels,
                    panel,
                    panel + 1,
                    scratch,
                )
                for other in range(count):
                    sums += simd.load_strip(scratch, other * LANES)
            own_sums = simd.select_lanes(is_own, sums, own_sums)
            nearest = simd.select_lanes(is_own, nearest, simd.minimum(sums * (1.0 / (last - first)), nearest))
            scanned_count += last - first
        simd.store_masked(within, base, own_sums, stop - base)
        simd.store_masked(between, base, nearest, stop - base)
    return scanned_count


def compute_silhouettes(
    metric_code: int, values: Matrix, members: Ints, sizes: Ints, execution: ExecutionContext
) -> Floats:
    """Return the silhouettes of `summarize_pairs`, with pruning if a few probe panels show it is faster."""
    row_count = len(members)
    if metric_code != distance_kernels.EUCLIDEAN or row_count < _MIN_ROWS or len(sizes) < _MIN_CLUSTERS:
        return summarize_pairs(metric_code, values, members, sizes, execution).silhouettes
    state = PairwiseState.from_members(values, members, sizes)
    bounds = _compute_bounds(state, sizes, execution)

    def scan_block(start: int, stop: int) -> int:
        execution.report_progress("measuring distances", start, row_count - start)
        panels, scratch = (
            distance_kernels.pack_panels(state.values[start:stop]),
            allocate_aligned((CHUNK_ROWS, LANES), float),
        )
        return _scan_candidate_clusters(
            state, bounds, start, stop, panels, np.empty((len(sizes), LANES)), scratch
        )

    probe_count = min(_MAX_PROBES, 1 + row_count // (2 * _MIN_ROWS))
    scanned_count = sum(
        scan_block(start, start + LANES)
        for start in range(row_count // (2 * probe_count), row_count - LANES, row_count // probe_count)
    )
    if scanned_count > _MAX_SCANNED_FRACTION * probe_count * row_count:
        return summarize_pairs(metric_code, values, members, sizes, execution).silhouettes
    execution.map_blocks(scan_block, row_count, get_task_row_count(row_count, values.shape[1]))
    return state.compute_silhouettes(sizes)
