"""Undoes rounding, so that the gaps between a column's levels do not pass for low density."""

import numpy as np

from covey_service.runtime.arrays import Floats


def spread_ties(values: Floats, rng: np.random.Generator) -> Floats:
    """Move each tied cell of finite `values` by up to half the gap to its column's nearest other level."""
    spread = np.array(values, np.float64, order="C")
    for column in spread.T:
        levels, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
        if 1 < len(levels) < len(column):
            gaps = np.diff(levels, prepend=-np.inf, append=np.inf)
            widths = np.minimum(gaps[:-1], gaps[1:]) * (counts > 1)
            column += widths[inverse] * rng.uniform(-0.5, 0.5, len(column))
    return spread
