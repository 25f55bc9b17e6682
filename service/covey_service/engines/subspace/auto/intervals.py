"""The interval of one column in which a set of rows is enriched relative to the other rows."""

import math
from typing import NamedTuple

from covey_service.engines.subspace.auto.binning import Bins
from covey_service.engines.subspace.auto.histograms import (
    DECILE_RANGE,
    compute_association,
    compute_quantile,
    count_between,
    estimate_normal,
    fill_cumulative,
    find_valley,
)
from covey_service.runtime.arrays import Floats
from covey_service.runtime.jit import subkernel

NO_ANCHOR = -1
MAX_DEVIATIONS = 4.5  # maximum distance of a member from the center
MAX_SPREAD = 0.17  # a deviation, in spans; a whole normal column has 0.24, and a uniform one 0.33
_MINOR_FRACTION = 0.3  # an interval with at most this fraction of rows may be wider (skewed tails)
_MERGE_DISTANCE = 0.12  # in spans
_MIN_ENRICHMENT = 1.8  # minimum ratio of the inclusion rates of members and other rows
_MIN_CATEGORY_ENRICHMENT = 1.5
_MAX_FLANK_DENSITY = 0.55  # flank density relative to the peak
_MAX_SPREAD_PER_IQR = 1.3  # a spread, in interquartile ranges; a normal peak has 0.74
_SCAN_PENALTY = 2.0


class Interval(NamedTuple):
    low: int  # bin indices, inclusive
    high: int
    center: float
    spread: float
    rows: float
    evidence: float  # nats, minus the scan penalty; 0 if the rows are not concentrated


@subkernel
def compute_scan_penalty(fraction: float) -> float:
    """Return the log of the number of distinct intervals that hold about `fraction` of a column."""
    return _SCAN_PENALTY - math.log(fraction)


@subkernel
def _find_max_subarray(
    histogram: Floats, row_counts: Floats, bin_count: int, rate: float, anchor: int
) -> tuple[int, int]:
    """Return the run of bins, containing `anchor` if set, that most exceeds `rate` * `row_counts`."""
    best, low, high = -math.inf, 0, 0
    gain, start = 0.0, 0
    for code in range(bin_count):
        if gain <= 0 and (anchor == NO_ANCHOR or code <= anchor):
            gain, start = 0.0, code
        gain += histogram[code] - rate * row_counts[code]
        if gain > best and code >= anchor:
            best, low, high = gain, start, code
    return low, high


@subkernel
def _sum_bins(histogram: Floats, low: int, high: int) -> float:
    total = 0.0
    for code in range(low, high + 1):
        total += histogram[code]
    return total


@subkernel
def _fit_enriched_run(
    histogram: Floats,
    cumulative: Floats,
    row_counts: Floats,
    bin_count: int,
    total: float,
    anchor: int,
    rate: float,
) -> tuple[int, int]:
    """Alternately fit a run of bins and the membership rates inside and outside it."""
    rows = cumulative[bin_count]
    low = high = -1
    for _ in range(4):
        previous = low, high
        low, high = _find_max_subarray(histogram, row_counts, bin_count, rate, anchor)
        inside, table_rows_inside = cumulative[high + 1] - cumulative[low], _sum_bins(row_counts, low, high)
        if (low, high) == previous or compute_association(
            inside, rows, table_rows_inside, total, 1.0
        ) < _SCAN_PENALTY:
            break
        rate_in, rate_out = (
            inside / (table_rows_inside + 0.5),
            (rows - inside + 0.5) / (total - table_rows_inside + 1),
        )
        if rate_in <= rate_out:
            break
        log_miss_ratio = math.log((1 - rate_out) / (1 - rate_in))
        rate = log_miss_ratio / (log_miss_ratio + math.log(rate_in / rate_out))
    return low, high


@subkernel
def _split_at_valleys(
    low: int, high: int, anchor: int, edges: Floats, cumulative: Floats, bin_count: int
) -> tuple[int, int]:
    """Split a run at its valleys, retaining the anchor's side, or else the larger side."""
    while high - low > 1:
        valley_position = find_valley(low, high, edges, cumulative, bin_count)
        if math.isnan(valley_position):
            break
        cut = low + 1
        while cut < high and edges[cut] + edges[cut + 1] < 2 * valley_position:
            cut += 1
        is_left_larger = cumulative[cut] - cumulative[low] >= cumulative[high + 1] - cumulative[cut]
        if is_left_larger if anchor == NO_ANCHOR else anchor < cut:
            high = cut - 1
        else:
            low = cut
    return low, high


@subkernel
def _trim_baseline(low: int, high: int, edges: Floats, cumulative: Floats, bin_count: int) -> tuple[int, int]:
    """Narrow a run to its spike if its quartiles indicate a spike on a baseline."""
    first, third = (
        compute_quantile(0.25, low, high, edges, cumulative, bin_count),
        compute_quantile(0.75, low, high, edges, cumulative, bin_count),
    )
    if estimate_normal(low, high, edges, cumulative, bin_count)[1] > _MAX_SPREAD_PER_IQR * (third - first):
        while edges[low + 1] < first - 1.5 * (third - first):
            low += 1
        while edges[high] > third + 1.5 * (third - first):
            high -= 1
    return low, high


