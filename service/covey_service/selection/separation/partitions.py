"""The candidate partitions. Each has the labels that its engine gives when fitted to the same table."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from covey_service.engines.hdbscan import HdbscanEngine
from covey_service.engines.hdbscan.space import DistinctRows, MetricSpace
from covey_service.engines.kmeans import KMeansEngine
from covey_service.engines.lumbermark.model import MIN_POINTS, LumbermarkTree
from covey_service.runtime.arrays import Features, Ints
from covey_service.runtime.execution import ExecutionContext

Parameters = dict[str, bool | int | float | str]

_MIN_SIZE_FRACTIONS = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16)
_HDBSCAN_SIZE_LIMITS = (5, 2**31 - 1)
_GRID_RATIO = 1.25
_MIN_DEPTH = 0.08  # in the log of the inertia; a shallower minimum also occurs by chance


class Partition(NamedTuple):
    kind: str  # a key of `ENGINES`
    parameters: Parameters
    labels: Ints
    is_parametric: bool = False  # whether a fit of centers, not the graph, chose its boundaries and its k


def iter_tree_partitions(
    distinct: DistinctRows, ks: range, min_points_values: tuple[int, ...], execution: ExecutionContext
) -> Iterator[Partition]:
    """Yield Lumbermark's partition for each of `ks`, and HDBSCAN's, from one tree for each `min_points`."""
    weights = distinct.get_weights()
    min_sizes = {
        int(np.clip(fraction * weights.sum(), *_HDBSCAN_SIZE_LIMITS)) for fraction in _MIN_SIZE_FRACTIONS
    }
    for min_points in min_points_values:
        tree = MetricSpace("euclidean").build_tree(distinct, min_points, execution)
        if min_points == MIN_POINTS:
            lumbermark = LumbermarkTree.from_edges(tree.edges, weights)
            for k in ks:
                yield Partition("lumbermark", {"k": k}, lumbermark.find_labels(k, execution))
        for min_size in sorted(min_sizes):
            engine = HdbscanEngine(min_size, min_points, assign_noise=True)
            parameters: Parameters = {
                "min_cluster_size": min_size,
                "min_points": min_points,
                "assign_noise": True,
            }
            yield Partition("hdbscan", parameters, engine.cluster_tree(distinct, tree, execution)[1].labels)


def fit_kmeans_partitions(
    data: Features, ks: range, seed: int, execution: ExecutionContext
) -> list[Partition]:
    """Fit a geometric grid over `ks`, refined around its best k. Return the partitions, the best first.

    The inertia of a uniform table is proportional to k**(-2 / column_count). Relative to that, the best k
    lies deepest below a larger one.
    """
    partitions, exponent = {}, 2 / np.count_nonzero(np.ptp(data.values, axis=0))

    @functools.cache
    def compute_cost(k: int) -> float:
        result = KMeansEngine(k, seed=seed).fit(data, execution)
        partitions[k] = Partition("kmeans", {"k": k, "seed": seed}, result.labels)
        return float(np.log(result.details["inertia"] + np.finfo(np.float64).tiny) + exponent * np.log(k))

    grid = [ks[0]]
    while grid[-1] < ks[-1]:
        grid.append(min(ks[-1], max(grid[-1] + 1, int(grid[-1] * _GRID_RATIO))))
    costs = np.array([compute_cost(k) for k in grid])
    depths = np.maximum.accumulate(costs[::-1])[::-1] - costs
    best_k = grid[int(depths.argmax())]
    step = int(best_k * (_GRID_RATIO - 1)) + 1
    while step > 1:
        step = (step + 1) // 2
        best_k = min((k for k in (best_k, best_k - step, best_k + step) if k in ks), key=compute_cost)
    depth = costs[np.array(grid) >= best_k].max() - compute_cost(best_k)
    is_parametric = len(ks) == 1 or bool(depth >= _MIN_DEPTH)
    return [partitions.pop(best_k)._replace(is_parametric=is_parametric), *partitions.values()]
