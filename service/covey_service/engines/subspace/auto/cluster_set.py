"""The accepted clusters, the cells that they explain, and the significance test for a new cluster."""

import math
from dataclasses import dataclass

import numpy as np

from covey_service.engines.subspace.auto.binning import MAX_POSITION, MISSING_CODE, BinnedTable
from covey_service.engines.subspace.auto.boxes import (
    MANY_COLUMNS,
    MIN_ROWS,
    Box,
    compute_squared_radius,
    count_in_intervals,
    find_members,
)
from covey_service.engines.subspace.auto.copula import GaussianCopula
from covey_service.engines.subspace.auto.criteria import MIN_LIFT, BoxCriteria
from covey_service.engines.subspace.auto.histograms import compute_association
from covey_service.engines.subspace.auto.intervals import compute_scan_penalty
from covey_service.engines.subspace.auto.regions import ClusterRegion, Region
from covey_service.runtime.arrays import Array, Bools, Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_MIN_EVIDENCE = 12.0  # nats, after the penalties for choosing columns and intervals
# Minimum fraction of unexplained rows. It is low initially: a cluster can be found after its
# intersections with others, and it is those that must go.
INITIAL_MIN_NOVELTY, MIN_NOVELTY = 0.05, 0.2
MAX_SHAPE_COLUMNS = 8
MAX_REMAINDER_FRACTION = 0.7  # of the rows, in a cluster that is only the complement of others
_PROJECTION_OVERLAP = 0.4  # overlap with a higher-dimensional cluster that suggests a projection
_DUPLICATE_F1 = 0.78  # the F1 of their cells
_MAX_RIDGES = 3  # subspaces kept for tracing
_LIFT_PER_COLUMN = 1.3  # the error of the null model that each further numeric column may add
MIN_ISOLATION = 0.89  # from this value a box has a gap around it
_DIFFUSE_RATIO = 3.0  # a remainder this much wider than the column's clusters is background


@dataclass(eq=False)
class CandidateCluster:
    region: ClusterRegion
    columns: Ints
    rows: Ints  # ascending indices into the searched rows
    spreads: Floats  # deviation in each column, in spans
    box: Box | None = None  # None for a shape or a side of a split
    evidence: float = 0.0  # nats, of a box
    lift: float = 1.0
    stability: float = 1.0
    isolation: float = 1.0  # of a box: its members as a fraction of the rows in and around it
    is_discrete: bool = False  # half or more of a box's intervals are categories or point masses

    @property
    def cells(self) -> int:
        return len(self.rows) * len(self.columns)


def create_box_cluster(table: BinnedTable, box: Box) -> CandidateCluster:
    edges, columns = table.bins.edges, box.columns
    # At the end of a numeric column only the ellipsoid bounds the region.
    is_categorical = table.bins.is_categorical[columns]
    lows = np.where(is_categorical | (box.lows > 0), edges[columns, box.lows], -MAX_POSITION)
    has_upper_bound = is_categorical | (box.highs + 1 < table.bins.counts[columns])
    highs = np.where(has_upper_bound, edges[columns, box.highs + 1], MAX_POSITION)
    radii = box.spreads * math.sqrt(compute_squared_radius(len(columns)))
    region = Region(columns, lows, highs, radii, box.centers[None].copy())
    return CandidateCluster(region, columns, find_members(table, box)[0], box.spreads, box)


@kernel
def _update_coverage(
    codes: Array, rows: Ints, columns: Ints, change: int, cover_counts: Array, unexplained: Floats
) -> None:
    for row in rows:
        for column in columns:
            was_unexplained = cover_counts[row, column] == 0
            cover_counts[row, column] += change
            unexplained[column, codes[row, column]] += int(cover_counts[row, column] == 0) - int(
                was_unexplained
            )


