"""The hard assignments from which the restarts of a Gaussian mixture begin."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, cycle, islice

import numpy as np

from covey_service.engines.kmeans import KMeansEngine
from covey_service.engines.kmeans.validation import TooFewDistinctRows
from covey_service.engines.mixture.projections import project_by_negentropy, standardize_columns
from covey_service.runtime.arrays import Features, Ints, Matrix
from covey_service.runtime.execution import ExecutionContext

_KMEANS_ITERATIONS = 5


def draw_kmeans_labels(
    values: Matrix, k: int, init: str, rng: np.random.Generator, execution: ExecutionContext
) -> Ints:
    """Return the labels of a short k-means run. Raise `TooFewDistinctRows` if `k` is too large."""
    seed = int(rng.integers(2**32))
    engine = KMeansEngine(k, init, max_iterations=_KMEANS_ITERATIONS, tolerance=0, seed=seed)
    return engine.fit(Features.from_numeric(values), execution).labels


def iter_varied_labels(
    values: Matrix, k: int, restart_count: int, rng: np.random.Generator, execution: ExecutionContext
) -> Iterator[Ints]:
    """Yield up to `restart_count` k-means partitions of `values`, none of which depends on the units."""
    standardized = standardize_columns(values)
    if len(values) < k or not standardized.any():
        return
    projected = project_by_negentropy(standardized)
    configurations = chain(
        [(projected[:, :1].copy(), "k-means++")],
        cycle([(projected, "k-means++"), (standardized, "k-means++"), (standardized, "random")]),
    )
    for features, init in islice(configurations, restart_count):
        with suppress(TooFewDistinctRows):
            yield draw_kmeans_labels(features, k, init, rng, execution)
