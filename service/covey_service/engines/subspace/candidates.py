"""Apriori candidate generation: the subspaces of the next level whose subsets all contain a cluster."""

from collections import defaultdict

import numpy as np

from covey_service.runtime.arrays import Ints
from covey_service.runtime.execution import ExecutionContext


def generate_candidates(
    level_columns: Ints, max_count: int, execution: ExecutionContext
) -> tuple[Ints, Ints] | None:
    """Extend the (subspace_count, d) `level_columns`, the subspaces with a cluster, by one column.

    Return two (candidate_count, d + 1) arrays in lexicographic order: each candidate's columns, and the
    indices of its subsets in `level_columns`. Return None if candidate_count would exceed `max_count`.

    The columns that extend a subspace are the intersection of those that extend each of its subsets.
    These sets are bitmasks in arbitrary-precision integers, so no candidate is generated and then pruned.
    """
    subspaces = [tuple(columns) for columns in level_columns.tolist()]
    subspace_indices = {columns: index for index, columns in enumerate(subspaces)}
    extension_masks: dict[tuple[int, ...], int] = defaultdict(int)
    for columns in subspaces:
        extension_masks[columns[:-1]] |= 1 << columns[-1]
    dimension = level_columns.shape[1]
    candidates: list[tuple[int, ...]] = []
    parents: list[list[int]] = []
    for index, columns in enumerate(subspaces):
        execution.raise_if_stopped()
        subsets = [columns[:omitted] + columns[omitted + 1 :] for omitted in reversed(range(dimension))]
        mask = -2 << columns[-1]  # every column after the last
        for subset in subsets:
            mask &= extension_masks.get(subset, 0)
        if len(candidates) + mask.bit_count() > max_count:
            return None
        while mask:
            column = (mask & -mask).bit_length() - 1
            mask &= mask - 1
            candidates.append((*columns, column))
            parents.append([index, *(subspace_indices[*subset, column] for subset in subsets)])
    shape = (-1, dimension + 1)
    return np.array(candidates, np.int32).reshape(shape), np.array(parents, np.int32).reshape(shape)
