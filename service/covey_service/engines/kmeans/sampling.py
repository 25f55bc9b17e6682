"""Row sampling in which a row of integer weight w is drawn exactly like w consecutive copies of it.

Each draw is an offset into the cumulative weights, so it consumes the same random numbers in both tables.
"""

import numpy as np

from covey_service.engines.kmeans.row_view import RowView
from covey_service.runtime.arrays import Array, Floats, Ints

# Sample sizes grow with the total weight, so integer weights are rescaled above the larger of these totals.
_MAX_TOTAL_WEIGHT = 1 << 24
_MAX_MEAN_WEIGHT = 16
_MIN_RELATIVE_WEIGHT = 1e-100  # prevents underflow to 0
_DRAWS_PER_CHUNK = 1 << 11


def _is_integral(weights: Floats) -> bool:
    return bool((weights == np.floor(weights)).all())


def normalize_weights(weights: Floats | None) -> tuple[Floats | None, float]:
    """Return weights whose sum can serve as a row count, and the factor that restores the original ones.

    Moderate integer weights are unchanged. Any others are rescaled to a mean of 1.
    """
    if weights is None:
        return None, 1.0
    max_weight = float(weights.max())
    relative_weights = np.maximum(weights / max_weight, _MIN_RELATIVE_WEIGHT)
    relative_mean = float(relative_weights.mean())
    mean_weight = relative_mean * max_weight
    if mean_weight <= max(_MAX_TOTAL_WEIGHT / len(weights), _MAX_MEAN_WEIGHT) and _is_integral(weights):
        return np.array(weights, np.float64), 1.0
    return relative_weights / relative_mean, mean_weight


def get_total_weight(view: RowView) -> float:
    return float(view.weights.sum()) if len(view.weights) else view.row_count


def count_repeated_rows(view: RowView) -> int:
    """Return the row count of `view` if each row were repeated by its weight, rounded and at least 1."""
    return max(1, round(get_total_weight(view))) if len(view.weights) else view.row_count


def _find_rows(cumulative_weights: Floats, offsets: Floats, offset_limit: int) -> Ints:
    """Return the row at each of `offsets`, where [0, `offset_limit`) spans the total weight."""
    targets = offsets * float(cumulative_weights[-1] / offset_limit)
    rows: Ints = cumulative_weights[:-1].searchsorted(targets, "right")
    return rows


def draw_row(view: RowView, uniform: float) -> int:
    """Map `uniform` in [0, 1) to a row, with probability proportional to its weight."""
    if not len(view.weights):
        return int(uniform * view.row_count)
    return int(_find_rows(view.weights.cumsum(), np.array([uniform]), 1)[0])


def draw_rows(view: RowView, draw_count: int, rng: np.random.Generator) -> Ints:
    """Draw from the repeated rows, without replacement if there are at least `draw_count` of them."""
    row_count = count_repeated_rows(view)
    rows = rng.choice(row_count, draw_count, replace=row_count < draw_count)
    if not len(view.weights):
        return rows
    fractions = 0.5 if _is_integral(view.weights) else rng.random(draw_count)
    return _find_rows(view.weights.cumsum(), rows + fractions, row_count)


def sample_stratified(view: RowView, sample_size: int, rng: np.random.Generator) -> RowView:
    """Draw one row from each of `sample_size` ranges of equal weight. Return `view` if it has no more rows.

    The sample of a weighted view holds each drawn row once, and its weight is the number of draws.
    """
    row_count, weights = count_repeated_rows(view), view.weights
    if row_count <= sample_size:
        return view

    # Ranges hold whole copies of rows, unless the weights are fractional.
    divide = np.floor_divide if not len(weights) or _is_integral(weights) else np.true_divide

    def draw_offsets(start: int, stop: int) -> tuple[Array, Floats]:
        """Return the start of each of these ranges, and a random offset within it."""
        boundaries = divide(np.arange(start, stop + 1) * row_count, sample_size)
        return boundaries[:-1], rng.random(stop - start) * (boundaries[1:] - boundaries[:-1])

    if len(weights):
        cumulative_weights, draw_counts = weights.cumsum(), np.zeros(view.row_count)
        for start in range(0, sample_size, _DRAWS_PER_CHUNK):
            starts, offsets = draw_offsets(start, min(start + _DRAWS_PER_CHUNK, sample_size))
            np.add.at(draw_counts, _find_rows(cumulative_weights, starts + offsets, row_count), 1.0)
        rows = np.flatnonzero(draw_counts)
        weights = draw_counts[rows]
    else:
        starts, offsets = draw_offsets(0, sample_size)
        rows = starts + offsets.astype(np.int64)
    row_indices = view.row_indices[rows] if len(view.row_indices) else rows
    return view._replace(row_indices=row_indices, row_count=len(rows), weights=weights)
