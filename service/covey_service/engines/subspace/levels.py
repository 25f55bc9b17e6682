"""The results of one level of a lattice search, and their checkpoint format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from covey_service.engines.base import State
from covey_service.engines.subspace.clusters import RaggedArray, SubspaceClusters
from covey_service.runtime.arrays import Bools, Floats, Ints
from covey_service.runtime.jit import kernel

Bitsets = NDArray[np.uint8]  # (subspace_count, ceil(row_count / 8)), in little-endian bit order


@dataclass(frozen=True)
class LevelClusters:
    """The clusters of consecutive subspaces, concatenated. A member is one row of one cluster."""

    cluster_counts: Ints  # (subspace_count,)
    sizes: Ints  # (cluster_count,)
    strengths: Floats  # (cluster_count,)
    eps: Floats  # (cluster_count,)
    rows: Ints  # (member_count,): ascending within each cluster
    is_core: Bools  # (member_count,)

    @classmethod
    def create_empty(cls) -> Self:
        """Return the result of one subspace that has no cluster."""
        return cls(
            cluster_counts=np.zeros(1, np.int64),
            sizes=np.empty(0, np.int64),
            strengths=np.empty(0),
            eps=np.empty(0),
            rows=np.empty(0, np.int32),
            is_core=np.empty(0, np.bool_),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([part.cluster_counts for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.strengths for part in parts]),
            np.concatenate([part.eps for part in parts]),
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.is_core for part in parts]),
        )

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            state["counts"], state["sizes"], state["strengths"], state["eps"], state["rows"], state["is_core"]
        )

    def to_state(self) -> State:
        return {
            "counts": self.cluster_counts,
            "sizes": self.sizes,
            "strengths": self.strengths,
            "eps": self.eps,
            "rows": self.rows,
            "is_core": self.is_core,
        }


@kernel
def _set_bits(rows: Ints, offsets: Ints, bitsets: Bitsets) -> None:
    for subspace in range(len(bitsets)):
        for index in range(offsets[subspace], offsets[subspace + 1]):
            bitsets[subspace, rows[index] >> 3] |= 1 << (rows[index] & 7)


class LatticeLevel:
    """The subspaces of one dimension that contain a cluster, in lexicographic order."""

    def __init__(self, candidate_columns: Ints, candidate_parents: Ints, clusters: LevelClusters) -> None:
        """The arguments cover every candidate examined. Parents are indices into the previous level."""
        self._candidate_columns, self._candidate_parents = candidate_columns, candidate_parents
        self.clusters, self.examined_count = clusters, len(candidate_columns)
        nonempty = np.flatnonzero(clusters.cluster_counts)
        self.columns, self.parents = candidate_columns[nonempty], candidate_parents[nonempty]
        # Subspace i has the clusters `cluster_offsets[i]:cluster_offsets[i + 1]`.
        self.cluster_offsets = np.concatenate([[0], np.cumsum(clusters.cluster_counts[nonempty])])
        self.cluster_rows = RaggedArray.from_sizes(clusters.sizes, clusters.rows)
        self.subspace_rows = RaggedArray(
            self.cluster_rows.offsets[self.cluster_offsets], self.cluster_rows.values
        )

    @classmethod
    def from_state(cls, state: State) -> Self:
        arrays = {key: np.array(array) for key, array in state.items()}  # the kernels need writable arrays
        return cls(arrays["columns"], arrays["parents"], LevelClusters.from_state(arrays))

    def to_state(self) -> State:
        """Return the level's checkpoint. Its keys are part of the store's format."""
        columns, parents = self._candidate_columns, self._candidate_parents
        return {"columns": columns, "parents": parents, **self.clusters.to_state()}

    def to_subspace_clusters(self) -> SubspaceClusters:
        columns = np.repeat(self.columns, np.diff(self.cluster_offsets), axis=0)
        return SubspaceClusters(
            RaggedArray.from_sizes(np.full(len(columns), columns.shape[1]), columns.ravel()),
            self.cluster_rows,
            self.clusters.strengths,
        )

    def select_core_rows(self) -> RaggedArray:
        """Return each cluster's core rows."""
        core_counts = np.add.reduceat(self.clusters.is_core, self.cluster_rows.offsets[:-1], dtype=np.int64)
        return RaggedArray.from_sizes(core_counts, self.cluster_rows.values[self.clusters.is_core])

    def build_bitsets(self, row_count: int) -> Bitsets:
        """Return each subspace's clustered rows as a bitset."""
        bitsets = np.zeros((len(self.columns), (row_count + 7) // 8), np.uint8)
        _set_bits(self.subspace_rows.values, self.subspace_rows.offsets, bitsets)
        return bitsets
