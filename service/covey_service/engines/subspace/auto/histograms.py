"""Statistics of a one-column histogram. A bin's rows are treated as uniform between its edges."""

import math

from covey_service.runtime.arrays import Floats
from covey_service.runtime.jit import kernel, subkernel

DECILE_RANGE = 2.563  # of a normal distribution, in deviations
_VALLEY_CELLS = 24
_VALLEY_DEPTH = 0.6  # of the lower peak, at most
_VALLEY_SCORE = 3.5  # standard deviations


@subkernel
def _compute_deviance(observed: float, expected: float) -> float:
    return observed * math.log(observed / expected) if observed > 0 else 0.0


@subkernel
def compute_association(both: float, first: float, second: float, total: float, dependence: float) -> float:
    """Return the log-likelihood ratio that two row sets overlap more than expected; 0 if they do not.

    The sets have `first` and `second` of `total` rows, `both` of them in common. The expected overlap is
    `dependence` times that of independent sets.
    """
    expected = dependence * first * second / total
    if not both > expected:
        return 0.0
    neither = total - first - second
    return (
        _compute_deviance(both, expected)
        + _compute_deviance(first - both, first - expected)
        + _compute_deviance(second - both, second - expected)
        + _compute_deviance(neither + both, neither + expected)
    )


@kernel
def compute_rate_excess(rows: float, other_rows: float, ratio: float) -> float:
    """Return the log-likelihood ratio against `rows` = `ratio` * `other_rows`; 0 unless it is greater."""
    if rows <= ratio * other_rows:
        return 0.0
    expected = (rows + other_rows) / (1 + ratio)
    return _compute_deviance(rows, ratio * expected) + _compute_deviance(other_rows, expected)


@subkernel
def fill_cumulative(histogram: Floats, bin_count: int, cumulative: Floats) -> None:
    """Set `cumulative[b]` to the number of rows before bin b."""
    cumulative[0] = 0.0
    for code in range(bin_count):
        cumulative[code + 1] = cumulative[code] + histogram[code]


@subkernel
def interpolate_linear(query: float, knots: Floats, outputs: Floats, bin_count: int) -> float:
    """Evaluate at `query` the polyline through `bin_count` + 1 ascending `knots`."""
    if query <= knots[0]:
        return float(outputs[0])
    if query >= knots[bin_count]:
        return float(outputs[bin_count])
    low, high = 0, bin_count
    while high - low > 1:
        middle = (low + high) >> 1
        if knots[middle] <= query:
            low = middle
        else:
            high = middle
    return float(
        outputs[low] + (outputs[high] - outputs[low]) * (query - knots[low]) / (knots[high] - knots[low])
    )


@subkernel
def count_between(start: float, stop: float, edges: Floats, cumulative: Floats, bin_count: int) -> float:
    """Return the number of rows between two positions, in either order."""
    return abs(
        interpolate_linear(stop, edges, cumulative, bin_count)
        - interpolate_linear(start, edges, cumulative, bin_count)
    )


@subkernel
def compute_quantile(
    fraction: float, low: int, high: int, edges: Floats, cumulative: Floats, bin_count: int
) -> float:
    """Return a quantile of the rows in bins `low` to `high`, inclusive."""
    return interpolate_linear(
        cumulative[low] + fraction * (cumulative[high + 1] - cumulative[low]), cumulative, edges, bin_count
    )


@subkernel
def estimate_normal(
    low: int, high: int, edges: Floats, cumulative: Floats, bin_count: int
) -> tuple[float, float]:
    """Estimate a mean and deviation from the outer deciles, which is robust to outliers."""
    start, stop = (
        compute_quantile(0.1, low, high, edges, cumulative, bin_count),
        compute_quantile(0.9, low, high, edges, cumulative, bin_count),
    )
    return (start + stop) / 2, max((stop - start) / DECILE_RANGE, 1e-12)


@subkernel
def find_valley(low: int, high: int, edges: Floats, cumulative: Floats, bin_count: int) -> float:
    """Return the position of the most significant minimum between two peaks, or NaN."""
    start = compute_quantile(0.01, low, high, edges, cumulative, bin_count)
    cell = (compute_quantile(0.99, low, high, edges, cumulative, bin_count) - start) / _VALLEY_CELLS
    best_score, best = _VALLEY_SCORE, math.nan
    for width in (2, 4, 7):
        # A valley is a window below the preceding maximum, followed by a denser window.
        peak, minimum, minimum_position, preceding_peak = 0.0, math.inf, 0.0, 0.0
        for index in range(-1, _VALLEY_CELLS - width + 2):
            rows = count_between(
                start + index * cell, start + (index + width) * cell, edges, cumulative, bin_count
            )
            lower_peak = min(preceding_peak, rows)
            if minimum < _VALLEY_DEPTH * lower_peak:
                score = (lower_peak - minimum) / math.sqrt(lower_peak + minimum)
                if score > best_score:
                    best_score, best = score, minimum_position
            if rows > peak:
                peak, minimum = rows, math.inf
            elif rows < minimum:
                minimum, minimum_position, preceding_peak = rows, start + (index + width / 2) * cell, peak
    return best