@kernel
def _compute_chain_evidence(
    codes: Array,
    cover_counts: Array,
    box: Box,
    order: Ints,
    conditioned_count: int,
    interval_counts: Floats,
    totals: Floats,
    dependence_ratios: Floats,
    rows: Ints,
) -> tuple[float, float, int]:
    """Restrict the rows to `box` one column at a time, with a G-test of each against the preceding ones.

    The first `conditioned_count` columns of `order` are not tested; in the others only unexplained cells
    count. Of `totals` such cells, `interval_counts` lie in the interval. `dependence_ratios` has the null
    model's factor for each step. A missing value passes a step and is not counted in it. Returns the
    evidence, the lift and the remaining row count.
    """
    count, evidence, lift = len(codes), 0.0, 1.0
    for row in range(count):
        rows[row] = row
    for step in range(len(order)):
        index = order[step]
        column, low, high = box.columns[index], box.lows[index], box.highs[index]
        eligible = inside = retained = 0
        for slot in range(count):
            row = rows[slot]
            is_missing = codes[row, column] == MISSING_CODE
            is_eligible = ((step < conditioned_count) | (cover_counts[row, column] == 0)) & ~is_missing
            is_inside = is_eligible & (low <= codes[row, column]) & (codes[row, column] <= high)
            rows[retained] = row
            eligible += is_eligible
            inside += is_inside
            retained += is_inside | is_missing
        count = retained
        if not inside:
            return 0.0, 0.0, 0
        interval_count, total, dependence = interval_counts[index], totals[index], dependence_ratios[step]
        evidence -= compute_scan_penalty(interval_count / total)
        if step >= max(conditioned_count, 1):
            evidence += compute_association(float(inside), float(eligible), interval_count, total, dependence)
            other_rate = (interval_count - inside + 1) / (total - eligible + 1)
            lift *= inside / eligible / min(1.0, other_rate * dependence)
    return evidence, lift, count


