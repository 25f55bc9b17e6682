"""The `SubspaceEngine` implementation of `Auto`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covey.errors import ResourceExhausted
from covey_service.engines.base import State
from covey_service.engines.subspace.auto.binning import bin_table
from covey_service.engines.subspace.auto.cluster_set import CandidateCluster, ClusterSet
from covey_service.engines.subspace.auto.modes import MAX_SAMPLE_ROWS
from covey_service.engines.subspace.auto.ranking import compute_strength, find_parents
from covey_service.engines.subspace.auto.regions import RegionModel
from covey_service.engines.subspace.auto.search import AutoSearch
from covey_service.engines.subspace.base import (
    Assigner,
    ClusterDiagnostics,
    SearchOptions,
    SearchOutput,
    SubspaceEngine,
)
from covey_service.engines.subspace.clusters import RaggedArray, SubspaceClusters
from covey_service.runtime.arrays import Floats, as_float64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.validation import require_range

_WORKSPACE_BYTES = 48 << 20  # traced samples and per-thread blocks


@dataclass(frozen=True)
class AutoEngine(SubspaceEngine):
    """Finds the few clusters that the margins and correlations of the table do not explain."""

    seed: int = 0

    def __post_init__(self) -> None:
        require_range("seed", self.seed, 0, 2**64 - 1)

    @property
    def accepts_categories(self) -> bool:
        return True

    def estimate_memory(self, row_count: int, column_count: int) -> int:
        # Splitting holds several float64 copies of a sample; the correlations are a square matrix.
        sample_bytes = 64 * min(row_count, MAX_SAMPLE_ROWS) * column_count + 32 * column_count**2
        table_bytes = 10 * row_count * column_count + 400 * row_count + 80_000 * column_count
        return table_bytes + sample_bytes + _WORKSPACE_BYTES

    def search(self, values: Floats, options: SearchOptions, execution: ExecutionContext) -> SearchOutput:
        row_count, column_count = values.shape
        required_bytes = self.estimate_memory(row_count, column_count)
        if required_bytes > execution.memory_limit:
            raise ResourceExhausted(
                f"searching {row_count} rows of {column_count} columns takes {required_bytes} bytes, and the "
                f"limit is {execution.memory_limit}: search fewer rows or columns, or raise the memory limit"
            )
        execution.report_progress("binning")
        is_categorical = np.zeros(column_count, np.bool_)
        is_categorical[list(options.categorical_columns)] = True
        scaled, table = bin_table(as_float64(values), is_categorical, self.seed, execution)

        def build_model(clusters: Sequence[CandidateCluster]) -> RegionModel:
            regions = [cluster.region for cluster in clusters]
            return RegionModel(scaled.scale, auto_search.mode_finder.feature_map, regions)

        def build_clusters(clusters: Sequence[CandidateCluster]) -> SubspaceClusters:
            return SubspaceClusters(
                RaggedArray.from_lists([cluster.columns for cluster in clusters]),
                build_model(clusters).assign_rows(scaled.values, execution),
                np.array([compute_strength(cluster) for cluster in clusters], np.float64),
            )

        def report_provisional(cluster: CandidateCluster) -> None:
            if options.on_provisional:
                options.on_provisional(build_clusters([cluster]))

        max_dimensions = min(options.max_dimensions or column_count, column_count)
        max_seeds = options.max_subspaces or math.inf
        auto_search = AutoSearch(
            scaled, ClusterSet(table), max_dimensions, max_seeds, report_provisional, execution
        )
        ranked = auto_search.find_clusters()
        globals()["LAST"] = ranked, auto_search  # DEBUG
        clusters = build_clusters(ranked)
        by_subspace = sorted(range(len(ranked)), key=lambda index: ranked[index].columns.tolist())
        stop_reason = (
            f"the search tried max_subspaces={options.max_subspaces} candidates; raise it to continue"
        )
        return SearchOutput(
            clusters,
            clusters.take(np.array(by_subspace, np.int64)),
            len(auto_search.seed_keys) + auto_search.traced_count,
            stop_reason if auto_search.is_truncated else "",
            build_model(ranked).to_state() if options.builds_model else {},
            ClusterDiagnostics(
                np.array([cluster.lift for cluster in ranked], np.float64),
                np.array([cluster.stability for cluster in ranked], np.float64),
                find_parents(list(clusters.rows), len(values)),
            ),
            auto_search.find_correlated_columns(),
        )

    def create_assigner(self, state: State) -> Assigner:
        return RegionModel.from_state(state).assign_rows

    @classmethod
    def warm_up(cls, execution: ExecutionContext) -> None:
        """Search a table with a box and a line among noise, which calls every kernel."""
        values = np.random.default_rng(0).random((400, 4))
        values[:80, :2] *= 0.02
        values[200:, 2] = values[200:, 3]
        cls().search(values, SearchOptions(), execution)
