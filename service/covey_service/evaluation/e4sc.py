"""E4SC (Günnemann et al., CIKM 2011): how well two lists of subspace clusters agree, cell by cell."""

from typing import NamedTuple

import numpy as np

from covey_service.engines.subspace.clusters import RaggedArray, SubspaceClusters
from covey_service.evaluation.contingency import LabelGroups
from covey_service.runtime.arrays import Floats, Ints, as_int64
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel

_TASK_STEPS = 1 << 24


class _IndexSets(NamedTuple):
    """Set i is `members[offsets[i]:offsets[i + 1]]`: numbers from 0, none twice."""

    offsets: Ints
    members: Ints


def _group_members(set_indices: Ints, members: Ints, count: int) -> _IndexSets:
    stride = members.max(initial=0) + 1
    pairs = np.sort(set_indices * stride + members)
    set_indices, members = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], stride)
    return _IndexSets(np.concatenate([[0], np.bincount(set_indices, minlength=count).cumsum()]), members)


def _expand_set_indices(offsets: Ints) -> Ints:
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def _renumber_members(lists: RaggedArray) -> _IndexSets:
    return _group_members(
        _expand_set_indices(lists.offsets), LabelGroups.from_labels(as_int64(lists.values)).codes, len(lists)
    )


@kernel
def _match_clusters(
    rows: _IndexSets,
    columns: _IndexSets,
    row_clusters: _IndexSets,
    start: int,
    stop: int,
    scratch: Ints,
    best_f1: Floats,
) -> None:
    """Update `best_f1` with each pair of a cluster in `start:stop` and a true cluster that share a row."""
    shared_rows, candidates, column_marks = scratch[0], scratch[1], scratch[2]
    for cluster in range(start, stop):
        count = 0
        for offset in range(rows.offsets[cluster], rows.offsets[cluster + 1]):
            row = rows.members[offset]
            for entry in range(row_clusters.offsets[row], row_clusters.offsets[row + 1]):
                other = row_clusters.members[entry]
                candidates[count] = other
                count += shared_rows[other] == 0
                shared_rows[other] += 1
        for offset in range(columns.offsets[cluster], columns.offsets[cluster + 1]):
            column_marks[columns.members[offset]] = cluster + 1
        for candidate in range(count):
            other, shared_columns, cell_count = candidates[candidate], 0, 0
            for offset in range(columns.offsets[other], columns.offsets[other + 1]):
                shared_columns += column_marks[columns.members[offset]] == cluster + 1
            for side in (cluster, other):
                row_count = rows.offsets[side + 1] - rows.offsets[side]
                cell_count += row_count * (columns.offsets[side + 1] - columns.offsets[side])
            f1 = 2 * shared_rows[other] * shared_columns / max(cell_count, 1)
            best_f1[cluster], best_f1[other] = max(best_f1[cluster], f1), max(best_f1[other], f1)
            shared_rows[other] = 0


def compute_e4sc(
    found: SubspaceClusters, truth: SubspaceClusters, execution: ExecutionContext | None = None
) -> float:
    """Return the E4SC: 1 if both lists are empty, and 0 if one is. Indices may be unsorted or repeated."""
    if not len(found) or not len(truth):
        return float(len(found) == len(truth))
    execution = execution or ExecutionContext()
    combined = SubspaceClusters.concatenate([found, truth])
    rows, columns = _renumber_members(combined.rows), _renumber_members(combined.columns)
    split = rows.offsets[len(found)]
    # The true clusters that contain each row.
    row_clusters = _group_members(
        rows.members[split:], _expand_set_indices(rows.offsets)[split:], rows.members.max(initial=0) + 1
    )
    step_count = int(np.diff(row_clusters.offsets)[rows.members[:split]].sum())
    block_size = max(1, len(found) * _TASK_STEPS // (step_count + 1))
    best_f1 = np.zeros(len(combined))
    scratch = np.zeros((3, max(len(combined), len(columns.members))), np.int64)
    for start in range(0, len(found), block_size):
        execution.report_progress("matching clusters", start, len(found) - start)
        _match_clusters(
            rows, columns, row_clusters, start, min(start + block_size, len(found)), scratch, best_f1
        )
    precision, recall = float(best_f1[: len(found)].mean()), float(best_f1[len(found) :].mean())
    return 2 * precision * recall / (precision + recall) if precision else 0.0
