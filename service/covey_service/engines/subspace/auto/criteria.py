"""Criteria that compare one box with the null model and with its surroundings."""

import numpy as np

from covey_service.engines.subspace.auto.binning import BinnedTable
from covey_service.engines.subspace.auto.boxes import Box, count_in_intervals, find_nearby_rows
from covey_service.engines.subspace.auto.copula import GaussianCopula
from covey_service.engines.subspace.auto.density_drop import has_density_drop
from covey_service.engines.subspace.auto.peaks import find_column_peaks
from covey_service.runtime.arrays import Floats, Ints

COMPACT_SPREAD = 0.04  # spans; a box this narrow in every column is not part of anything larger
MIN_LIFT = 2.5  # minimum ratio of observed to expected rows
_GAP_DEVIATIONS = 5.0  # the surroundings of a box extend this far from its center
_LARGE_FRACTION = 0.15  # of the rows; see `is_main_mode`
_MIN_RIDGE_ROWS = 40  # for a reliable correlation
_MIN_RIDGE_FRACTION, _MIN_RIDGE_CORRELATION = 0.05, 0.8
_POINT_MASS_FRACTION = 0.3  # of the rows, in one bin


class BoxCriteria:
    """The criteria do not depend on other clusters. `members` is the rows of `box` throughout."""

    def __init__(self, table: BinnedTable, copula: GaussianCopula) -> None:
        self.table, self.copula = table, copula

    def compute_dependence_ratios(self, box: Box, excluded_rows: Ints) -> Floats:
        """Return the dependence ratio of each interval of `box`, under the copula of the other rows."""
        other_rows = np.delete(np.arange(len(self.table.codes)), excluded_rows)
        return self.copula.compute_dependence_ratios(box.columns, box.lows, box.highs, other_rows)

    def count_expected(self, box: Box, excluded_rows: Ints) -> float:
        """Return the rows that the null model expects in `box`; at least 1."""
        interval_counts, totals = count_in_intervals(box, self.table.bins.row_counts)
        probabilities = interval_counts / totals * self.compute_dependence_ratios(box, excluded_rows)
        return max(1.0, len(self.table.codes) * float(probabilities.prod()))

    def is_ridge(self, box: Box, members: Ints) -> bool:
        """Whether `box` is a segment of a ridge, or a large slanted mode, which shapes and splits describe.

        Such a box is mostly empty, and would explain the cells of every cluster on its ridge.
        """
        is_large = len(members) >= max(_MIN_RIDGE_ROWS, _MIN_RIDGE_FRACTION * len(self.table.codes))
        if is_large and box.spreads.max() > COMPACT_SPREAD:
            other_rows = np.delete(np.arange(len(self.table.codes)), members)
            inside, outside = (
                np.abs(np.triu(self.copula.estimate_correlations(box.columns, rows), 1))
                for rows in (members, other_rows)
            )
            if np.any((inside > _MIN_RIDGE_CORRELATION) & (outside > _MIN_RIDGE_CORRELATION / 2)):
                return True
        return not has_density_drop(self.table, box, members)

    def is_main_mode(self, box: Box, members: Ints) -> bool:
        """Whether a large box is only the center of a skewed or heavy-tailed table.

        Without so many rows, the others no longer show the table's dependence. The box must therefore be a
        peak in some margin, or else be a minority that the copula of all rows does not explain.
        """
        fraction = len(members) / len(self.table.codes)
        if fraction < _LARGE_FRACTION:
            return False
        if fraction < 0.5 and (
            self.compute_dependence_ratios(box, members[:0]).max() == 1
            or len(members) >= MIN_LIFT * self.count_expected(box, members[:0])
        ):
            return False
        return not any(
            low <= peak.highs[0] and peak.lows[0] <= high
            for column, low, high in zip(box.columns.tolist(), box.lows, box.highs)
            for peak, _ in find_column_peaks(self.table, column, self.table.bins.row_counts[column])
        )

    def measure_isolation(self, box: Box, members: Ints) -> float:
        """Return `members` as a fraction of the rows in and around `box`."""
        nearby_rows = find_nearby_rows(self.table, box, _GAP_DEVIATIONS)
        return len(members) / max(len(nearby_rows), len(members))

    def is_discrete(self, box: Box) -> bool:
        bins = self.table.bins
        modes = bins.row_counts[box.columns].argmax(axis=1)
        is_point_mass = bins.row_counts[box.columns, modes] > _POINT_MASS_FRACTION * len(self.table.codes)
        is_point_mass &= (box.lows <= modes) & (modes <= box.highs)
        return bool(np.mean(is_point_mass | bins.is_categorical[box.columns]) >= 0.5)
