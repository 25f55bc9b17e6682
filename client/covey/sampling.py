"""Seeded row samples."""

import numpy as np
from numpy.typing import NDArray


def sample_rows(row_count: int, max_count: int, seed: int = 0) -> NDArray[np.int64]:
    """Return ascending row indices: all of them, or a sample of `max_count` without replacement."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(seed).choice(row_count, max_count, replace=False))
