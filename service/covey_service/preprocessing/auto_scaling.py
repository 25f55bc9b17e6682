"""Chooses the transform and the scaling of `scale="auto"`. An integer weight equals repeating the row."""

import numpy as np

from covey_service.preprocessing.column_transform import ColumnTransform
from covey_service.preprocessing.scaling import compute_quantiles, compute_scaling
from covey_service.runtime.arrays import Bools, Floats, Matrix

_QUANTILE_COUNT = 501  # every 0.2%: they stand for the column when its skew is measured
_TAIL_INDEX = 5  # the central range runs from 1% to 99%
_MIN_SKEW = 1.0
_MAX_REMAINING_SKEW = 0.9  # as a fraction; no transform changes the skew of two values
_SHIFTS = (3, 1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)  # of the logarithm's origin, in ranges of the column


def _compute_skews(values: Floats) -> Floats:
    deviations = values - values.mean(axis=0)
    squares = deviations * deviations
    return np.asarray((squares * deviations).mean(axis=0) / squares.mean(axis=0).clip(1e-30) ** 1.5)


def _choose_transform(quantiles: Floats, is_categorical: Bools) -> ColumnTransform:
    """`quantiles` is (_QUANTILE_COUNT, column_count), from the minimum to the maximum."""
    low, high = quantiles[_TAIL_INDEX], quantiles[-1 - _TAIL_INDEX]
    is_varying = ~is_categorical & (high - low > 1e-9 * np.maximum(np.abs(low), np.abs(high)))
    margins = np.where(is_varying, high - low, np.inf)
    lower, upper = low - margins, high + margins
    clipped = quantiles.clip(lower, upper)
    minima, maxima = clipped[0], clipped[-1]
    ranges = np.where(is_varying, maxima - minima, 1.0)
    fractions = is_varying * (clipped - minima) / ranges
    skews = _compute_skews(fractions)
    fractions = np.where(skews < 0, 1 - fractions, fractions)
    remaining_skews = np.abs([_compute_skews(np.log(fractions + shift)) for shift in _SHIFTS])
    is_skewed = (np.abs(skews) > _MIN_SKEW) & (
        remaining_skews.min(axis=0) < _MAX_REMAINING_SKEW * np.abs(skews)
    )
    directions = np.sign(skews) * is_skewed + 0.0
    shifts = np.take(_SHIFTS, remaining_skews.argmin(axis=0)) * ranges
    origins = np.select([directions == 1, directions == -1], [minima - shifts, maxima + shifts], 0.0)
    # New values may lie beyond the short tail, but must stay clear of the origin.
    lower = np.where(directions == 1, minima - shifts / 2, lower)
    upper = np.where(directions == -1, maxima + shifts / 2, upper)
    return ColumnTransform(lower, upper, origins, directions)


def compute_auto_scaling(
    values: Matrix, is_categorical: Bools, weights: Floats | None
) -> tuple[ColumnTransform, Floats, Bools]:
    """Return the transform, then what `compute_scaling` returns for the transformed values."""
    fractions = np.linspace(0, 1, _QUANTILE_COUNT).tolist()
    transform = _choose_transform(
        compute_quantiles(values.astype(np.float64), weights, fractions), is_categorical
    )
    # The table's own type decides what counts as rounding error.
    transformed = transform.transform_values(values).astype(values.dtype, copy=False)
    return transform, *compute_scaling(transformed, "standard", is_categorical, weights)
