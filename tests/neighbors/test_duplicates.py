"""Duplicate detection against NumPy."""

import numpy as np

from covey_service.neighbors.duplicates import find_first_occurrences


def test_first_occurrences_match_numpy_unique(execution):
    values = np.random.default_rng(0).integers(9, size=(2000, 3)).astype(float)
    _, first_rows, inverse = np.unique(values, axis=0, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(find_first_occurrences(values, execution), first_rows[inverse])
