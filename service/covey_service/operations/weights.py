"""Validates a request's row weights."""

from collections.abc import Iterable

import numpy as np

from covey.errors import InvalidArgument, Reason
from covey_service.engines.base import ClusteringEngine
from covey_service.runtime.arrays import Array, Floats
from covey_service.runtime.validation import require

_PARAMETER = "sample_weight"
# Within these bounds, a weighted sum of squared values neither overflows nor underflows.
_MIN_WEIGHT, _MAX_WEIGHT = 1e-30, 1e30


def validate_weights(
    weights: Array | None, row_count: int, engines: Iterable[ClusteringEngine] = ()
) -> Floats | None:
    """Return a float64 copy of `weights`, validated for `row_count` rows and each of `engines`."""
    if weights is None:
        return None
    require(
        all(engine.accepts_weights for engine in engines),
        "this algorithm cannot use sample_weight; k-means, bisecting k-means, k-medoids, mixtures, DBSCAN, "
        "HDBSCAN and Ward linkage can",
        parameter=_PARAMETER,
    )
    require(
        weights.shape == (row_count,),
        f"sample_weight must have one entry for each of the {row_count} rows, not shape {weights.shape}",
        parameter=_PARAMETER,
    )
    weights = weights.astype(np.float64)
    is_valid = (weights == 0) | ((weights >= _MIN_WEIGHT) & (weights <= _MAX_WEIGHT))
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise InvalidArgument(
            f"sample_weight is {weights[row]} in row {row}, but a weight must be finite and not negative: "
            f"0, or from {_MIN_WEIGHT:g} to {_MAX_WEIGHT:g}",
            reason=Reason.INVALID_VALUE,
            parameter=_PARAMETER,
            row=row,
        )
    require(weights.any(), "sample_weight is 0 in every row", parameter=_PARAMETER)
    return weights
