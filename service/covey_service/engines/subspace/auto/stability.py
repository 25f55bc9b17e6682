"""Cluster stability: the mean row F1 between a cluster and its refits on random subsets of the rows."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from covey_service.engines.subspace.auto.binning import MISSING_CODE, BinnedTable
from covey_service.engines.subspace.auto.boxes import Box, compute_histograms, find_members, refit_box
from covey_service.engines.subspace.auto.peaks import find_column_peaks
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext

_REPLICATE_COUNT = 4
_OMISSION_PERIOD = 10  # a replicate omits one row in this many


def iter_replicate_rows(row_count: int) -> Iterator[Ints]:
    """Yield the rows of each replicate, shuffled. Replicates omit disjoint sets of rows."""
    for replicate in range(_REPLICATE_COUNT):
        rows = np.flatnonzero(np.arange(row_count) % _OMISSION_PERIOD != replicate)
        yield np.random.default_rng(replicate).permutation(rows).astype(np.int32)


def compute_best_f1(rows: Ints, refits: Sequence[Ints]) -> float:
    """Return the highest F1 between `rows` and one of `refits`; 0 if there is none."""
    return max(
        (2 * float(np.isin(refit, rows).sum()) / max(len(rows) + len(refit), 1) for refit in refits),
        default=0.0,
    )


class BoxReplicates:
    """Measures the stability of boxes and of single-column peaks."""

    def __init__(self, table: BinnedTable, max_dimensions: int, execution: ExecutionContext) -> None:
        self._table, self._max_dimensions, self._execution = table, max_dimensions, execution

    @cached_property
    def _subsets(self) -> list[BinnedTable]:
        subsets = []
        for rows in iter_replicate_rows(len(self._table.codes)):
            row_counts = compute_histograms(self._table, rows)
            row_counts[:, MISSING_CODE] = 0
            subsets.append(
                BinnedTable(self._table.codes[rows], self._table.bins._replace(row_counts=row_counts))
            )
        return subsets

    def _compare_boxes(self, members: Ints, boxes: Sequence[Box | None]) -> float:
        return compute_best_f1(
            members, [find_members(self._table, box)[0] for box in boxes if box is not None]
        )

    def measure_box(self, box: Box, members: Ints) -> float:
        refits = (refit_box(subset, box, self._max_dimensions, self._execution) for subset in self._subsets)
        return float(np.mean([self._compare_boxes(members, [refit]) for refit in refits]))

    def measure_peak(self, column: int, histogram: Floats, members: Ints) -> float:
        """Return the stability of a peak that was found in `histogram` of `column`."""
        rng, scores = np.random.default_rng(0), []
        for _ in range(_REPLICATE_COUNT):
            thinned = rng.binomial(histogram.astype(np.int64), 1 - 1 / _OMISSION_PERIOD).astype(np.float64)
            peaks = find_column_peaks(self._table, column, thinned)
            scores.append(self._compare_boxes(members, [box for box, _ in peaks]))
        return float(np.mean(scores))
