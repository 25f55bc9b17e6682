"""The clustering of candidate subspaces, as tasks for any worker that has the table."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from covey_service.engines.dbscan.labeling import DbscanLabeling
from covey_service.engines.subspace.levels import LevelClusters
from covey_service.engines.subspace.strength import compute_strengths
from covey_service.engines.subspace.table import ColumnMajorTable
from covey_service.runtime.arrays import NOISE, Bools, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel


class CandidateSubspace(NamedTuple):
    """A subspace and the rows to cluster in it. The rows form groups, and no cluster spans two groups."""

    columns: Ints
    rows: Ints  # the groups concatenated, ascending within each
    group_sizes: Ints


class SubspaceClusterer(Protocol):
    @property
    def min_points(self) -> int: ...

    def cluster_subspace(
        self, table: ColumnMajorTable, candidate: CandidateSubspace, execution: ExecutionContext
    ) -> DbscanLabeling:
        """Label `candidate.rows`, of which there are at least `min_points`."""


class SubspaceTask(NamedTuple):
    clusterer: SubspaceClusterer
    candidates: Sequence[CandidateSubspace]


@kernel
def _sort_by_cluster(labeling: DbscanLabeling, rows: Ints, sizes: Ints, members: Ints, is_core: Bools) -> int:
    """Counting-sort the non-noise `rows` into `members` and `is_core`. Return the member count.

    `sizes` starts as zeros, holds the write offsets during the sort, and ends as the cluster sizes.
    """
    for label in labeling.labels:
        if label != NOISE:
            sizes[label] += 1
    member_count = 0
    for label in range(len(sizes)):
        sizes[label], member_count = member_count, member_count + sizes[label]
    for index, label in enumerate(labeling.labels):
        if label != NOISE:
            members[sizes[label]], is_core[sizes[label]] = rows[index], labeling.is_core[index]
            sizes[label] += 1
    for label in range(len(sizes) - 1, 0, -1):
        sizes[label] -= sizes[label - 1]
    return member_count


def _collect_clusters(
    table: ColumnMajorTable, candidate: CandidateSubspace, labeling: DbscanLabeling
) -> LevelClusters:
    cluster_count, row_count = len(labeling.eps), len(candidate.rows)
    sizes, strengths = np.zeros(cluster_count, np.int64), np.empty(cluster_count)
    members, is_core = np.empty(row_count, np.int32), np.empty(row_count, np.bool_)
    member_count = _sort_by_cluster(labeling, candidate.rows, sizes, members, is_core)
    members, is_core = members[:member_count], is_core[:member_count]
    compute_strengths(table, candidate.columns, sizes, members, strengths)
    return LevelClusters(np.array([cluster_count]), sizes, strengths, labeling.eps, members, is_core)


def run_task(table: ColumnMajorTable, task: SubspaceTask, execution: ExecutionContext) -> LevelClusters:
    """Cluster each of `task.candidates`, and concatenate the results in order."""
    parts = []
    for candidate in task.candidates:
        if len(candidate.rows) < task.clusterer.min_points:
            parts.append(LevelClusters.create_empty())
        else:
            labeling = task.clusterer.cluster_subspace(table, candidate, execution)
            parts.append(_collect_clusters(table, candidate, labeling))
    return LevelClusters.concatenate(parts)
