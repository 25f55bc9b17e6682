"""Turns the sides of the table's splits into clusters."""

from functools import cached_property

import numpy as np

from covey_service.engines.subspace.auto.binning import MISSING_CODE, ScaledTable
from covey_service.engines.subspace.auto.boxes import compute_histograms
from covey_service.engines.subspace.auto.cluster_set import (
    MAX_REMAINDER_FRACTION,
    CandidateCluster,
    ClusterSet,
)
from covey_service.engines.subspace.auto.hyperplanes import HalfSpace, fit_feature_map
from covey_service.engines.subspace.auto.regions import compute_half_space_mask
from covey_service.engines.subspace.auto.splits import (
    MIN_VALLEY_EVIDENCE,
    Split,
    compute_min_side_rows,
    find_deepest_valley,
    find_splits,
)
from covey_service.engines.subspace.auto.stability import compute_best_f1, iter_replicate_rows
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext

MAX_SAMPLE_ROWS = 10_000
_MIN_REPLICATE_EVIDENCE = MIN_VALLEY_EVIDENCE - 1  # a replicate has fewer rows
_MAX_DEVIATION_RATIO = 1.5  # between the projections of two sides that are equally distinct
_MIN_SECOND_SEPARATION = 0.15  # below this, a cluster is described by one column
_GAP_RATIO = 10.0  # a node with a valley this deep is not one cluster
_MIN_EXPLAINING_STABILITY = 0.9  # of a box that can account for a valley
_MIN_RELATIVE_SEPARATION = 0.6  # of a listed column, relative to the best column


