"""The test that separates a mode from a segment of a ridge: density must fall along every principal axis."""

import numpy as np

from covey_service.engines.subspace.auto.binning import MISSING_CODE, BinnedTable
from covey_service.engines.subspace.auto.boxes import Box, find_nearby_rows
from covey_service.runtime.arrays import Ints

_MAX_MEMBERS = 2000
_SURROUNDING_DEVIATIONS = 6.0
_CORE_DEVIATIONS = 1.0
_FLANK_START, _FLANK_STOP = 2.0, 4.0  # deviations; a flank is as wide as the core
_MAX_FLANK_RATIO = 0.4
_TESTED_AXES = 3  # a ridge runs along the longest axes


def has_density_drop(table: BinnedTable, box: Box, members: Ints) -> bool:
    """Whether the rows beyond both ends of each long axis of `members` are much sparser than its core."""
    bins = table.bins
    is_numeric = ~bins.is_categorical[box.columns]
    columns = box.columns[is_numeric]
    if len(columns) < 2:
        return True  # `fit_interval` has tested the flanks in each single column
    rows = find_nearby_rows(table, box, _SURROUNDING_DEVIATIONS)
    rows = rows[: len(rows) * _MAX_MEMBERS // len(members)]
    codes = table.codes[np.ix_(rows, columns)].astype(np.int64)
    # Rows are spread over their bins, so that rounding causes no drop.
    starts, stops = bins.edges[columns, codes], bins.edges[columns, codes + 1]
    points = starts + (stops - starts) * np.random.default_rng(0).random(codes.shape)
    points = np.where(codes == MISSING_CODE, 0, (points - box.centers[is_numeric]) / box.spreads[is_numeric])
    is_member = np.isin(rows, members)
    points -= points[is_member].mean(axis=0)
    variances, axes = np.linalg.eigh(points[is_member].T @ points[is_member] / is_member.sum())
    whitened = points @ axes / np.sqrt(variances.clip(1e-6))
    squared_norms = (whitened**2).sum(axis=1)
    for offsets in whitened.T[-_TESTED_AXES:]:
        squared_distances = squared_norms - offsets**2
        offsets = offsets[squared_distances <= np.quantile(squared_distances[is_member], 0.9)]
        bounds = [-_FLANK_STOP, -_FLANK_START, -_CORE_DEVIATIONS, _CORE_DEVIATIONS, _FLANK_START, _FLANK_STOP]
        lower_flank, _, core, _, upper_flank = np.histogram(offsets, bounds)[0]
        if max(lower_flank, upper_flank) + 1 > _MAX_FLANK_RATIO * core:
            return False
    return True
