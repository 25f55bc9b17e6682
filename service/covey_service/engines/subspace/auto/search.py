"""Search stages: box growth from seeds, shape tracing, splits at valleys, then single-column peaks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice

import numpy as np

from covey_service.engines.subspace.auto.binning import BinnedTable, ScaledTable
from covey_service.engines.subspace.auto.boxes import (
    MIN_ROWS,
    Box,
    add_columns,
    count_in_intervals,
    expand_box,
    fit_other_columns,
    refit_box,
)
from covey_service.engines.subspace.auto.cluster_set import (
    INITIAL_MIN_NOVELTY,
    MAX_REMAINDER_FRACTION,
    MIN_NOVELTY,
    CandidateCluster,
    ClusterSet,
    create_box_cluster,
)
from covey_service.engines.subspace.auto.columns import refine_columns
from covey_service.engines.subspace.auto.copula import find_correlated_groups
from covey_service.engines.subspace.auto.modes import ModeFinder
from covey_service.engines.subspace.auto.peaks import estimate_peak_lift, find_column_peaks
from covey_service.engines.subspace.auto.ranking import MIN_STABILITY, select_clusters
from covey_service.engines.subspace.auto.seeds import MAX_WINDOWS, Seed, SeedWindow, create_seed, scan_pairs
from covey_service.engines.subspace.auto.shapes import ShapeTracer
from covey_service.engines.subspace.auto.stability import BoxReplicates
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext

_MAX_ROUNDS = 8
_MAX_NARROWINGS = 4
_BATCH_SIZE_RANGE = (2, 32)  # doubles while seeds fail; one batch may converge to one cluster
_MAX_FAILURES, _ROWS_PER_FAILURE = 24, 200  # consecutive failures that end a round
_MAX_TRACED_PAIRS, _MIN_TRACED_EXCESS = 6, -4.0  # pairs traced; their minimum excess in nats
_MAX_NESTED_SEEDS = 6  # per cluster
_NESTED_EVIDENCE = 3.0  # nats
_COLUMNS_PER_TASK = 8


def grow_seed(table: BinnedTable, task: tuple[Seed, int], execution: ExecutionContext) -> Box | None:
    """Grow the box of `task` = (seed, max_dimensions); return None if it collapses."""
    seed, max_dimensions = task
    if seed.is_significant:
        box = refit_box(
            table, expand_box(table, seed.box, seed.rows, 0, max_dimensions), max_dimensions, execution
        )
        if box is not None:
            return box
    box = expand_box(table, seed.box, seed.rows, _MAX_NARROWINGS, max_dimensions)
    if seed.is_significant and len(box.columns) == len(seed.box.columns):
        return None  # the same refit failed above
    return refit_box(table, box, max_dimensions, execution)


@dataclass
class AutoSearch:
    """The state of one search. `cluster_set` starts empty, and accumulates the accepted clusters."""

    scaled: ScaledTable
    cluster_set: ClusterSet
    max_dimensions: int  # per cluster
    max_seeds: float  # limit on grown seeds
    on_found: Callable[[CandidateCluster], None]
    execution: ExecutionContext
    seed_keys: set[bytes] = field(default_factory=set)
    traced_count: int = 0
    dependent_subspaces: list[Ints] = field(default_factory=list)
    is_truncated: bool = False
    windows: list[SeedWindow] = field(default_factory=list)  # of the latest scan
    scanned_histograms: Floats | float = -1.0  # the unexplained cells at that scan
    column_peaks: dict[int, list[tuple[Box, float]]] = field(default_factory=dict)
    peak_histograms: Floats | float = -1.0  # the histograms of `column_peaks`
    failure_count: int = 0  # seeds since the last accepted cluster

    def __post_init__(self) -> None:
        self.is_clustered = np.zeros(len(self.scaled.order), np.bool_)  # by any box so far
        self.replicates = BoxReplicates(self.cluster_set.table, self.max_dimensions, self.execution)

    @cached_property
    def correlations(self) -> Floats:
        row_count, column_count = self.cluster_set.table.codes.shape
        return self.cluster_set.copula.estimate_correlations(np.arange(column_count), np.arange(row_count))

    @cached_property
    def mode_finder(self) -> ModeFinder:
        return ModeFinder(self.scaled, self.cluster_set, self.execution)

    def find_correlated_columns(self) -> list[Ints]:
        return find_correlated_groups(self.correlations, len(self.scaled.order), self.dependent_subspaces)

    def register_seed(self, seed: Seed) -> bool:
        key = b"".join(component.tobytes() for component in seed.box[:3]) + len(seed.rows).to_bytes(
            8, "little"
        )
        if key in self.seed_keys:
            return False
        self.is_truncated = len(self.seed_keys) >= self.max_seeds
        if not self.is_truncated:
            self.seed_keys.add(key)
        return not self.is_truncated

    def find_peaks(self) -> list[tuple[Box, float]]:
        """The peaks of every column's unexplained cells, tightest first."""
        table, unexplained = self.cluster_set.table, self.cluster_set.unexplained
        changed = np.flatnonzero((unexplained != self.peak_histograms).any(axis=1)).tolist()
        blocks = self.execution.map_blocks(
            lambda start, stop: {
                column: find_column_peaks(table, column, unexplained[column])
                for column in changed[start:stop]
            },
            len(changed),
            _COLUMNS_PER_TASK,
        )
        for block in blocks:
            self.column_peaks.update(block)
        self.peak_histograms = unexplained.copy()
        return sorted(chain(*self.column_peaks.values()), key=lambda peak: peak[0].spreads[0])

    def iter_nested_seeds(self, cluster: CandidateCluster) -> Iterator[Seed]:
        """Yield the subsets of `cluster` that are concentrated in one additional column."""
        table = self.cluster_set.table
        if cluster.box is None or len(cluster.columns) >= self.max_dimensions:
            return
        fitted = fit_other_columns(table, cluster.rows, cluster.columns)
        ranked = np.argsort(-fitted.evidence, kind="stable")[:_MAX_NESTED_SEEDS]
        for column in ranked[fitted.evidence[ranked] > _NESTED_EVIDENCE]:
            codes = table.codes[cluster.rows, column]
            rows = cluster.rows[
                (codes >= fitted.intervals.lows[column]) & (codes <= fitted.intervals.highs[column])
            ]
            box = add_columns(cluster.box, fitted.intervals, np.array([column]))
            if len(rows) >= MIN_ROWS and not self.cluster_set.has_covering_cluster(box.columns, rows):
                yield Seed(box, rows, True)

    def update_windows(self, level: int) -> None:
        """Scan the column pairs; only changed ones, if the last scan kept every significant window."""
        cluster_set = self.cluster_set
        is_scanned = (cluster_set.unexplained != self.scanned_histograms).any(axis=1)
        if len(self.windows) >= MAX_WINDOWS and self.windows[MAX_WINDOWS - 1].excess > 0:
            is_scanned[:] = True
        self.scanned_histograms = cluster_set.unexplained.copy()
        windows = [window for window in self.windows if not is_scanned[window.box.columns].any()]
        windows += scan_pairs(
            cluster_set.table,
            cluster_set.cover_counts,
            self.correlations,
            is_scanned,
            level,
            len(cluster_set.clusters),
            self.execution,
        )
        self.windows = sorted(windows, key=lambda window: -window.excess)[:MAX_WINDOWS]

    def iter_seeds(self, level: int) -> Iterator[Seed]:
        """Lazy, so that each seed is checked against the clusters that those before it gave."""
        table, cluster_set = self.cluster_set.table, self.cluster_set
        max_consecutive_failures = _MAX_FAILURES + len(table.codes) // _ROWS_PER_FAILURE
        self.update_windows(level)
        self.failure_count = 0
        searched: set[CandidateCluster] = set()

        def iter_pending_nested() -> Iterator[Seed]:
            while pending := [cluster for cluster in cluster_set.clusters if cluster not in searched]:
                searched.add(pending[0])
                yield from self.iter_nested_seeds(pending[0])

        for window in self.windows:
            if self.failure_count > max_consecutive_failures * (2 if window.excess > 0 else 1):
                break
            if seed := create_seed(window, table, cluster_set.cover_counts):
                yield seed
            yield from iter_pending_nested()
        for box, _ in self.find_peaks():
            half_count = count_in_intervals(box, table.bins.row_counts)[0][0] / 2
            if seed := create_seed(SeedWindow(box, half_count, math.inf), table, cluster_set.cover_counts):
                yield seed
        yield from iter_pending_nested()

    def grow_boxes(self, level: int) -> bool:
        """Run one round; return whether it clustered new rows."""
        has_progress = False
        seed_iterator, size = filter(self.register_seed, self.iter_seeds(level)), _BATCH_SIZE_RANGE[0]
        while batch := list(islice(seed_iterator, size)):
            self.execution.report_progress(
                "growing seeds", len(self.seed_keys), len(batch), level, len(self.cluster_set.clusters)
            )
            size = min(2 * size, _BATCH_SIZE_RANGE[1])
            for box in self.execution.map_distributed(
                grow_seed, self.cluster_set.table, [(seed, self.max_dimensions) for seed in batch]
            ):
                self.execution.raise_if_stopped()
                self.failure_count += 1
                if box is not None and (cluster := self.cluster_set.add_if_significant(box)):
                    cluster.stability = self.replicates.measure_box(box, cluster.rows)
                    if cluster.stability <= MIN_STABILITY:
                        self.cluster_set.remove(cluster)
                        continue
                    self.on_found(cluster)
                    size = _BATCH_SIZE_RANGE[0]
                    if self.is_clustered[cluster.rows].mean() <= 1 - MIN_NOVELTY:
                        has_progress, self.failure_count = True, 0
                    self.is_clustered[cluster.rows] = True
        return has_progress

    def select_subspaces(self) -> list[Ints]:
        """Return the subspaces whose structure no box explains."""
        pairs = dict.fromkeys(
            tuple(window.box.columns) for window in self.windows if window.excess > _MIN_TRACED_EXCESS
        )
        subspaces = [*self.cluster_set.ridge_subspaces, *islice(pairs, _MAX_TRACED_PAIRS)]
        return [np.array(columns) for columns in subspaces]

    def add_peaks(self) -> None:
        cluster_set, histograms = self.cluster_set, self.cluster_set.unexplained.copy()
        for box, evidence in self.find_peaks():
            (inside_count,), (total,) = count_in_intervals(box, cluster_set.unexplained)
            is_background = inside_count > total / 2 and cluster_set.is_diffuse(box.columns, box.spreads)[0]
            (table_count,), (observed_count,) = count_in_intervals(box, cluster_set.table.bins.row_counts)
            if (
                is_background
                or 2 * inside_count < table_count
                or table_count > MAX_REMAINDER_FRACTION * observed_count
            ):
                continue
            cluster, column = create_box_cluster(cluster_set.table, box), int(box.columns[0])
            cluster.evidence, cluster.lift = evidence, estimate_peak_lift(cluster_set.table, box)
            cluster.stability = self.replicates.measure_peak(column, histograms[column], cluster.rows)
            if len(cluster.rows) >= MIN_ROWS:
                cluster_set.add(cluster)

    def refine_all_columns(self) -> None:
        for cluster in list(self.cluster_set.clusters):
            self.execution.raise_if_stopped()
            refine_columns(self.cluster_set, cluster, self.max_dimensions)

    def add_shapes(self) -> None:
        tracer = ShapeTracer(self.scaled, self.cluster_set, self.max_dimensions, self.execution)
        self.traced_count = tracer.trace_subspaces(self.select_subspaces())
        self.dependent_subspaces = tracer.dependent_subspaces
        for shape in [cluster for cluster in self.cluster_set.clusters if cluster.box is None]:
            shape.stability = tracer.measure_stability(shape)
            if shape.stability <= MIN_STABILITY:
                self.cluster_set.remove(shape)
        self.cluster_set.remove_redundant(MIN_NOVELTY, self.execution)

    def add_modes(self) -> None:
        self.execution.report_progress("splitting at valleys", clusters=len(self.cluster_set.clusters))
        for cluster in self.mode_finder.find_clusters(self.max_dimensions):
            if cluster.stability > MIN_STABILITY:
                self.cluster_set.add(cluster)

    def find_clusters(self) -> list[CandidateCluster]:
        """Return the clusters, strongest first."""
        cluster_set = self.cluster_set
        for level in range(1, _MAX_ROUNDS + 1 if self.max_dimensions > 1 else 0):
            has_progress = self.grow_boxes(level)
            cluster_set.remove_redundant(INITIAL_MIN_NOVELTY, self.execution)
            if self.is_truncated or not has_progress:
                break
        self.refine_all_columns()
        cluster_set.remove_duplicates()
        cluster_set.remove_redundant(MIN_NOVELTY, self.execution)
        if not self.is_truncated:
            self.add_shapes()
            self.add_modes()
            self.add_peaks()
            self.refine_all_columns()
        return select_clusters(cluster_set.clusters, len(self.scaled.order))