class ClusterSet:
    def __init__(self, table: BinnedTable) -> None:
        self.table = table
        self.clusters: list[CandidateCluster] = []
        self.copula = GaussianCopula(table)
        self.criteria = BoxCriteria(table, self.copula)
        # An ordered set: the columns of significant boxes that have no density drop.
        self.ridge_subspaces: dict[tuple[int, ...], None] = {}
        # The number of clusters that explain each cell. A missing cell needs no explanation.
        self.cover_counts = (table.codes == MISSING_CODE).astype(np.uint8)
        self.unexplained = table.bins.row_counts.copy()  # the histograms of the other cells

    def add(self, cluster: CandidateCluster) -> None:
        self.clusters.append(cluster)
        _update_coverage(
            self.table.codes, cluster.rows, cluster.columns, 1, self.cover_counts, self.unexplained
        )

    def remove(self, cluster: CandidateCluster) -> None:
        self.clusters.remove(cluster)
        _update_coverage(
            self.table.codes, cluster.rows, cluster.columns, -1, self.cover_counts, self.unexplained
        )

    def reduce_spreads(self, extreme: np.ufunc, excluded: CandidateCluster | None = None) -> Floats:
        """For each column, the least or greatest spread of the clusters that use it, or NaN."""
        spreads = np.full(len(self.unexplained), np.nan)
        for cluster in self.clusters:
            if cluster is not excluded:
                spreads[cluster.columns] = extreme(spreads[cluster.columns], cluster.spreads)
        return spreads

    def is_diffuse(self, columns: Ints, spreads: Floats) -> Bools:
        """For each column, whether the spread is much wider than that of every cluster there."""
        return spreads > _DIFFUSE_RATIO * self.reduce_spreads(np.fmax)[columns]

    def compute_evidence(self, box: Box, members: Ints, novelty: float) -> float:
        """Return the evidence in nats, on unexplained cells only; positive if significant."""
        codes = self.table.codes
        is_unexplained = self.cover_counts[np.ix_(members, box.columns)] == 0
        is_novel = is_unexplained.mean(axis=0) >= 0.5
        min_rows = max(MIN_ROWS, novelty * len(members))
        if is_unexplained.sum(axis=0).max() < min_rows:
            return 0.0
        interval_counts, totals = count_in_intervals(box, self.unexplained)
        # Where the cluster is all that is left of a column, only the explained cells can set it apart.
        is_remainder = (interval_counts > 0.6 * totals) & ~self.is_diffuse(box.columns, box.spreads)
        table_interval_counts = count_in_intervals(box, self.table.bins.row_counts)[0]
        best, rows = 0.0, np.empty(len(codes), np.int32)
        # It may be new rows in all of its columns, or new columns of rows that are clustered already.
        for tested in [np.ones_like(is_novel)] + (
            [is_novel] if is_novel.any() and not is_novel.all() else []
        ):
            uses_table = is_remainder | ~tested
            interval_count, total = (
                np.where(uses_table, table_interval_counts, interval_counts),
                np.where(uses_table, self.table.observed_counts[box.columns], totals),
            )
            order, conditioned_count = (
                np.lexsort((interval_count / np.maximum(total, 1), tested)),
                int(np.sum(~tested)),
            )
            ratios = self.criteria.compute_dependence_ratios(box.take(order), members)
            evidence, lift, remaining_count = _compute_chain_evidence(
                codes, self.cover_counts, box, order, conditioned_count, interval_count, total, ratios, rows
            )
            if remaining_count >= min_rows and lift >= MIN_LIFT:
                best = max(best, evidence - math.log(math.comb(codes.shape[1], len(order))) - _MIN_EVIDENCE)
        return best

    def get_member_mask(self, cluster: CandidateCluster) -> Bools:
        is_member = np.zeros(len(self.cover_counts), np.bool_)
        is_member[cluster.rows] = True
        return is_member

    def has_covering_cluster(self, columns: Ints, rows: Ints) -> bool:
        """Whether half of the rows are in one cluster of at least these columns."""
        required_columns = set(columns.tolist())
        return any(
            required_columns.issubset(cluster.columns.tolist())
            and self.get_member_mask(cluster)[rows].mean() >= 0.5
            for cluster in self.clusters
        )

    def remove_duplicates(self) -> None:
        """Of two clusters with similar cells, retain the one with more rows unless it has far fewer cells."""
        ranked = sorted(self.clusters, key=lambda cluster: -len(cluster.rows))
        for index, first in enumerate(ranked):
            is_member, columns = self.get_member_mask(first), set(first.columns.tolist())
            for second in ranked[index + 1 :]:
                shared = is_member[second.rows].sum() * len(columns.intersection(second.columns.tolist()))
                if 2 * shared >= _DUPLICATE_F1 * (first.cells + second.cells) and {first, second} <= set(
                    self.clusters
                ):
                    self.remove(second if first.cells >= 0.9 * second.cells else first)

    def replace_fragments(self, cluster: CandidateCluster) -> None:
        """Add a traced cluster in place of the clusters that it covers, unless one of them covers it."""
        is_member, fragments = self.get_member_mask(cluster), []
        for other in self.clusters:
            rows, columns = is_member[other.rows].sum(), np.isin(other.columns, cluster.columns).sum()
            if (
                columns == len(cluster.columns)
                and rows >= 0.9 * len(cluster.rows)
                and rows >= 0.8 * len(other.rows)
            ):
                return
            if len(other.columns) > columns == len(cluster.columns) and rows >= 0.6 * len(cluster.rows):
                return
            # A box with columns of its own is nested in the shape.
            if rows * columns >= 0.45 * other.cells and (columns == len(other.columns) or other.box is None):
                if other.box is None and other.lift > cluster.lift:
                    return
                fragments.append(other)
        for fragment in fragments:
            self.remove(fragment)
        self.add(cluster)

    def add_if_significant(self, box: Box) -> CandidateCluster | None:
        """Add `box` if it is significant, ignoring its own lower-dimensional projections."""
        cluster, columns = create_box_cluster(self.table, box), set(box.columns.tolist())
        if len(cluster.rows) < MIN_ROWS:
            return None
        cluster.isolation = self.criteria.measure_isolation(box, cluster.rows)
        if len(columns) > MANY_COLUMNS and cluster.isolation < MIN_ISOLATION:
            return None
        is_ridge = self.criteria.is_ridge(box, cluster.rows)
        if is_ridge and (len(self.ridge_subspaces) >= _MAX_RIDGES or len(columns) > MAX_SHAPE_COLUMNS):
            return None
        is_member = self.get_member_mask(cluster)
        projections = [
            other
            for other in self.clusters
            if set(other.columns.tolist()) < columns and is_member[other.rows].mean() > _PROJECTION_OVERLAP
        ]
        for projection in projections:
            self.remove(projection)
        cluster.evidence = self.compute_evidence(box, cluster.rows, INITIAL_MIN_NOVELTY)
        for projection in projections:
            self.add(projection)
        if cluster.evidence <= 0:
            return None
        if is_ridge:
            self.ridge_subspaces[tuple(box.columns.tolist())] = None
            return None
        if self.criteria.is_main_mode(box, cluster.rows):
            return None
        cluster.lift = len(cluster.rows) / self.criteria.count_expected(box, cluster.rows)
        cluster.is_discrete = self.criteria.is_discrete(box)
        # The margins of a large cluster absorb its lift, so a gap around it is accepted instead.
        min_lift = min(_LIFT_PER_COLUMN ** (len(columns) - 1), 2 * MIN_LIFT)
        if self.table.bins.is_categorical[box.columns].any():
            min_lift = MIN_LIFT
        if cluster.lift < min_lift and cluster.isolation < MIN_ISOLATION:
            return None
        self.add(cluster)
        return cluster

    def remove_redundant(self, novelty: float, execution: ExecutionContext) -> None:
        """Remove the clusters that later ones explain, lowest dimensionality first."""
        for cluster in sorted(self.clusters, key=lambda cluster: (len(cluster.columns), cluster.evidence)):
            execution.raise_if_stopped()
            if cluster.box is not None:
                self.remove(cluster)
                if self.compute_evidence(cluster.box, cluster.rows, novelty) > 0:
                    self.add(cluster)
