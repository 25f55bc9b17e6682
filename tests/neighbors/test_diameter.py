"""The diameter against brute force."""

import numpy as np
import pytest

from covey_service.neighbors.diameter import compute_diameter
from tests.reference.dbscan import compute_squared_distances

TRANSFORMS = {
    "normal": lambda values: values,
    "sphere": lambda values: values / np.linalg.norm(values, axis=1, keepdims=True),
    "grid": np.round,
    "translated": lambda values: values + 1.7e9,
    "skewed": lambda values: np.exp(3 * values),
}


def compute_row_diameter(values, execution):
    return compute_diameter(values.T.copy(), values.min(axis=0), values.max(axis=0), execution)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("row_count", "column_count"), [(1, 2), (2, 1), (90, 1), (40, 3), (900, 2), (700, 12)]
)
def test_diameter_equals_max_pairwise_distance(transform, row_count, column_count, execution):
    for seed in range(3):
        values = TRANSFORMS[transform](np.random.default_rng(seed).normal(size=(row_count, column_count)))
        assert compute_row_diameter(values, execution) == np.sqrt(
            compute_squared_distances(values, values).max()
        )


def test_diameter_of_circle_where_no_row_is_pruned(execution):
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 200_000)
    assert compute_row_diameter(
        np.column_stack([np.cos(angles), np.sin(angles)]), execution
    ) == pytest.approx(2, abs=1e-12)
