"""The Gaussian mixture with the best BIC, and how much of the table's density it fails to explain."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from covey_service.engines.mixture import GaussianMixtureEngine
from covey_service.neighbors.neighbor_graph import NeighborGraph
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from covey_service.selection.separation.partitions import Parameters

_ENTROPY_RANK = 4


class MixtureChoice(NamedTuple):
    parameters: Parameters
    misfit: float  # nats a row: the mixture's code length by BIC, less the table's entropy; at least 0


def _estimate_entropy(neighbors: NeighborGraph, column_count: int) -> float:
    """The estimator of Kozachenko and Leonenko (1987), from each row's `_ENTROPY_RANK`th nearest neighbor."""
    distances = np.maximum(neighbors.distances[:, _ENTROPY_RANK], np.finfo(np.float64).tiny)
    log_ball_volume = column_count / 2 * math.log(math.pi) - gammaln(column_count / 2 + 1)
    log_volume = log_ball_volume + column_count * np.log(distances).mean()
    return float(digamma(len(distances)) - digamma(_ENTROPY_RANK) + log_volume)


def choose_mixture(
    points: Features,
    neighbors: NeighborGraph,
    ks: Iterable[int],
    min_fraction: float,
    seed: int,
    execution: ExecutionContext,
) -> MixtureChoice:
    """Return the best mixture of one of `ks` components, each with at least `min_fraction` of the rows.

    `neighbors` is the graph of `points`. If there is no such mixture, the misfit is infinite.
    """
    row_count, column_count = points.values.shape

    def compute_bic(engine: GaussianMixtureEngine) -> float:
        result = engine.fit(points, execution)
        min_size = np.bincount(result.labels, minlength=engine.k).min()
        return result.details["bic"] if min_size >= min_fraction * row_count else math.inf

    engines = [
        GaussianMixtureEngine(k, covariance, seed=seed) for k in ks for covariance in ("full", "spherical")
    ]
    bics = execution.map_tasks(compute_bic, engines)
    best = engines[int(np.argmin(bics))]
    misfit = min(bics) / (2 * row_count) - _estimate_entropy(neighbors, column_count)
    return MixtureChoice({"k": best.k, "covariance": best.covariance, "seed": seed}, max(misfit, 0.0))
