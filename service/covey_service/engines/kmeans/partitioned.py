"""Lloyd's algorithm on a partitioned table: each iteration broadcasts the centers and gathers statistics."""

import zlib

import numpy as np

from covey_service.engines.capabilities import Partitions
from covey_service.engines.kmeans.lloyd import (
    STEP_ASSIGN_ALL,
    STEP_REASSIGN,
    IterationOptions,
    LloydSolver,
    advance_iteration,
)
from covey_service.engines.kmeans.nearest import NearestCenterSearch
from covey_service.engines.kmeans.row_view import pad_columns
from covey_service.engines.kmeans.statistics import (
    ClusterStatistics,
    allocate_statistics,
    compute_statistics,
    merge_statistics,
)
from covey_service.engines.kmeans.unit_rows import create_metric_view
from covey_service.runtime.arrays import Matrix
from covey_service.runtime.execution import ExecutionContext


def _summarize_partition(
    values: Matrix, arguments: tuple[bool, Matrix], execution: ExecutionContext
) -> tuple[ClusterStatistics, int]:
    """Assign a partition's rows. Return its statistics and the CRC-32 of its labels."""
    is_spherical, centers = arguments
    padded_centers = pad_columns(centers)
    statistics = allocate_statistics(padded_centers)
    if not len(values):
        return statistics, 0
    view = create_metric_view(values, is_spherical, execution)
    labels = NearestCenterSearch(centers).search_view(view, execution)[0].astype(np.int32)
    compute_statistics(view, labels, padded_centers, statistics, execution)
    return statistics, zlib.crc32(labels.data)


class PartitionedSolver(LloydSolver):
    """Solves k-means on `partitions`. It keeps no labels, and detects label changes by checksum."""

    def __init__(
        self,
        partitions: Partitions,
        k: int,
        column_count: int,
        is_spherical: bool,
        execution: ExecutionContext,
    ) -> None:
        super().__init__(k, column_count, is_spherical, execution)
        self._partitions = partitions
        self._label_checksums: list[int] = []
        self._labels_changed = False

    def _run_steps(self, options: IterationOptions) -> int:
        state = self.state
        step = advance_iteration(state, self.statistics, self._labels_changed, options)
        # An assignment step also computes the statistics, so STEP_ACCUMULATE needs no pass over the rows.
        if step in (STEP_ASSIGN_ALL, STEP_REASSIGN):
            centers = state.centers[:, : self._column_count].copy()
            summaries = self._partitions.map_partitions(_summarize_partition, (state.is_spherical, centers))
            merge_statistics([statistics for statistics, _ in summaries], self.statistics)
            state.masses[:], state.residual_sums[:] = self.statistics.masses, self.statistics.residual_sums
            checksums = [checksum for _, checksum in summaries]
            self._labels_changed, self._label_checksums = checksums != self._label_checksums, checksums
        return step
