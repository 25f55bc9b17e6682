"""Single-column peaks. Every column has a mode, so a cluster requires a second peak or a plateau."""

import math

import numpy as np

from covey_service.engines.subspace.auto.binning import MAX_BINS, BinnedTable, Bins
from covey_service.engines.subspace.auto.boxes import MIN_ROWS, Box
from covey_service.engines.subspace.auto.histograms import (
    compute_rate_excess,
    count_between,
    estimate_normal,
    fill_cumulative,
    find_valley,
)
from covey_service.engines.subspace.auto.intervals import MAX_DEVIATIONS
from covey_service.runtime.arrays import Floats
from covey_service.runtime.jit import kernel, subkernel

_MIN_PEAK_RATIO = 3.0  # density of a peak relative to its flanks
_MIN_WIDTH = 0.02  # in spans; narrower peaks are measured over this width, to ignore rounding
_MIN_EVIDENCE = 9.0  # nats
_MIN_PLATEAU_EVIDENCE = 3.5
_PLATEAU_DENSITY = 0.45  # of the flank's; the tails of skewed and heavy-tailed columns fall faster
_REMAINDER = 0.85  # a peak with this share of the unexplained rows may stand apart from explained ones
_MAX_FLANK_FRACTION = 0.05  # if its flanks hold at most this share of its rows
_MAX_PEAKS = 16  # peaks of one column


@subkernel
def _has_second_peak(
    edge: float,
    flank: float,
    flank_rows: float,
    penalty: float,
    edges: Floats,
    cumulative: Floats,
    bin_count: int,
) -> bool:
    """Whether some window beyond `edge` is fuller than the flank before it, whose sign gives the side."""
    for code in range(0, bin_count + 1, 2):
        if (edges[code] - edge) * flank >= 0:
            other = count_between(edges[code], edges[code] + flank, edges, cumulative, bin_count)
            if other > 2 * flank_rows and compute_rate_excess(other, flank_rows, 1.0) > penalty:
                return True
    return False


@subkernel
def _has_plateau(
    edge: float, flank: float, flank_rows: float, edges: Floats, cumulative: Floats, bin_count: int
) -> bool:
    """Whether the density beyond `edge` stays near that of the flank before it."""
    end = min(max(edge + 3 * flank, edges[0]), edges[bin_count])
    length = (end - edge) / flank
    further = count_between(edge, end, edges, cumulative, bin_count)
    return (
        length >= 1
        and compute_rate_excess(further, flank_rows, _PLATEAU_DENSITY * length) > _MIN_PLATEAU_EVIDENCE
    )


@subkernel
def _score_peak(
    start: float,
    stop: float,
    best: float,
    penalty: float,
    edges: Floats,
    unexplained_cdf: Floats,
    table_cdf: Floats,
    bin_count: int,
) -> float:
    """The evidence, if above `best`, that the density falls on both sides and then stops falling."""
    width, inside = stop - start, count_between(start, stop, edges, unexplained_cdf, bin_count)
    for flank in (width / 2, width, 3 * width):
        left = count_between(start - flank, start, edges, unexplained_cdf, bin_count)
        right = count_between(stop, stop + flank, edges, unexplained_cdf, bin_count)
        if inside * flank < _MIN_PEAK_RATIO * width * max(left, right):
            continue
        evidence = compute_rate_excess(inside, max(left, right), 1.5 * width / flank)
        if evidence <= best:
            continue
        others = (
            table_cdf
            if inside > _REMAINDER * unexplained_cdf[bin_count]
            and left + right < _MAX_FLANK_FRACTION * inside
            else unexplained_cdf
        )
        far_left = count_between(start - flank, start - flank / 2, edges, unexplained_cdf, bin_count)
        far_right = count_between(stop + flank / 2, stop + flank, edges, unexplained_cdf, bin_count)
        has_baseline = (
            4 * min(far_left, far_right) > max(far_left, far_right)
            and edges[0] < start - flank
            and stop + flank < edges[bin_count]
        )
        for edge, outward, flank_rows in ((start - flank, -flank, left), (stop + flank, flank, right)):
            if (
                has_baseline and _has_plateau(edge, outward, flank_rows, edges, unexplained_cdf, bin_count)
            ) or _has_second_peak(edge, outward, flank_rows, penalty, edges, others, bin_count):
                best = evidence
                break
    return best


