"""Subspace clusters in flat arrays, because a search can return millions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from covey_service.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class RaggedArray:
    """Lists of integers in CSR layout: list i is `values[offsets[i]:offsets[i + 1]]`."""

    offsets: Ints  # (list_count + 1,), int64
    values: Ints  # int32

    @classmethod
    def from_sizes(cls, sizes: Ints, values: Ints) -> "RaggedArray":
        return cls(
            np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]), values.astype(np.int32, copy=False)
        )

    @classmethod
    def from_lists(cls, lists: Sequence[Ints]) -> "RaggedArray":
        sizes = np.array([len(entries) for entries in lists], np.int64)
        return cls.from_sizes(sizes, np.concatenate([np.empty(0, np.int32), *lists]))

    @classmethod
    def concatenate(cls, parts: Sequence["RaggedArray"]) -> "RaggedArray":
        sizes = np.concatenate([np.empty(0, np.int64), *(part.sizes for part in parts)])
        return cls.from_sizes(
            sizes, np.concatenate([np.empty(0, np.int32), *(part.values for part in parts)])
        )

    @property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Ints:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def __iter__(self) -> Iterator[Ints]:
        return (self[index] for index in range(len(self)))

    def take(self, indices: Ints) -> "RaggedArray":
        """Return a copy of the lists at `indices`, like `numpy.take`."""
        sizes = self.sizes[indices]
        shifts = np.repeat(self.offsets[indices] - (np.cumsum(sizes) - sizes), sizes)
        return RaggedArray.from_sizes(sizes, self.values[shifts + np.arange(len(shifts))])


@dataclass(frozen=True)
class SubspaceClusters:
    """A sequence of clusters. Each one's column indices and row indices are ascending."""

    columns: RaggedArray
    rows: RaggedArray
    strengths: Floats  # (cluster_count,): the evidence against the null model

    @classmethod
    def concatenate(cls, parts: Sequence["SubspaceClusters"]) -> "SubspaceClusters":
        return cls(
            RaggedArray.concatenate([part.columns for part in parts]),
            RaggedArray.concatenate([part.rows for part in parts]),
            np.concatenate([np.empty(0), *(part.strengths for part in parts)]),
        )

    def __len__(self) -> int:
        return len(self.strengths)

    def take(self, indices: Ints) -> "SubspaceClusters":
        return SubspaceClusters(self.columns.take(indices), self.rows.take(indices), self.strengths[indices])
