"""The bottom-up search of the subspace lattice (Kailing, Kriegel and Kröger, SDM 2004).

Level 1 clusters each column. Level d + 1 clusters each subspace whose d-column subsets (its parents) all
contain a cluster, using only rows that they clustered. The search ends at a level with no cluster.
Engines differ in which of those rows they use, and in how they cluster them.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from covey_service.engines.base import State
from covey_service.engines.dbscan import DbscanEngine
from covey_service.engines.dbscan.labeling import DbscanLabeling
from covey_service.engines.subspace import assignment
from covey_service.engines.subspace.base import Assigner, SearchOptions, SearchOutput, SubspaceEngine
from covey_service.engines.subspace.candidates import generate_candidates
from covey_service.engines.subspace.clusters import RaggedArray, SubspaceClusters
from covey_service.engines.subspace.levels import LatticeLevel, LevelClusters
from covey_service.engines.subspace.redundancy import find_non_redundant
from covey_service.engines.subspace.table import ColumnMajorTable
from covey_service.engines.subspace.tasks import CandidateSubspace, SubspaceTask, run_task
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext

_DEFAULT_MAX_SUBSPACES = 50_000
_DEFAULT_MAX_ROW_VISITS = 200_000_000  # subspaces times rows: lowers the default for a table of many rows
_MAX_RESULT_BYTES = 1 << 30
_COPY_CHUNK_ENTRIES = 1 << 21
_RUNNING_BYTES_PER_ROW = 200  # while the row's subspace is being clustered
_QUEUED_BYTES_PER_ROW = 32  # in a batch: the row's index and result, and their serialized copies
# The cost of a task or a batch is measured in rows.
_SUBSPACE_OVERHEAD_ROWS = 500
_TASK_ROWS = 1 << 14
_BATCH_ROWS_PER_THREAD = 1 << 19  # progress is reported after each batch


def _compute_default_max_subspaces(row_count: int, column_count: int) -> int:
    return max(column_count, min(_DEFAULT_MAX_SUBSPACES, _DEFAULT_MAX_ROW_VISITS // row_count))


def _rank_clusters(
    clusters: SubspaceClusters, selected: Ints, execution: ExecutionContext
) -> tuple[Ints, SubspaceClusters]:
    """Sort the indices `selected` by decreasing strength. Return them, and a copy of those `clusters`."""
    order = selected[np.argsort(-clusters.strengths[selected], kind="stable")]
    # Copying in chunks bounds each task's time and temporary memory.
    entry_offsets = np.cumsum((clusters.rows.sizes + clusters.columns.sizes)[order])
    chunks = np.split(order, np.flatnonzero(np.diff(entry_offsets // _COPY_CHUNK_ENTRIES)) + 1)
    return order, SubspaceClusters.concatenate(execution.map_tasks(clusters.take, chunks))


class LatticeEngine(SubspaceEngine):
    """The base class of the lattice searches."""

    min_points: int

    @abstractmethod
    def iter_candidates(
        self, level: LatticeLevel, columns: Ints, parents: Ints, row_count: int
    ) -> Iterator[CandidateSubspace]:
        """Select the rows of each candidate that `generate_candidates` returned for the previous `level`."""

    @abstractmethod
    def cluster_subspace(
        self, table: ColumnMajorTable, candidate: CandidateSubspace, execution: ExecutionContext
    ) -> DbscanLabeling:
        """Label `candidate.rows`, of which there are at least `min_points`."""

    def estimate_memory(self, row_count: int, column_count: int) -> int:
        return (row_count + 64) * (16 * column_count + 2 * _RUNNING_BYTES_PER_ROW)

    def search(self, values: Floats, options: SearchOptions, execution: ExecutionContext) -> SearchOutput:
        traversal = _LatticeTraversal(self, values, options, execution)
        stop_reason = traversal.search_levels()
        levels = traversal.levels
        execution.report_progress(
            "ranking", traversal.examined_count, 0, len(levels), traversal.cluster_count
        )
        all_clusters = SubspaceClusters.concatenate([level.to_subspace_clusters() for level in levels])
        if options.redundant:
            selected = np.arange(len(all_clusters))
        else:
            selected = np.flatnonzero(find_non_redundant(levels, len(values), execution))
        order, clusters = _rank_clusters(all_clusters, selected, execution)
        state: State = {}
        if options.builds_model:
            core_rows = RaggedArray.concatenate([level.select_core_rows() for level in levels]).take(order)
            eps = np.concatenate([np.empty(0), *(level.clusters.eps for level in levels)])[order]
            state = assignment.build_state(values, clusters.columns, core_rows, eps)
        return SearchOutput(clusters, all_clusters, traversal.examined_count, stop_reason, state)

    def create_assigner(self, state: State) -> Assigner:
        return assignment.create_assigner(state)


def compile_kernels(engine: LatticeEngine, execution: ExecutionContext) -> None:
    """Run a small search and assignment that call every kernel of `engine`."""
    DbscanEngine.warm_up(execution)
    values = np.array([[0.0, 1.0], [1.0, 0.0], [2.0, 2.0]] * 2)
    output = engine.search(values, SearchOptions(builds_model=True), execution)
    engine.create_assigner(output.state)(values, execution)


class _LatticeTraversal:
    """The state of one search. A limit discards a whole level, so the thread count cannot affect results."""

    def __init__(
        self, engine: LatticeEngine, values: Floats, options: SearchOptions, execution: ExecutionContext
    ) -> None:
        self._engine, self._options, self._execution = engine, options, execution
        self._row_count, self._column_count = values.shape
        self._table = ColumnMajorTable.from_rows(values, execution)
        available_bytes = execution.memory_limit - engine.estimate_memory(*values.shape)
        self._max_result_bytes = min(_MAX_RESULT_BYTES, available_bytes)
        self.levels: list[LatticeLevel] = []
        self.examined_count = self.cluster_count = self._result_bytes = 0
        for state in options.finished_levels:
            self._append_level(LatticeLevel.from_state(state))

    def search_levels(self) -> str:
        """Search the remaining levels. Return `SearchOutput.stop_reason`."""
        options = self._options
        max_subspaces = options.max_subspaces or _compute_default_max_subspaces(
            self._row_count, self._column_count
        )
        while (dimension := len(self.levels) + 1) <= (options.max_dimensions or self._column_count):
            candidates = self._generate_candidates(max_subspaces - self.examined_count)
            if candidates is None:
                return (
                    f"level {dimension} would exceed the limit of {max_subspaces:,} subspaces: raise "
                    "max_subspaces or min_points, set max_dimensions, or search fewer columns"
                )
            columns, parents = candidates
            if not len(columns):
                break
            level = self._cluster_level(columns, parents)
            if level is None:
                return (
                    f"level {dimension} would exceed the {max(self._max_result_bytes, 0) / 1e6:,.0f} MB of "
                    "memory for results: raise min_points, set max_dimensions, or search fewer rows or "
                    "columns"
                )
            self._append_level(level)
            if options.on_level:
                options.on_level(level.to_state())
            if options.on_provisional and len(level.cluster_rows):
                options.on_provisional(level.to_subspace_clusters())
        return ""

    def _append_level(self, level: LatticeLevel) -> None:
        self.levels.append(level)
        self.examined_count += level.examined_count
        self.cluster_count += len(level.cluster_rows)
        self._result_bytes += self._estimate_result_bytes(level.clusters, len(self.levels))

    def _estimate_result_bytes(self, clusters: LevelClusters, dimension: int) -> int:
        """Return the peak bytes of `clusters` in `dimension` columns, including the output copies."""
        bytes_per_member = 18 + (8 * dimension + 24) * self._options.builds_model
        bitset_bytes = 3 * int(np.count_nonzero(clusters.cluster_counts)) * (self._row_count // 8 + 1)
        cluster_bytes = (120 + 16 * dimension) * len(clusters.sizes)
        subspace_bytes = 16 * dimension * len(clusters.cluster_counts)
        return int(bytes_per_member * len(clusters.rows) + cluster_bytes + subspace_bytes + bitset_bytes)

    def _generate_candidates(self, max_count: int) -> tuple[Ints, Ints] | None:
        if self.levels:
            return generate_candidates(self.levels[-1].columns, max_count, self._execution)
        if self._column_count > max_count:
            return None
        columns = np.arange(self._column_count, dtype=np.int32)[:, None]
        return columns, np.empty((self._column_count, 0), np.int32)

    def _cluster_level(self, columns: Ints, parents: Ints) -> LatticeLevel | None:
        """Cluster every candidate of the next level. Return None if the results exceed their memory limit."""
        candidate_count, dimension = columns.shape
        if self.levels:
            candidates = self._engine.iter_candidates(self.levels[-1], columns, parents, self._row_count)
        else:
            all_rows, group_sizes = np.arange(self._row_count, dtype=np.int32), np.array([self._row_count])
            candidates = (CandidateSubspace(column, all_rows, group_sizes) for column in columns)
        parts: list[LevelClusters] = []
        done_count, cluster_count, result_bytes = 0, self.cluster_count, self._result_bytes

        def report_progress() -> None:
            examined_count, pending_count = self.examined_count + done_count, candidate_count - done_count
            self._execution.report_progress(
                "searching", examined_count, pending_count, dimension, cluster_count
            )

        report_progress()
        for batch in self._iter_task_batches(candidates):
            for part in self._execution.map_distributed(run_task, self._table, batch):
                parts.append(part)
                done_count += len(part.cluster_counts)
                cluster_count += len(part.sizes)
                result_bytes += self._estimate_result_bytes(part, dimension)
            if result_bytes > self._max_result_bytes:
                return None
            report_progress()
        return LatticeLevel(columns, parents, LevelClusters.concatenate(parts))

    def _iter_task_batches(self, candidates: Iterable[CandidateSubspace]) -> Iterator[Sequence[SubspaceTask]]:
        """Group `candidates` into tasks, and those into batches that occupy all threads and fit in memory.

        Task boundaries depend only on the data.
        """
        parallelism = self._execution.task_batch_size
        available_bytes = (
            self._execution.memory_limit - 2 * self._table.values.nbytes - self._max_result_bytes
        )
        running_bytes_per_row = _RUNNING_BYTES_PER_ROW + 32 * len(self.levels)
        batch: list[SubspaceTask] = []
        task_candidates: list[CandidateSubspace] = []
        task_cost = batch_cost = 0
        for candidate in candidates:
            task_candidates.append(candidate)
            task_cost += len(candidate.rows) + self._row_count // 8 + _SUBSPACE_OVERHEAD_ROWS
            if task_cost >= _TASK_ROWS:
                batch.append(SubspaceTask(self._engine, task_candidates))
                batch_cost += task_cost
                is_full = batch_cost >= _BATCH_ROWS_PER_THREAD * parallelism and len(batch) % parallelism == 0
                # The batch's memory if one more task of this cost were added.
                running_cost = min(len(batch) + 1, self._execution.thread_count) * task_cost
                queued_bytes = _QUEUED_BYTES_PER_ROW * (batch_cost + task_cost)
                if is_full or running_bytes_per_row * running_cost + queued_bytes > available_bytes:
                    yield batch
                    batch, batch_cost = [], 0
                task_candidates, task_cost = [], 0
        yield [*batch, SubspaceTask(self._engine, task_candidates)] if task_candidates else batch
