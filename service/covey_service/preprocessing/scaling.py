"""The column statistics that imputation and scaling use. An integer weight equals repeating the row."""

from collections.abc import Sequence

import numpy as np

from covey_service.runtime.arrays import MAX_MAGNITUDE, Bools, Floats, Ints, Matrix
from covey_service.runtime.validation import require

_ROUNDING_EPSILONS = 8  # the largest relative spread that counts as rounding error, in machine epsilons
_QUARTILES = (0.25, 0.5, 0.75)


def compute_fill_values(values: Matrix, categories: Ints, weights: Floats | None) -> Floats:
    """Return (column_count,): each numeric column's median, and each categorical column's mode."""

    def compute_fill_value(column: Floats, is_categorical: bool) -> float:
        is_present = ~np.isnan(column)
        require(bool(is_present.any()), "a column has no values to impute from")
        if is_categorical:
            present_weights = None if weights is None else weights[is_present]
            return float(np.bincount(column[is_present].astype(np.int64), present_weights).argmax())
        if weights is None:
            return float(np.median(column[is_present]))
        return float(_compute_weighted_quantiles(column, weights, [0.5])[0])

    return np.array([compute_fill_value(column, count > 0) for column, count in zip(values.T, categories)])


def compute_scaling(
    values: Matrix, scale: str | None, is_categorical: Bools, weights: Floats | None
) -> tuple[Floats, Bools]:
    """Return the (2, column_count) offsets and divisors, and which columns vary by rounding error alone.

    A categorical or constant column has divisor 1.
    """
    epsilon = float(np.finfo(values.dtype).eps)
    values = values.astype(np.float64, copy=False)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    magnitudes = np.maximum(np.abs(low), np.abs(high))
    if scale == "minmax":
        offsets, divisors = low, high - low
    else:
        offsets, divisors = _compute_moments(values, magnitudes, weights)
        if scale == "robust":
            lower, offsets, upper = compute_quantiles(values, weights, _QUARTILES)
            # A mostly constant column has no interquartile range.
            has_range = (upper > lower) & ~_is_rounding_error(lower, upper, epsilon)
            divisors = np.where(has_range, upper - lower, divisors)
    is_nearly_constant = _is_rounding_error(low, high, epsilon) & ~is_categorical
    # At Predict, this divisor keeps the rounding error of a large constant negligible.
    divisors = np.where(is_nearly_constant, np.maximum(magnitudes, 1.0), divisors)
    is_scaled = (high > low) & (divisors > 0) & ~is_categorical
    offsets = np.where(is_categorical, 0.0, np.nan_to_num(offsets))
    return np.stack([offsets, np.where(is_scaled, divisors, 1.0)]), is_nearly_constant


def _is_rounding_error(low: Floats, high: Floats, epsilon: float) -> Bools:
    """Whether `low` and `high` differ, but only in their last bits. Representable integers are exact."""
    magnitudes = np.maximum(np.abs(low), np.abs(high))
    is_exact: Bools = (low == np.floor(low)) & (high == np.floor(high)) & (magnitudes * epsilon <= 2)
    is_close: Bools = (high > low) & (high - low <= _ROUNDING_EPSILONS * epsilon * magnitudes)
    return is_close & ~is_exact


def _compute_moments(values: Floats, magnitudes: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Return each column's mean and standard deviation, without its missing values."""
    # The squares of a tiny column would underflow. Multiplying by a power of two is exact.
    exponents = np.where(magnitudes < 1 / MAX_MAGNITUDE, np.frexp(magnitudes)[1], 0)
    if exponents.any():
        values = np.ldexp(values, -exponents)
    if weights is not None:
        weights = weights / weights.max()
        moments = [_compute_weighted_moments(column, weights) for column in values.T]
        means, deviations = np.transpose(moments)
    elif np.isnan(values).any():
        means, deviations = np.nanmean(values, 0), np.nanstd(values, 0)
    else:
        means, deviations = values.mean(0), values.std(0)
    return np.ldexp(means, exponents), np.ldexp(deviations, exponents)


def _compute_weighted_moments(column: Floats, weights: Floats) -> tuple[float, float]:
    is_present = ~np.isnan(column)
    if not is_present.any():
        return np.nan, np.nan
    column, weights = column[is_present], weights[is_present]
    mean = float(np.average(column, weights=weights))
    return mean, float(np.sqrt(np.average((column - mean) ** 2, weights=weights)))


def compute_quantiles(values: Floats, weights: Floats | None, fractions: Sequence[float]) -> Floats:
    """Return (len(fractions), column_count), without the missing values."""
    if weights is not None:
        return np.transpose([_compute_weighted_quantiles(column, weights, fractions) for column in values.T])
    return (np.nanquantile if np.isnan(values).any() else np.quantile)(values, fractions, axis=0)


def _compute_weighted_quantiles(column: Floats, weights: Floats, fractions: Sequence[float]) -> Floats:
    """Return NumPy's linearly interpolated quantiles of `column` with each row repeated `weights` times.

    If a weight is below 1, the smallest weight counts as one repetition.
    """
    order = np.argsort(column)[: np.count_nonzero(~np.isnan(column))]
    if not len(order):
        return np.full(len(fractions), np.nan)
    sorted_values, cumulative_weights = column[order].astype(np.float64), np.cumsum(weights[order])
    unit_weight, last_index = min(1.0, float(weights[order].min())), len(order) - 1
    positions = np.array(fractions) * (cumulative_weights[-1] - unit_weight)
    indices = np.minimum(np.searchsorted(cumulative_weights, positions, side="right"), last_index)
    lower, upper = sorted_values[indices], sorted_values[np.minimum(indices + 1, last_index)]
    overlaps = np.maximum(positions - cumulative_weights[indices] + unit_weight, 0)
    quantiles: Floats = lower + (upper - lower) * (overlaps / unit_weight)
    return quantiles
