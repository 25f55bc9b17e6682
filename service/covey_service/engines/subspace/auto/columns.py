"""Column refinement once all clusters are known.

During growth a box is compared with all other rows, including other clusters. These can make background
appear significant, or mask a column that the box shares with them.
"""

from dataclasses import replace

import numpy as np

from covey_service.engines.subspace.auto.binning import MISSING_CODE, BinnedTable
from covey_service.engines.subspace.auto.boxes import Box, add_columns, find_bin_range
from covey_service.engines.subspace.auto.cluster_set import CandidateCluster, ClusterSet, create_box_cluster
from covey_service.engines.subspace.auto.histograms import DECILE_RANGE
from covey_service.engines.subspace.auto.intervals import MAX_DEVIATIONS, MAX_SPREAD
from covey_service.runtime.arrays import Floats

_SAMPLE_SIZE = 2000
_CORE_DEVIATIONS = 1.5  # deviations
_MAX_BACKGROUND_FRACTION = 0.42  # a core with this fraction of the background rows is background
_MAX_CORE_FRACTION = 0.7  # of all rows, in an added column
_MAX_SPREAD_RATIO = 2.0
_MIN_BACKGROUND_ROWS = 20


def _count_core_rows(table: BinnedTable, box: Box, histograms: Floats) -> Floats:
    is_near = (
        np.abs(table.bins.centers[box.columns] - box.centers[:, None])
        <= _CORE_DEVIATIONS * box.spreads[:, None]
    )
    rows: Floats = (histograms[box.columns] * is_near).sum(axis=1)
    return rows


def _fit_extents(table: BinnedTable, cluster: CandidateCluster) -> tuple[Box, Floats]:
    """Return the interval of the cluster's rows in every column, and the fraction of rows inside it."""
    all_columns, bins = np.arange(table.codes.shape[1]), table.bins
    codes = np.sort(table.codes[cluster.rows[:_SAMPLE_SIZE]], axis=0, kind="stable")
    observed_counts = np.count_nonzero(codes != MISSING_CODE, axis=0)
    first = codes[observed_counts // 10, all_columns].astype(np.int64)
    last = codes[observed_counts - 1 - observed_counts // 10, all_columns].astype(np.int64)
    start, stop = bins.edges[all_columns, first], bins.edges[all_columns, last + 1]
    centers, spreads = (start + stop) / 2, np.maximum((stop - start) / DECILE_RANGE, 1e-12)
    is_near = (np.abs(bins.centers - centers[:, None]) <= MAX_DEVIATIONS * spreads[:, None]) & (
        bins.row_counts > 0
    )
    lows, highs = find_bin_range(is_near)
    inside_counts = np.count_nonzero((codes >= lows) & (codes <= highs), axis=0)
    return Box(all_columns, lows, highs, centers, spreads), inside_counts / np.maximum(
        observed_counts, len(codes) / 2
    )


def refine_columns(cluster_set: ClusterSet, cluster: CandidateCluster, max_dimensions: int) -> None:
    """Drop columns where the box matches the background; add those where it matches other clusters."""
    table, box = cluster_set.table, cluster.box
    if box is None:
        return
    background = cluster_set.unexplained[box.columns].sum(axis=1)
    is_background = (
        _count_core_rows(table, box, cluster_set.unexplained) > _MAX_BACKGROUND_FRACTION * background
    ) & (background >= _MIN_BACKGROUND_ROWS)
    is_background &= (
        box.spreads > _MAX_SPREAD_RATIO * cluster_set.reduce_spreads(np.fmin, cluster)[box.columns]
    )
    extents, inlier_fractions = _fit_extents(table, cluster)
    max_spreads = cluster_set.reduce_spreads(np.fmax, cluster)
    is_concentrated = (
        extents.spreads <= np.minimum(MAX_SPREAD, _MAX_SPREAD_RATIO * np.nan_to_num(max_spreads))
    ) & (inlier_fractions >= 0.98)
    # A long-tailed column has a small spread in spans for any set of rows.
    is_concentrated &= (
        _count_core_rows(table, extents, table.bins.row_counts) < _MAX_CORE_FRACTION * table.observed_counts
    )
    is_concentrated[box.columns] = is_concentrated[table.bins.is_categorical] = False
    added = np.flatnonzero(is_concentrated)[: max_dimensions - len(box.columns)]
    if is_background.sum() > len(is_background) - 2:
        is_background[:] = False
    if is_background.any() or len(added):
        refined = create_box_cluster(table, add_columns(box.take(~is_background), extents, added))
        refined = replace(
            cluster,
            region=refined.region,
            columns=refined.columns,
            rows=refined.rows,
            spreads=refined.spreads,
            box=refined.box,
        )
        cluster_set.remove(cluster)
        cluster_set.add(refined)