class ModeFinder:
    """Splits a sample of the table, and describes the sides that no accepted box or shape explains."""

    def __init__(self, scaled: ScaledTable, cluster_set: ClusterSet, execution: ExecutionContext) -> None:
        self._scaled, self._cluster_set, self._execution = scaled, cluster_set, execution
        self.feature_map = fit_feature_map(cluster_set.table.bins)
        self.sample_size = min(len(scaled.order), MAX_SAMPLE_ROWS)

    @cached_property
    def _features(self) -> Floats:
        columns = np.arange(len(self._scaled.scale.spans))
        return self.feature_map.compute_features(self._scaled.get_positions(slice(self.sample_size), columns))

    def _is_explained(self, split: Split, clusters: list[CandidateCluster]) -> bool:
        """Whether the valley of `split` disappears without the rows of `clusters`."""
        is_remaining = np.ones(len(split.rows), np.bool_)
        for cluster in clusters:
            is_member = self._cluster_set.get_member_mask(cluster)[split.rows]
            upper_count = np.count_nonzero(split.projections[is_member] > split.valley.position)
            # A box that the valley divides is a union of modes. A curve has valleys in its projections.
            if cluster.box is None or not 0.2 * is_member.sum() < upper_count < 0.8 * is_member.sum():
                is_remaining &= ~is_member
        min_rows = compute_min_side_rows(self.sample_size)
        projections = split.projections[is_remaining]
        upper_count = np.count_nonzero(projections > split.valley.position)
        if min(upper_count, len(projections) - upper_count) < min_rows:
            return True
        evidence = find_deepest_valley(projections, split.noise, min_rows).evidence
        return evidence < min(2 * MIN_VALLEY_EVIDENCE, 0.7 * split.valley.evidence)

    def _is_disjoint(self, rows: Ints, other_rows: Ints) -> bool:
        """Whether, in some column, nearly all of `other_rows` lie outside the range of `rows`."""
        codes = self._cluster_set.table.codes
        ordered, trimmed = np.sort(codes[rows], axis=0, kind="stable"), len(rows) // 200
        is_inside = (ordered[trimmed] <= codes[other_rows]) & (codes[other_rows] <= ordered[-1 - trimmed])
        return bool(is_inside.mean(axis=0).min() < 0.05)

    def _rank_columns(self, rows: Ints, other_rows: Ints) -> Ints:
        """Return the columns whose conditions best separate `rows` from `other_rows`, best first."""
        table = self._cluster_set.table
        histograms = (
            compute_histograms(table, subset.astype(np.int32))[:, :MISSING_CODE]
            for subset in (rows, other_rows)
        )
        inside, outside = (counts / counts.sum(axis=1, keepdims=True).clip(1) for counts in histograms)
        # A column's condition: its most frequent categories, or the bins between its outer deciles.
        cumulative = inside.cumsum(axis=1)
        is_selected = (cumulative > 0.1) & (cumulative - inside < 0.9)
        for column in np.flatnonzero(table.bins.is_categorical):
            order = np.argsort(-inside[column], kind="stable")
            is_selected[column, order] = inside[column, order].cumsum() - inside[column, order] < 0.9
        separations = ((inside - outside) * is_selected).sum(axis=1).clip(0)
        ranked = np.argsort(-separations, kind="stable")
        is_listed = separations[ranked] >= _MIN_RELATIVE_SEPARATION * separations.max()
        is_listed[1:2] |= separations[ranked[1:2]] >= _MIN_SECOND_SEPARATION
        return np.compress(is_listed, ranked)

    def _select_columns(self, rows: Ints, sibling_rows: Ints, max_dimensions: int) -> Ints:
        """Return the columns that distinguish a side from its sibling, or from all other rows."""
        other_rows = np.delete(np.arange(len(self._scaled.order)), rows)
        ranked = dict.fromkeys(
            [*self._rank_columns(rows, sibling_rows), *self._rank_columns(rows, other_rows)]
        )
        return np.sort(list(ranked)[:max_dimensions])

    def _select_sides(self) -> list[tuple[tuple[HalfSpace, ...], float, Ints]]:
        """Return the path, the lift and the sibling's rows of each side that is a cluster."""
        splits = find_splits(
            self._features,
            self.feature_map,
            np.arange(self.sample_size),
            MIN_VALLEY_EVIDENCE,
            self._execution,
        )
        accepted = [
            cluster
            for cluster in self._cluster_set.clusters
            if cluster.box is None
            or (cluster.stability >= _MIN_EXPLAINING_STABILITY and not cluster.is_discrete)
        ]
        is_clustered = np.zeros(len(self._scaled.order), np.bool_)
        is_compact = is_clustered.copy()  # such a box is divided only by the search for nested boxes
        for cluster in accepted:
            is_clustered[cluster.rows] = True
            is_compact[cluster.rows] |= cluster.lift >= _GAP_RATIO
        unions = {
            split.rows.tobytes()
            for split in splits
            if min(split.valley.peak_ratios) > _GAP_RATIO
            or len(split.rows) > MAX_REMAINDER_FRACTION * self.sample_size
        }
        sides = []
        for split in splits:
            is_explained = self._is_explained(split, accepted)
            lower, upper = split.iter_sides()
            deviations = [split.projections[np.isin(split.rows, rows)].std() for _, rows in (lower, upper)]
            for (path, rows), (_, other_rows), lift, deviation in zip(
                (lower, upper), (upper, lower), split.valley.peak_ratios, deviations
            ):
                if rows.tobytes() in unions or is_compact[rows].mean() > 0.8:
                    continue
                # The remainder beside an accepted cluster is background, unless it is as distinct.
                is_peer = lift > _GAP_RATIO and deviation < _MAX_DEVIATION_RATIO * min(deviations)
                if not is_explained or (
                    is_clustered[rows].mean() < 0.1
                    and (is_peer or self._is_disjoint(split.rows[~is_clustered[split.rows]], other_rows))
                ):
                    sides.append((path, lift, other_rows))
        return sides

    def find_clusters(self, max_dimensions: int) -> list[CandidateCluster]:
        sides = self._select_sides()
        masks = compute_half_space_mask(
            self._scaled.values,
            self._scaled.scale,
            self.feature_map,
            [path for path, _, _ in sides],
            self._execution,
        )
        clusters = []
        replicates = [
            self._find_replicate_sides(rows) for rows in iter_replicate_rows(self.sample_size) if sides
        ]
        for (path, lift, sibling_rows), mask in zip(sides, masks):
            rows = np.flatnonzero(mask[self._scaled.order]).astype(np.int32)
            columns = self._select_columns(rows, sibling_rows, max_dimensions)
            stability = np.mean(
                [compute_best_f1(rows[rows < self.sample_size], refits) for refits in replicates]
            )
            spreads = np.full(len(columns), np.nan)
            clusters.append(
                CandidateCluster(path, columns, rows, spreads, lift=lift, stability=float(stability))
            )
        return clusters

    def _find_replicate_sides(self, rows: Ints) -> list[Ints]:
        """Split `rows` of the sample afresh, and return the members of every side in the whole sample."""
        masks = {np.asarray(rows).tobytes(): np.ones(self.sample_size, np.bool_)}
        for split in find_splits(
            self._features, self.feature_map, rows, _MIN_REPLICATE_EVIDENCE, self._execution
        ):
            for path, side_rows in split.iter_sides():
                is_inside = path[-1].compute_projections(self._features) > path[-1].threshold
                masks[side_rows.tobytes()] = masks[split.rows.tobytes()] & is_inside
        return [np.flatnonzero(mask) for mask in masks.values()][1:]
