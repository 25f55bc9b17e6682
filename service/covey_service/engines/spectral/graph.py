"""The affinity graph of a table, and its connected components."""

import numpy as np
from scipy.sparse import csgraph, csr_array

from covey_service.engines.spectral.eigensolver import SparseMatrix
from covey_service.neighbors.knn import find_k_nearest
from covey_service.runtime.arrays import Floats, Ints, Matrix, as_int64
from covey_service.runtime.execution import ExecutionContext


def build_affinity_graph(points: Matrix, neighbor_count: int, execution: ExecutionContext) -> csr_array:
    """Connect each of two or more distinct `points` to its `neighbor_count - 1` nearest others.

    An edge has weight 1 if each end chose the other, and 0.5 if only one did.
    """
    row_count = len(points)
    columns = find_k_nearest(points, min(neighbor_count, row_count), execution).indices[:, 1:]
    row_offsets = np.arange(row_count + 1) * columns.shape[1]
    directed = csr_array((np.full(columns.size, 0.5), columns.ravel(), row_offsets), (row_count, row_count))
    return directed + directed.T


def normalize_affinities(graph: csr_array) -> tuple[SparseMatrix, Floats]:
    """Return D^-1/2 A D^-1/2 for the affinities A with degrees D, and the diagonal of D^-1/2."""
    scales = 1 / np.sqrt(graph.sum(axis=1))
    entries = graph.data * np.repeat(scales, np.diff(graph.indptr)) * scales[graph.indices]
    return SparseMatrix(as_int64(graph.indptr), graph.indices.astype(np.int32), entries), scales


def find_components(graph: csr_array) -> Ints:
    """Return each row's connected component. Components are numbered by descending size."""
    components = csgraph.connected_components(graph, directed=False)[1]
    order = np.argsort(-np.bincount(components), kind="stable")
    return as_int64(np.argsort(order)[components])


def merge_small_components(points: Matrix, components: Ints, k: int, execution: ExecutionContext) -> Ints:
    """Keep components 0 to `k` - 1, and give each other one whole to the kept component nearest to it."""
    is_kept = components < k
    if is_kept.all():
        return components
    nearest = find_k_nearest(points[is_kept], 1, execution, points[~is_kept])
    order = np.argsort(nearest.distances[:, 0], kind="stable")
    closest_rows = order[np.unique(components[~is_kept][order], return_index=True)[1]]
    targets = components[is_kept][nearest.indices[closest_rows, 0]]
    return as_int64(np.concatenate([np.arange(k), targets])[components])
