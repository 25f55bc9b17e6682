"""Dynamic epsilon (Jaya Lakshmi, Madhuri and Shashi, IJITCS 9(6), 2017, doi:10.5815/ijitcs.2017.06.04).

Each subspace has its own eps, `min_points * diameter / row_count`. Its best parent is the subset with the
fewest clustered rows. Each cluster of that parent is clustered separately: by DBSCAN ("dd"), or with one eps
per cluster ("mdc"). The paper gives no rule to choose between them; `_has_uniform_density` is Covey's.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from covey_service.engines.dbscan import labeling as dbscan
from covey_service.engines.dbscan.labeling import DbscanLabeling
from covey_service.engines.dbscan.model import require_min_points
from covey_service.engines.subspace.lattice import LatticeEngine, compile_kernels
from covey_service.engines.subspace.levels import LatticeLevel
from covey_service.engines.subspace.multi_density import EpsSchedule, run_mdc
from covey_service.engines.subspace.table import ColumnMajorTable, gather_points
from covey_service.engines.subspace.tasks import CandidateSubspace
from covey_service.neighbors import kdtree, radius
from covey_service.neighbors.diameter import compute_diameter
from covey_service.neighbors.kdtree import KdTree
from covey_service.runtime.arrays import Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require_choice, require_range

VARIANTS = ("dd", "mdc", "by_spread")
_COUNT_CAP_FACTOR = 8  # neighbor counts are capped at this multiple of `min_points`
_MAX_DISPERSION_INDEX = 2


def _has_uniform_density(tree: KdTree, eps: float, min_points: int, execution: ExecutionContext) -> bool:
    """Test the variance-to-mean ratio of the neighbor counts. Uniform density gives Poisson counts, so 1."""
    row_count, max_count = len(tree.rows), _COUNT_CAP_FACTOR * min_points
    counts = dbscan.count_neighbors(tree, eps, max_count, execution).counts[:row_count]
    counts = np.minimum(counts, max_count) - 1  # excluding the row itself
    total, sum_squares = int(counts.sum()), int(counts @ counts)
    return row_count * sum_squares - total * total <= _MAX_DISPERSION_INDEX * row_count * total


@dataclass(frozen=True)
class DynamicEpsEngine(LatticeEngine):
    """`delta` and `max_growth` are MDC's radius step and maximum radius, as multiples of eps."""

    min_points: int = 5
    variant: str = "by_spread"
    delta: float = 0.1
    max_growth: float = 2.0

    def __post_init__(self) -> None:
        require_min_points(self.min_points)
        require_choice("variant", self.variant, VARIANTS)
        require_range("delta", self.delta, 1e-6, 1e6)
        require_range("max_growth", self.max_growth, 0.5, 1e6)

    def iter_candidates(
        self, level: LatticeLevel, columns: Ints, parents: Ints, row_count: int
    ) -> Iterator[CandidateSubspace]:
        best_parents = parents[np.arange(len(parents)), level.subspace_rows.sizes[parents].argmin(axis=1)]
        for candidate_columns, parent in zip(columns, best_parents.tolist()):
            sizes = level.clusters.sizes[level.cluster_offsets[parent] : level.cluster_offsets[parent + 1]]
            yield CandidateSubspace(candidate_columns, level.subspace_rows[parent], sizes)

    def cluster_subspace(
        self, table: ColumnMajorTable, candidate: CandidateSubspace, execution: ExecutionContext
    ) -> DbscanLabeling:
        columns, rows, group_sizes = candidate
        lows, highs = table.sorted_values[columns, 0], table.sorted_values[columns, -1]
        scale = radius.compute_underflow_scale(max(highs - lows))
        projection = table.values[columns]
        if scale != 1:
            projection, lows, highs = projection * scale, lows * scale, highs * scale
        diameter = compute_diameter(projection, lows, highs, execution)
        eps = self.min_points * diameter / projection.shape[1]
        del projection

        # An extra coordinate separates the groups by more than any radius, so that they can share one tree.
        points = np.empty((len(columns) + (len(group_sizes) > 1), len(rows)))
        gather_points(table.values, columns, rows, scale, points)
        if len(group_sizes) > 1:
            spacing = diameter + 2 * eps * max(self.max_growth, 1)
            points[-1] = np.repeat(np.arange(len(group_sizes)) * spacing, group_sizes)
        tree = kdtree.build_tree(points.T, radius.LEAF_ROWS, execution)
        labels, is_core, cluster_eps = self._label_rows(tree, eps, execution)
        return DbscanLabeling(labels, is_core, np.maximum(cluster_eps / scale, math.ulp(0.0)))

    def _label_rows(self, tree: KdTree, eps: float, execution: ExecutionContext) -> DbscanLabeling:
        min_points = int(self.min_points)
        if self.variant == "dd" or (
            self.variant == "by_spread" and _has_uniform_density(tree, eps, min_points, execution)
        ):
            return dbscan.label_rows(tree, eps, min_points, execution)
        schedule = EpsSchedule.from_max_growth(eps, self.delta, self.max_growth)
        return run_mdc(tree, schedule, min_points, execution)

    @classmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        for variant in ("dd", "mdc"):
            compile_kernels(cls(2, variant), execution)
