"""Each cluster's bounding box as its rule: the fast choice for very many clusters in a few columns."""

import numpy as np

from covey_service.models.rules.rule_set import CODES, COLUMN, HIGH, LOW, MAX_CONDITIONS, SIGN, UNUSED
from covey_service.runtime.arrays import Floats, Ints, Matrix

_MAX_MARGIN = 0.1  # of a box's extent, on each side
_MIN_RELATIVE_EXTENT = 1e-6  # of its largest magnitude, which gives a single value a box too


def _round_outward(lows: Floats, highs: Floats) -> tuple[Floats, Floats]:
    """Return round bounds, such that `low <= value < high` for the values from `lows` to `highs`."""
    extents = np.maximum(highs - lows, _MIN_RELATIVE_EXTENT * np.maximum(np.abs(lows), np.abs(highs)))
    fallback = extents[extents > 0].min(initial=_MIN_RELATIVE_EXTENT)  # for a cluster at exactly 0
    exponents = np.floor(np.log10(_MAX_MARGIN * np.where(extents > 0, extents, fallback))).clip(-300)
    # Dividing by a power of ten is exact to the last digit, unlike multiplying by its reciprocal.
    factors, divisors = 10.0 ** exponents.clip(0), 10.0 ** (-exponents).clip(0)
    low_digits, high_digits = np.rint(lows / factors * divisors), np.rint(highs / factors * divisors)
    low_digits -= low_digits * factors / divisors > lows
    high_digits += high_digits * factors / divisors <= highs
    return low_digits * factors / divisors + 0.0, high_digits * factors / divisors + 0.0


def compute_box_conditions(values: Matrix, labels: Ints, cluster_count: int) -> Floats:
    """Return `RuleSet.conditions` for a numeric table of at most `MAX_CONDITIONS` columns."""
    conditions = np.full((cluster_count, MAX_CONDITIONS, CODES), float(UNUSED))
    for column, cells in enumerate(values.T):
        # The last entries take the label -1.
        lows, highs = (np.full(cluster_count + 1, bound, values.dtype) for bound in (np.inf, -np.inf))
        np.fmin.at(lows, labels, cells)
        np.fmax.at(highs, labels, cells)
        clusters = np.flatnonzero(lows[:-1] <= highs[:-1])
        bounds = _round_outward(lows[clusters].astype(np.float64), highs[clusters].astype(np.float64))
        for field, entries in zip((COLUMN, SIGN, LOW, HIGH), (column, 0, *bounds)):
            conditions[clusters, column, field] = entries
    return conditions