@subkernel
def _find_best_peak(
    bins: Bins,
    column: int,
    penalty: float,
    unexplained_cdf: Floats,
    table_cdf: Floats,
    previous_peaks: Floats,
) -> tuple[int, int, float]:
    bin_count, edges = bins.counts[column], bins.edges[column]
    best, best_low, best_high = penalty, -1, -1
    size = 1
    while size < bin_count:
        for low in range(0, bin_count - size + 1, 1 + size // 8):
            high = low + size - 1
            padding = max(0.0, _MIN_WIDTH - (edges[high + 1] - edges[low])) / 2
            start, stop = edges[low] - padding, edges[high + 1] + padding
            inside = unexplained_cdf[high + 1] - unexplained_cdf[low]
            skipped = inside < MIN_ROWS or inside < 0.8 * count_between(
                start, stop, edges, unexplained_cdf, bin_count
            )
            for other in range(len(previous_peaks)):
                skipped |= low <= previous_peaks[other, 1] and previous_peaks[other, 0] <= high
            if skipped:
                continue
            evidence = _score_peak(start, stop, best, penalty, edges, unexplained_cdf, table_cdf, bin_count)
            if evidence > best and math.isnan(find_valley(low, high, edges, unexplained_cdf, bin_count)):
                best, best_low, best_high = evidence, low, high
        size += 1 + size // 4
    return best_low, best_high, best - penalty


@subkernel
def _extend_tail(
    bins: Bins, column: int, unexplained_cdf: Floats, end: int, center: float, max_offset: float
) -> int:
    """Extends a peak by up to `reach` from its center, while it is twice as dense as what lies beyond."""
    bin_count, edges, side = bins.counts[column], bins.edges[column], 1 if max_offset > 0 else -1
    baseline = count_between(
        center + max_offset, center + 2 * max_offset, edges, unexplained_cdf, bin_count
    ) / abs(max_offset)
    code, gain, best = end + side, 0.0, 0.0
    while 0 <= code < bin_count and (bins.centers[column, code] - center) / max_offset <= 1:
        gain += (
            unexplained_cdf[code + 1] - unexplained_cdf[code] - 2 * baseline * (edges[code + 1] - edges[code])
        )
        if gain >= best:
            best, end = gain, code
        code += side
    return end


@kernel
def _find_peaks(
    bins: Bins,
    column: int,
    histogram: Floats,
    penalty: float,
    unexplained_cdf: Floats,
    table_cdf: Floats,
    peaks: Floats,
) -> int:
    """Lists peaks of the unexplained rows as (low bin, high bin, center, spread, evidence)."""
    bin_count = bins.counts[column]
    fill_cumulative(histogram, bin_count, unexplained_cdf)
    fill_cumulative(bins.row_counts[column], bin_count, table_cdf)
    for peak_count in range(len(peaks)):
        low, high, evidence = _find_best_peak(
            bins, column, penalty, unexplained_cdf, table_cdf, peaks[:peak_count]
        )
        if low < 0:
            return peak_count
        center, spread = estimate_normal(low, high, bins.edges[column], unexplained_cdf, bin_count)
        while bins.edges[column, low + 1] < center:
            low += 1
        peaks[peak_count, 1] = high = _extend_tail(
            bins, column, unexplained_cdf, low, center, MAX_DEVIATIONS * spread
        )
        peaks[peak_count, 0] = low = _extend_tail(
            bins, column, unexplained_cdf, low, center, -MAX_DEVIATIONS * spread
        )
        peaks[peak_count, 2], peaks[peak_count, 3] = estimate_normal(
            low, high, bins.edges[column], unexplained_cdf, bin_count
        )
        peaks[peak_count, 4] = evidence
    return len(peaks)


def find_column_peaks(table: BinnedTable, column: int, unexplained: Floats) -> list[tuple[Box, float]]:
    """The peaks of a column's unexplained rows, each with its evidence."""
    if table.bins.is_categorical[column]:
        return []
    peaks, (unexplained_cdf, table_cdf) = np.empty((_MAX_PEAKS, 5)), np.empty((2, MAX_BINS + 1))
    penalty = math.log(table.codes.shape[1]) + _MIN_EVIDENCE
    peak_count = _find_peaks(table.bins, column, unexplained, penalty, unexplained_cdf, table_cdf, peaks)
    return [
        (Box(*np.array([[column], [low], [high]], np.int64), *np.array([[center], [spread]])), evidence)
        for low, high, center, spread, evidence in peaks[:peak_count].tolist()
    ]


def estimate_peak_lift(table: BinnedTable, peak: Box) -> float:
    """Return the rows within 1.5 deviations of `peak`, relative to an equally wide flank beside it."""
    column, bin_count = peak.columns[0], table.bins.counts[peak.columns[0]]
    cumulative = np.append(0, table.bins.row_counts[column, :bin_count].cumsum())
    bounds = peak.centers + peak.spreads * np.array([-5, -2, -1.5, 1.5, 2, 5])
    counts = np.diff(np.interp(bounds, table.bins.edges[column, : bin_count + 1], cumulative))
    return float(counts[2] / max(counts[0], counts[4], 1))