@subkernel
def _extend_tail(
    histogram: Floats,
    cumulative: Floats,
    bins: Bins,
    column: int,
    core: Interval,
    side: int,
    background_rate: float,
) -> int:
    """Extend `core` toward `side` (-1 or 1) while members outnumber background rows."""
    bin_count, edges = bins.counts[column], bins.edges[column]
    boundary = core.center + side * MAX_DEVIATIONS * core.spread
    background_density = count_between(
        boundary, boundary + 2 * side * core.spread, edges, cumulative, bin_count
    ) / (2 * core.spread)
    end = core.high if side > 0 else core.low
    while end != (core.low if side > 0 else core.high) and side * (bins.centers[column, end] - boundary) > 0:
        end -= side
    gain = best = 0.0
    code = end + side
    while 0 <= code < bin_count and side * (bins.centers[column, code] - boundary) <= 0:
        by_mass = background_rate * (bins.row_counts[column, code] - histogram[code])
        by_width = background_density * min(edges[code + 1] - edges[code], 4 * core.spread)
        gain += histogram[code] - 2 * max(by_mass, by_width)
        if gain >= best:
            best, end = gain, code
        code += side
    return end


@subkernel
def fit_category(histogram: Floats, bins: Bins, column: int, total: float) -> Interval:
    """Return the category in which `histogram` is most enriched relative to the column's `total` rows."""
    rows = _sum_bins(histogram, 0, bins.counts[column] - 1)
    best = Interval(0, 0, 0.0, 0.0, 0.0, 0.0)
    for code in range(bins.counts[column]):
        inside, table_rows_inside = histogram[code], bins.row_counts[column, code]
        evidence = compute_association(inside, rows, table_rows_inside, total, 1.0)
        evidence -= compute_scan_penalty(table_rows_inside / total)
        is_enriched = inside * (total - rows) >= _MIN_CATEGORY_ENRICHMENT * rows * (
            table_rows_inside - inside
        )
        if is_enriched and evidence > best.evidence:
            spread = (bins.edges[column, code + 1] - bins.edges[column, code]) / DECILE_RANGE
            best = Interval(code, code, bins.centers[column, code], spread, inside, evidence)
    return best


@subkernel
def fit_interval(
    histogram: Floats,
    cumulative: Floats,
    bins: Bins,
    column: int,
    total: float,
    anchor: int,
    merges_close_peaks: bool,
) -> Interval:
    """Return the peak of `histogram`, tails included, most enriched relative to the column's `total` rows.

    `merges_close_peaks` applies to rows that already agree in two other columns.
    """
    bin_count, row_counts, edges = bins.counts[column], bins.row_counts[column], bins.edges[column]
    fill_cumulative(histogram, bin_count, cumulative)
    rows = cumulative[bin_count]
    empty_interval = Interval(0, 0, 0.0, 0.0, 0.0, 0.0)
    low, high, best = 0, 0, 0.0
    for attempt in range(1 if anchor == NO_ANCHOR else 3):
        rate = min(1.7 * rows, (rows + total) / 2) / total
        if attempt == 1:  # a cluster of most of the table's rows is barely above the mean rate
            rate = rows / total
        elif attempt == 2:  # a peak on a ridge of correlated rows is far above it
            first, last = max(anchor - 2, 0), min(anchor + 2, bin_count - 1)
            rate = max(
                rate, 0.7 * _sum_bins(histogram, first, last) / (_sum_bins(row_counts, first, last) + 1)
            )
        start, stop = _fit_enriched_run(histogram, cumulative, row_counts, bin_count, total, anchor, rate)
        table_rows_inside = _sum_bins(row_counts, start, stop)
        evidence = compute_association(
            cumulative[stop + 1] - cumulative[start], rows, table_rows_inside, total, 1.0
        ) - compute_scan_penalty(table_rows_inside / total)
        if evidence > (best / 2 if attempt == 2 else best):
            low, high, best = start, stop, evidence
    if best <= 0:
        return empty_interval
    if not (merges_close_peaks and bins.centers[column, high] - bins.centers[column, low] < _MERGE_DISTANCE):
        low, high = _split_at_valleys(low, high, anchor, edges, cumulative, bin_count)
    low, high = _trim_baseline(low, high, edges, cumulative, bin_count)
    inside, table_rows_inside = cumulative[high + 1] - cumulative[low], _sum_bins(row_counts, low, high)
    evidence = compute_association(inside, rows, table_rows_inside, total, 1.0) - compute_scan_penalty(
        table_rows_inside / total
    )
    if evidence <= 0 or inside * (total - rows) < _MIN_ENRICHMENT * rows * (table_rows_inside - inside):
        return empty_interval

    center, spread = estimate_normal(low, high, edges, cumulative, bin_count)
    if spread > MAX_SPREAD and table_rows_inside > _MINOR_FRACTION * total:
        return empty_interval
    density = 0.8 * inside / DECILE_RANGE
    for side in (-1, 1):
        flank = count_between(
            center + 2 * side * spread, center + 3.5 * side * spread, edges, cumulative, bin_count
        )
        if flank / 1.5 > _MAX_FLANK_DENSITY * density:
            return empty_interval

    far_rows = far_others = 0.0
    for code in range(bin_count):
        if MAX_DEVIATIONS < abs(bins.centers[column, code] - center) / spread < 3 * MAX_DEVIATIONS:
            far_rows += histogram[code]
            far_others += row_counts[code] - histogram[code]
    background_rate = far_rows / (far_others + 1)
    core = Interval(low, high, center, spread, inside, evidence)
    low = _extend_tail(histogram, cumulative, bins, column, core, -1, background_rate)
    high = max(low, _extend_tail(histogram, cumulative, bins, column, core, 1, background_rate))
    center, spread = estimate_normal(low, high, edges, cumulative, bin_count)
    return Interval(low, high, center, spread, cumulative[high + 1] - cumulative[low], evidence)
