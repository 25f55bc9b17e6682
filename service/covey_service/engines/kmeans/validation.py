"""Input and model validation that k-means and bisecting k-means share."""

import numpy as np

from covey.errors import InvalidArgument, Reason
from covey_service.engines.base import State, get_state_array
from covey_service.engines.kmeans.prefilter import MAX_CENTERS
from covey_service.runtime.arrays import MAX_MAGNITUDE, Matrix, as_float64
from covey_service.runtime.validation import require

_MAX_DEDUPLICATED_VALUES = 1 << 18  # a larger table is not sorted only to improve an error message


class TooFewDistinctRows(InvalidArgument):
    """`k` exceeds the number of distinct rows."""


def create_distinct_rows_error(k: int, distinct_count: int) -> TooFewDistinctRows:
    message = f"k is {k}, but the table has only {distinct_count} distinct rows; lower k"
    return TooFewDistinctRows(message, parameter="k")


def require_enough_rows(values: Matrix, k: int) -> None:
    """Reject a `k` greater than the row count of `values`."""
    if k <= len(values):
        return
    if values.size > _MAX_DEDUPLICATED_VALUES:
        raise InvalidArgument(f"k is {k}, but the table has only {len(values)} rows; lower k", parameter="k")
    raise create_distinct_rows_error(k, len(np.unique(np.nan_to_num(values, nan=np.inf), axis=0)))


def is_within_range(centers: Matrix, *, allow_missing: bool) -> bool:
    """Whether every value is small enough to square, or is NaN if `allow_missing`."""
    return bool(
        ((np.abs(centers, dtype=float) <= 2 * MAX_MAGNITUDE) | (allow_missing & np.isnan(centers))).all()
    )


def get_state_centers(state: State, key: str, *, allow_missing: bool = False) -> Matrix:
    """Return the validated centers `state[key]` as float64."""
    centers = as_float64(get_state_array(state, key, "f", None, None))
    require(
        centers.size > 0
        and len(centers) <= MAX_CENTERS
        and is_within_range(centers, allow_missing=allow_missing),
        f"the model's {key} array must have 1 to {MAX_CENTERS:,} rows "
        f"of finite values within {2 * MAX_MAGNITUDE:g} of 0",
        reason=Reason.INVALID_MODEL,
    )
    return centers
