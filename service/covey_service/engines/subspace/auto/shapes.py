"""Curved or slanted clusters among other rows, which box growth finds only in fragments."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from covey_service.engines.subspace.auto.binning import MISSING_CODE, Scale, ScaledTable
from covey_service.engines.subspace.auto.boxes import MIN_INLIER_FRACTION, fit_other_columns
from covey_service.engines.subspace.auto.cluster_set import (
    MAX_SHAPE_COLUMNS,
    MIN_ISOLATION,
    CandidateCluster,
    ClusterSet,
)
from covey_service.engines.subspace.auto.components import DenseComponent, PointSample, estimate_spreads
from covey_service.engines.subspace.auto.copula import draw_null_points
from covey_service.engines.subspace.auto.criteria import COMPACT_SPREAD
from covey_service.engines.subspace.auto.histograms import compute_rate_excess
from covey_service.engines.subspace.auto.intervals import MAX_SPREAD
from covey_service.engines.subspace.auto.regions import Region, compute_region_mask
from covey_service.engines.subspace.auto.stability import compute_best_f1, iter_replicate_rows
from covey_service.runtime.arrays import Bools, Floats, Ints
from covey_service.runtime.execution import ExecutionContext

_SAMPLE_SIZE = 3000
_MIN_SAMPLE_SIZE = 40
_MAX_SUBSPACES = 10
_MAX_BIN_FRACTION = 0.15  # a column with a larger point mass is not traced
_MAX_RANK_COLUMNS = 3  # such subspaces are also traced in rank space
_LEVELS = (0.45, 0.7)  # the second is for shapes that merge with the noise at the first
_LARGE_NEIGHBORHOODS = 8  # size of a large shape, in neighborhoods
_MIN_COLUMN_DEPENDENCE = 1.15  # that each column of a shape must have
_MAX_BACKGROUND_DEPENDENCE = 2.0  # of the other rows, relative to their copula
_MAX_BACKGROUND_CORRELATION = 0.7
_MAX_CORE_LIFT = 3.5
_MIN_BACKGROUND_FRACTION = 0.2
_MIN_LIFT = 1.65
_MAX_NEIGHBOR_DIFFERENCE = 0.6  # in a dependent column, relative to random pairs of rows
_MIN_RANK_GAIN = 1.1
_TEST_MARGIN = 0.7  # radii; a wider margin would also enclose the null points
_MIN_EVIDENCE = 8.0  # nats


def _create_shape_region(columns: Ints, sample: PointSample, shape: DenseComponent, margin: float) -> Region:
    anchors, radii = sample.points[:, shape.cores], margin + sample.resolutions / 2
    return Region(columns, anchors.min(axis=1) - radii, anchors.max(axis=1) + radii, radii, anchors.T.copy())


def _compute_shape_mask(sample: PointSample, shape: DenseComponent, margin: float, points: Floats) -> Bools:
    """Return which of `points`, (columns, points), lie within `margin` of `shape`."""
    region = _create_shape_region(np.arange(len(points)), sample, shape, margin)
    identity = Scale(np.zeros(len(points)), np.ones(len(points)))
    return compute_region_mask(np.ascontiguousarray(points.T), identity, region, sample.execution)


@dataclass
class ShapeTracer:
    """Traces subspaces, and adds their shapes to `cluster_set`."""

    scaled: ScaledTable
    cluster_set: ClusterSet
    max_dimensions: int
    execution: ExecutionContext
    isolated: set[CandidateCluster] = field(default_factory=set)  # boxes that cannot be fragments
    dependent_subspaces: list[Ints] = field(default_factory=list)  # one shape holds nearly all their rows
    traced_rows: dict[CandidateCluster, Ints] = field(default_factory=dict)  # the sample of each shape

    def __post_init__(self) -> None:
        table = self.cluster_set.table
        self._is_continuous = table.bins.row_counts.max(axis=1) <= _MAX_BIN_FRACTION * table.observed_counts
        self._is_continuous &= ~table.bins.is_categorical

    def _select_rows(self, columns: Ints) -> Ints:
        """Return the complete rows that are in no isolated cluster, and in none of another subspace."""
        is_eligible = (self.cluster_set.table.codes[:, columns] != MISSING_CODE).all(axis=1)
        for cluster in self.cluster_set.clusters:
            shared_count = np.isin(cluster.columns, columns).sum()
            is_crossing = shared_count < max(2, min(len(cluster.columns), len(columns)))
            is_wider_shape = cluster.box is None and shared_count < len(cluster.columns)
            if shared_count and (is_crossing or is_wider_shape or cluster in self.isolated):
                is_eligible[cluster.rows] = False
        return np.flatnonzero(is_eligible)[:_SAMPLE_SIZE]

    def _add_dependent_columns(self, columns: Ints, rows: Ints, shape: PointSample) -> Ints:
        """Return `columns` plus those in which the shape's `rows` are concentrated or vary along it."""
        table = self.cluster_set.table
        fitted = fit_other_columns(table, rows.astype(np.int32), columns)
        codes = table.codes[rows].astype(np.int16)
        neighbor_differences = np.abs(codes - codes[shape.graph.indices[:, 1]]).mean(axis=0)
        random_differences = np.abs(codes - np.roll(codes, 1, axis=0)).mean(axis=0)
        max_ratio = min(_MAX_NEIGHBOR_DIFFERENCE, 1 - 5 / math.sqrt(len(rows)))
        is_relevant = neighbor_differences < max_ratio * random_differences
        is_relevant |= (fitted.evidence > 1) & (fitted.inlier_fractions >= MIN_INLIER_FRACTION)
        added = np.setdiff1d(np.flatnonzero(is_relevant & self._is_continuous), columns)
        return np.union1d(columns, added[: self.max_dimensions - len(columns)])

    def _test_shape(
        self, columns: Ints, rows: Ints, sample: PointSample, shape: DenseComponent
    ) -> tuple[float, float]:
        """Return the evidence in nats and the lift of `shape`, against the copula of the other rows."""
        margin = min(sample.estimate_margin(shape), _TEST_MARGIN * shape.radius)
        is_member = _compute_shape_mask(sample, shape, margin, sample.points)
        correlations = self.cluster_set.copula.estimate_correlations(columns, rows[~is_member])
        null_points = draw_null_points(sample.points, correlations)
        observed, expected = is_member.sum(), _compute_shape_mask(sample, shape, margin, null_points).sum()
        evidence = compute_rate_excess(float(observed), float(expected), 1.0) - _MIN_EVIDENCE
        return max(evidence, 0.0) if observed >= _MIN_LIFT * expected else 0.0, observed / max(expected, 1)

    def _has_background(
        self, columns: Ints, rows: Ints, sample: PointSample, shapes: list[DenseComponent], lift: float
    ) -> bool:
        """Whether the rows outside `shapes` are many and follow a copula, unlike the rest of a manifold."""
        margins = [sample.estimate_margin(shape) for shape in shapes]

        def mask_outside(points: Floats) -> Bools:
            masks = [
                _compute_shape_mask(sample, shape, margin, points) for shape, margin in zip(shapes, margins)
            ]
            return np.asarray(~np.any(masks, axis=0))

        is_outside = mask_outside(sample.points)
        if is_outside.sum() < max(_MIN_SAMPLE_SIZE, _MIN_BACKGROUND_FRACTION * len(rows)):
            if len(rows) >= min(_SAMPLE_SIZE, 0.8 * len(self.scaled.order)):
                self.dependent_subspaces.append(columns)
            return False
        background = sample.take(np.flatnonzero(is_outside))
        correlations = self.cluster_set.copula.estimate_correlations(columns, rows[is_outside])
        # The core of correlated columns with heavy tails has a moderate lift over a Gaussian copula.
        max_correlation = _MAX_BACKGROUND_CORRELATION / (1 if lift >= _MAX_CORE_LIFT else 2)
        if np.abs(np.triu(correlations, 1)).max() > max_correlation:
            return False  # the shape is the crest of a ridge that all rows follow
        null_points = draw_null_points(background.points, correlations)
        null_points = null_points[:, mask_outside(null_points)]
        return (
            null_points.size > 0 and background.compare_distances(null_points) <= _MAX_BACKGROUND_DEPENDENCE
        )

    def _add_shape(
        self, columns: Ints, rows: Ints, sample: PointSample, shape: DenseComponent, lift: float
    ) -> Ints:
        """Add `shape` if it needs all of `columns`; return the subspace to trace next."""
        cores = sample.take(shape.cores)
        spreads = estimate_spreads(cores.points)
        if len(columns) > 2:
            is_required = [
                spread <= MAX_SPREAD / 2 or cores.measure_dependence([axis]) >= _MIN_COLUMN_DEPENDENCE
                for axis, spread in enumerate(spreads)
            ]
            if not all(is_required):
                return columns[is_required]
        region = _create_shape_region(columns, sample, shape, sample.estimate_margin(shape))
        mask = compute_region_mask(self.scaled.values, self.scaled.scale, region, self.execution)
        members = np.flatnonzero(mask[self.scaled.order]).astype(np.int32)
        cluster = CandidateCluster(region, columns, members, spreads, lift=lift)
        self.cluster_set.replace_fragments(cluster)
        self.traced_rows[cluster] = rows
        return self._add_dependent_columns(columns, rows[shape.cores], cores)

    def _iter_shape_sets(self, sample: PointSample) -> Iterator[list[list[DenseComponent]]]:
        """Yield the alternative sets of shapes at each density level."""
        for level in _LEVELS:
            components = sample.find_components(level)
            shapes, others = sample.partition_shapes(components, level)
            # A peaked background is as dense as a shape, but uniform in rank space. Ranks also close the
            # gaps between blobs, so they are used only on a single component.
            is_single = sum(len(other.cores) >= 2 * sample.neighbor_count for other in components) == 1
            uses_ranks = is_single and level == _LEVELS[0] and len(sample.points) <= _MAX_RANK_COLUMNS
            yield [shapes, sample.find_rank_shapes(level)] if uses_ranks else [shapes]
            if all(estimate_spreads(sample.points[:, other.cores]).max() <= MAX_SPREAD for other in others):
                return

    def _iter_shapes(self, columns: Ints, rows: Ints) -> Iterator[tuple[PointSample, DenseComponent, float]]:
        """Yield the significant shapes of `rows` in one subspace, each with its sample and its lift."""
        if len(rows) < _MIN_SAMPLE_SIZE:
            return
        sample = PointSample.from_points(self.scaled.get_positions(rows, columns), self.execution)
        for level_index, shape_sets in enumerate(self._iter_shape_sets(sample)):
            tests = [
                [self._test_shape(columns, rows, sample, shape) for shape in shapes] for shapes in shape_sets
            ]
            totals = [sum(evidence for evidence, _ in results) for results in tests]
            best = -1 if totals[-1] > _MIN_RANK_GAIN * totals[0] else 0
            shapes = shape_sets[best]
            # Two large shapes with a gap between them need no background, whatever volume they occupy.
            large_count = sum(
                len(shape.cores) > _LARGE_NEIGHBORHOODS * sample.neighbor_count for shape in shapes
            )
            are_separated = level_index == 0 and large_count > 1 and sample.is_covered_by(shapes)
            max_lift = max((lift for _, lift in tests[best]), default=1.0)
            if are_separated or (
                totals[best] and self._has_background(columns, rows, sample, shapes, max_lift)
            ):
                for shape, (evidence, lift) in zip(shapes, tests[best]):
                    if evidence or are_separated:
                        yield sample, shape, max(lift, 1 / _LEVELS[0] if are_separated else 1)

    def measure_stability(self, cluster: CandidateCluster) -> float:
        """Return the mean F1 of a shape with those traced in subsets of its sample."""
        traced_rows, scores = self.traced_rows[cluster], []
        for indices in iter_replicate_rows(len(traced_rows)):
            rows = traced_rows[indices]
            refits = [
                rows[_compute_shape_mask(sample, shape, sample.estimate_margin(shape), sample.points)]
                for sample, shape, _ in self._iter_shapes(cluster.columns, rows)
            ]
            scores.append(compute_best_f1(np.intersect1d(cluster.rows, rows), refits))
        return float(np.mean(scores))

    def _is_isolated(self, cluster: CandidateCluster) -> bool:
        """Whether a box has a gap around it and is filled by its rows, unlike one across a curve."""
        if cluster.isolation < MIN_ISOLATION:
            return False
        if cluster.spreads.max() < COMPACT_SPREAD:
            return True
        points = self.scaled.get_positions(cluster.rows[: _SAMPLE_SIZE // 8], cluster.columns)
        points = points[:, ~np.isnan(points).any(axis=0)]
        if len(cluster.columns) <= _MAX_RANK_COLUMNS or points.shape[1] < _MIN_SAMPLE_SIZE:
            return len(cluster.columns) > _MAX_RANK_COLUMNS
        whole = DenseComponent(np.arange(points.shape[1]), 0.0)
        return not PointSample.from_points(points, self.execution).is_dependent(whole)

    def trace_subspaces(self, subspaces: list[Ints]) -> int:
        """Trace the subspaces of the boxes that may be fragments, then `subspaces`. Return their number."""
        cluster_set, traced = self.cluster_set, set[bytes]()
        self.isolated = {cluster for cluster in cluster_set.clusters if self._is_isolated(cluster)}
        ranked = sorted(cluster_set.clusters, key=lambda cluster: -cluster.evidence)
        pending = [cluster.columns for cluster in ranked if cluster not in self.isolated] + subspaces
        while pending and len(traced) < _MAX_SUBSPACES:
            columns = pending.pop(0)
            is_numeric = self._is_continuous[columns].all()
            if is_numeric and 2 <= len(columns) <= MAX_SHAPE_COLUMNS and columns.tobytes() not in traced:
                self.execution.report_progress(
                    "tracing shapes", len(traced), len(pending), len(columns), len(cluster_set.clusters)
                )
                traced.add(columns.tobytes())
                rows = self._select_rows(columns)
                pending[:0] = [
                    self._add_shape(columns, rows, *shape) for shape in self._iter_shapes(columns, rows)
                ]
        return len(traced)
