"""SUBCLU (Kailing, Kriegel and Kröger, SDM 2004): DBSCAN with the same eps in every subspace.

The paper runs DBSCAN separately on each cluster of one parent, which loses a border row that two clusters
share. Here a candidate has one group: the rows that all of its parents clustered. These include every core
row and its neighbors, so the result equals that of DBSCAN on the whole table.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from covey_service.engines.dbscan.labeling import DbscanLabeling, label_rows
from covey_service.engines.dbscan.model import require_eps, require_min_points
from covey_service.engines.subspace.lattice import LatticeEngine, compile_kernels
from covey_service.engines.subspace.levels import LatticeLevel
from covey_service.engines.subspace.table import ColumnMajorTable, gather_points
from covey_service.engines.subspace.tasks import CandidateSubspace
from covey_service.neighbors import kdtree, radius
from covey_service.runtime.arrays import Ints
from covey_service.runtime.execution import ExecutionContext


@dataclass(frozen=True)
class SubcluEngine(LatticeEngine):
    eps: float
    min_points: int = 5

    def __post_init__(self) -> None:
        require_eps(self.eps)
        require_min_points(self.min_points)

    def iter_candidates(
        self, level: LatticeLevel, columns: Ints, parents: Ints, row_count: int
    ) -> Iterator[CandidateSubspace]:
        clustered = level.build_bitsets(row_count)
        for candidate_columns, candidate_parents in zip(columns, parents):
            mask = np.unpackbits(np.bitwise_and.reduce(clustered[candidate_parents]), bitorder="little")
            rows = mask.view(np.bool_).nonzero()[0].astype(np.int32)
            yield CandidateSubspace(candidate_columns, rows, np.array([len(rows)]))

    def cluster_subspace(
        self, table: ColumnMajorTable, candidate: CandidateSubspace, execution: ExecutionContext
    ) -> DbscanLabeling:
        scale = radius.compute_underflow_scale(self.eps)
        points = np.empty((len(candidate.columns), len(candidate.rows)))
        gather_points(table.values, candidate.columns, candidate.rows, scale, points)
        tree = kdtree.build_tree(points.T, radius.LEAF_ROWS, execution)
        labels, is_core, eps = label_rows(tree, self.eps * scale, int(self.min_points), execution)
        return DbscanLabeling(labels, is_core, eps / scale)

    @classmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        compile_kernels(cls(3.0, 2), execution)
