"""Detection of redundant clusters: those covered by clusters in higher-dimensional subspaces."""

from collections.abc import Sequence

import numpy as np

from covey_service.engines.subspace.levels import Bitsets, LatticeLevel
from covey_service.runtime.arrays import Bools, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.runtime.jit import kernel


@kernel
def _propagate_to_parents(bitsets: Bitsets, parents: Ints, parent_bitsets: Bitsets) -> None:
    for subspace in range(len(bitsets)):
        for parent in parents[subspace]:
            source, target = bitsets[subspace], parent_bitsets[parent]
            for index in range(len(source)):
                target[index] |= source[index]


@kernel
def _flag_non_redundant(
    cluster_offsets: Ints, row_offsets: Ints, rows: Ints, covered: Bitsets, out: Bools
) -> None:
    for subspace in range(len(covered)):
        for cluster in range(cluster_offsets[subspace], cluster_offsets[subspace + 1]):
            covered_count = 0
            for index in range(row_offsets[cluster], row_offsets[cluster + 1]):
                covered_count += covered[subspace, rows[index] >> 3] >> (rows[index] & 7) & 1
            out[cluster] = 10 * covered_count < 9 * (row_offsets[cluster + 1] - row_offsets[cluster])


def find_non_redundant(levels: Sequence[LatticeLevel], row_count: int, execution: ExecutionContext) -> Bools:
    """Return, for each cluster of `levels`, whether under 90% of its rows are clustered in strict supersets.

    The lattice is closed under subsets, so the covered rows propagate down one level at a time, as one
    bitset per subspace. No pair of clusters is compared.
    """
    masks = [np.empty(len(level.cluster_rows), np.bool_) for level in levels]
    # For each subspace of the next higher level: the rows clustered in it or in a superset, and its parents.
    child_bitsets, child_parents = np.empty((0, 0), np.uint8), np.empty((0, 0), np.int32)
    for level, mask in zip(reversed(levels), reversed(masks)):
        execution.raise_if_stopped()
        clustered, rows = level.build_bitsets(row_count), level.cluster_rows
        covered = np.zeros_like(clustered)
        _propagate_to_parents(child_bitsets, child_parents, covered)
        _flag_non_redundant(level.cluster_offsets, rows.offsets, rows.values, covered, mask)
        child_bitsets, child_parents = np.bitwise_or(clustered, covered, out=clustered), level.parents
    return np.concatenate([np.empty(0, np.bool_), *masks])
