"""The result of a k-nearest-neighbor search, and the order of its entries."""

from typing import NamedTuple

import numpy as np

from covey_service.runtime import simd
from covey_service.runtime.arrays import Floats, Ints
from covey_service.runtime.jit import inline_kernel

NO_NEIGHBOR = -1


class NeighborGraph(NamedTuple):
    """Each query's k nearest rows, sorted by distance and then by row index."""

    indices: Ints  # (query_count, k) int64; padded with NO_NEIGHBOR if there are fewer than k neighbors
    distances: Floats  # (query_count, k) float64

    @classmethod
    def create_empty(cls, query_count: int, k: int, max_distance: float = np.inf) -> "NeighborGraph":
        return cls(np.full((query_count, k), NO_NEIGHBOR), np.full((query_count, k), max_distance))


@inline_kernel
def is_before_entry(graph: NeighborGraph, entry: int, row: int, distance: float) -> bool:
    entry_distance: float = simd.load_scalar(graph.distances, entry)
    if distance != entry_distance:
        return distance < entry_distance
    entry_row: int = simd.load_scalar(graph.indices, entry)
    return row < entry_row or entry_row == NO_NEIGHBOR


@inline_kernel
def insert_neighbor(graph: NeighborGraph, query: int, row: int, distance: float) -> float:
    """Insert `row` into the neighbors of `query` if it is among the k nearest. Return the k-th distance."""
    k = graph.indices.shape[1]
    first_entry, slot = query * k, k
    while slot and is_before_entry(graph, first_entry + slot - 1, row, distance):
        slot -= 1
        if slot + 1 < k:
            target = np.uint64(query), np.uint64(slot + 1)
            graph.indices[target] = simd.load_scalar(graph.indices, first_entry + slot)
            graph.distances[target] = simd.load_scalar(graph.distances, first_entry + slot)
    if slot < k:
        target = np.uint64(query), np.uint64(slot)
        graph.indices[target], graph.distances[target] = row, distance
    return simd.load_scalar(graph.distances, first_entry + k - 1)  # type: ignore[no-any-return]
