"""Measures a partition on the mutual nearest-neighbor graph.

A cluster's cut ratio compares the edges that join it to an adjacent cluster with those that cross the middle
of the thinner of the two. It is 0 across a gap, and near 1 for an arbitrary cut of one cluster, whatever the
cluster's shape and density. This adapts the relative interconnectivity of Chameleon (Karypis et al., 1999).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from covey_service.neighbors.knn import find_k_nearest
from covey_service.neighbors.neighbor_graph import NeighborGraph
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.execution import ExecutionContext
from covey_service.selection.projection import project_on_principal_axes

_MAX_BISECTION_AXES = 6
_MIDDLE_FRACTION = 0.24  # of a cluster's rows, over which its middle cut is averaged
_MAX_RATIO = 4.0  # so that one cluster cannot outweigh all others
_PSEUDOCOUNT = 0.5  # gives a cluster without edges a ratio of 1


@dataclass(frozen=True)
class MutualGraph:
    """The pairs of rows that are each among the other's nearest neighbors."""

    neighbors: NeighborGraph  # a row is its own first neighbor
    sources: Ints
    targets: Ints
    coordinates: Floats  # (row_count, axis_count)
    products: Floats  # (row_count, axis_count**2): the outer product of each row of `coordinates`

    @classmethod
    def from_points(cls, points: Floats, neighbor_count: int, execution: ExecutionContext) -> Self:
        """`points` has more than `neighbor_count` rows."""
        row_count, neighbors = len(points), find_k_nearest(points, neighbor_count + 1, execution)
        columns = neighbors.indices[:, 1:].ravel()
        directed = csr_array(
            (np.ones(len(columns)), columns, np.arange(row_count + 1) * neighbor_count),
            (row_count, row_count),
        )
        sources, targets = directed.multiply(directed.T).nonzero()
        coordinates = project_on_principal_axes(points, _MAX_BISECTION_AXES)
        products = (coordinates[:, :, None] * coordinates[:, None]).reshape(row_count, -1)
        return cls(neighbors, sources[sources < targets], targets[sources < targets], coordinates, products)

    def _rank_rows(self, labels: Ints, sizes: Ints) -> Floats:
        """Return each row's quantile in its cluster, along the cluster's principal axis."""
        row_count, axis_count = self.coordinates.shape
        averaging = csr_array((1 / sizes[labels], labels, np.arange(row_count + 1))).T
        means = averaging @ self.coordinates
        moments = (averaging @ self.products).reshape(-1, axis_count, axis_count)
        axes = np.linalg.eigh(moments - means[:, :, None] * means[:, None])[1][:, :, -1]
        order = np.einsum("rc,rc->r", self.coordinates, axes[labels]).argsort()
        ranks = np.empty(row_count)
        ranks[order[labels[order].astype(np.int16).argsort(kind="stable")]] = np.arange(row_count) + 0.5
        return np.asarray((ranks - (sizes.cumsum() - sizes)[labels]) / sizes[labels])

    def compute_cut_ratios(self, labels: Ints) -> Floats:
        """Return each cluster's mean ratio over its outgoing edges. `labels` is consecutive from 0."""
        sizes = np.bincount(labels)
        k, pairs = len(sizes), labels[self.sources] * len(sizes) + labels[self.targets]
        # An edge's span is the probability that it crosses a random cut near the cluster's median.
        positions = ((self._rank_rows(labels, sizes) - 0.5) / _MIDDLE_FRACTION).clip(-0.5, 0.5)
        spans = np.abs(positions[self.sources] - positions[self.targets])
        internal = np.bincount(pairs, spans, k * k)[:: k + 1]
        external = np.bincount(pairs, minlength=k * k).reshape(k, k)
        external = external + external.T
        np.fill_diagonal(external, 0)
        ratios = (external + _PSEUDOCOUNT) / (np.minimum.outer(internal, internal) + _PSEUDOCOUNT)
        weights = external + np.diag(~external.any(axis=1))  # an isolated cluster is compared with itself
        return np.asarray(np.average(np.minimum(ratios, _MAX_RATIO), axis=1, weights=weights))
