"""Scores of weighted rows, where an integer weight equals repeating the row. All weights are positive."""

from collections.abc import Collection

import numpy as np

from covey_service.evaluation import centroids, external
from covey_service.evaluation.contingency import LabelGroups, SparseContingency
from covey_service.neighbors import distance_kernels
from covey_service.runtime.arrays import Array, Floats, Ints
from covey_service.runtime.execution import ExecutionContext

_BLOCK_DISTANCES = 1 << 17  # 1 MiB per task
_TOTAL_TOLERANCE = 1e-9  # fractional weights that sum to 1 may round to just above it
_COUNT_SCORES = ("ari", "ami", "pair_f1")
_MAX_TOTAL_COUNT = 3 * 10**9  # its square fits in int64


def _is_integral(weights: Floats) -> bool:
    return bool((weights == np.rint(weights)).all())


def _are_counts(weights: Floats) -> bool:
    return _is_integral(weights) and bool(weights.sum() <= _MAX_TOTAL_COUNT)


def build_contingency_table(clusters: LabelGroups, truth: Ints, weights: Floats) -> SparseContingency:
    """Return the summed `weights` of each cell: int64 if they are counts, otherwise float64."""
    classes = LabelGroups.from_labels(truth)
    cells = LabelGroups.from_labels(clusters.codes * len(classes.labels) + classes.codes)
    dtype = np.int64 if _are_counts(weights) else np.float64
    totals: list[Array] = [
        np.bincount(groups.codes, weights).astype(dtype) for groups in (clusters, classes, cells)
    ]
    cell_clusters, cell_classes = np.divmod(cells.labels, len(classes.labels))
    return SparseContingency(
        clusters.labels, classes.labels, totals[0], totals[1], cell_clusters, cell_classes, totals[2]
    )


def compute_external_scores(
    table: SparseContingency, names: Collection[str], execution: ExecutionContext
) -> dict[str, float | str]:
    has_counts = table.cell_counts.dtype.kind == "i"
    return {
        name: compute_score(table, execution)
        if has_counts or name not in _COUNT_SCORES
        else f"it needs integer weights with a total of at most {_MAX_TOTAL_COUNT:,}"
        for name, compute_score in external.SCORE_FUNCTIONS.items()
        if name in names
    }


def compute_scatter(values: Floats, weights: Floats, sizes: Ints) -> centroids.ClusterScatter:
    """Summarize `values`, which are sorted by cluster. `sizes` holds the row count of each cluster."""
    starts = sizes.cumsum() - sizes
    totals: Array = np.add.reduceat(weights, starts)
    anchors = values[starts]  # offsets from a member row are exactly 0 for identical rows
    offsets = values - np.repeat(anchors, sizes, axis=0)
    shifts = np.add.reduceat(offsets * weights[:, None], starts) / totals[:, None]
    offsets -= np.repeat(shifts, sizes, axis=0)
    squares = np.einsum("ij,ij->i", offsets, offsets)
    radii = np.add.reduceat(weights * np.sqrt(squares), starts) / totals
    inertias = np.add.reduceat(weights * squares, starts)
    return centroids.ClusterScatter(totals, anchors[0], anchors - anchors[0] + shifts, radii, inertias)


def summarize_pairs(
    metric_code: int, values: Floats, weights: Floats, sizes: Ints, execution: ExecutionContext
) -> tuple[Floats, float, float]:
    """Return the row silhouettes, the separation and the diameter. `values` are sorted by cluster."""
    row_count, starts = len(values), sizes.cumsum() - sizes
    codes, totals = np.repeat(np.arange(len(sizes)), sizes), np.add.reduceat(weights, starts)
    panels = distance_kernels.pack_panels(values)
    within, between = np.empty(row_count), np.empty(row_count)

    def scan_block(start: int, stop: int) -> tuple[float, float]:
        execution.report_progress("measuring distances", start, row_count - start)
        padded = np.empty((stop - start, len(panels) * panels.shape[2]))
        distance_kernels.compute_distances(metric_code, values, start, stop, panels, 0, len(panels), padded)
        distances = padded[:, :row_count]
        np.fill_diagonal(distances[:, start:], 0)
        separation, diameter = np.inf, 0.0
        for cluster in range(codes[start], codes[stop - 1] + 1):
            first, last = starts[cluster], starts[cluster] + sizes[cluster]
            member_distances = distances[max(first - start, 0) : last - start]
            diameter = max(diameter, member_distances[:, first:last].max())
            separation = min(separation, member_distances[:, last:].min(initial=np.inf))
        distances *= weights
        sums = np.add.reduceat(distances, starts, axis=1)
        own_cells = np.arange(stop - start), codes[start:stop]
        within[start:stop] = sums[own_cells]
        sums /= totals
        sums[own_cells] = np.inf
        between[start:stop] = sums.min(1)
        return float(separation), float(diameter)

    block_size = max(distance_kernels.TILE_ROWS, _BLOCK_DISTANCES // row_count)
    separations, diameters = zip(*execution.map_blocks(scan_block, row_count, block_size))
    has_neighbors = totals[codes] > 1 + _TOTAL_TOLERANCE
    within /= np.where(has_neighbors, totals[codes] - 1, 1)
    larger = np.maximum(within, between)
    silhouettes = np.divide(
        between - within, larger, out=np.zeros(row_count), where=has_neighbors & (larger > 0)
    )
    return silhouettes, min(separations), max(diameters)


def has_silhouette(codes: Ints, weights: Floats) -> bool:
    """Whether the weights can stand for repeated rows: fractions that total at most 1 a cluster cannot."""
    return bool(np.bincount(codes, weights).max() > 1 + _TOTAL_TOLERANCE) or _is_integral(weights)
