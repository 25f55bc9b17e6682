"""`NearestCenterSearch` against a brute-force search."""

import numpy as np
import pytest

from covey.errors import InvalidArgument, Reason
from covey_service.engines.kmeans.nearest import NearestCenterSearch
from tests.reference import kmeans as reference

TRANSFORMS = {
    "identity": lambda values: values,
    "ties": np.round,
    "far from the origin": lambda values: values + 1.7e9,
    "tiny": lambda values: values * 1e-60,
    "huge": lambda values: values * 1e90,
    "two distant groups": lambda values: values + 1e7 * (values[:, :1] > 0),
    "mixed magnitudes": lambda values: values * 10.0 ** (np.arange(len(values)) % 41)[:, None],
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("column_count", "k"), [(1, 2), (2, 24), (3, 1), (4, 9), (3, 50), (8, 4), (9, 7), (70, 33)]
)
def test_matches_brute_force(transform, column_count, k, execution):
    values = TRANSFORMS[transform](np.random.default_rng(k).normal(size=(500 + k, column_count)) * 2)
    labels, distances = NearestCenterSearch(values[:k])(values[k:], execution)
    expected_labels, expected_distances = reference.find_nearest_centers(values[k:], values[:k])
    np.testing.assert_allclose(distances, expected_distances, rtol=1e-12)
    if transform != "mixed magnitudes":  # where the summation order decides near ties
        np.testing.assert_array_equal(labels, expected_labels)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_labels_are_exact_within_float32_error_of_a_boundary(dtype, execution):
    rng = np.random.default_rng(0)
    centers, values = rng.normal(size=(2, 20)), rng.normal(size=(3000, 20))
    normal = reference.normalize_rows(centers[1:] - centers[:1])
    signed_distances = (values - centers.mean(axis=0)) @ normal.T
    values = (values + normal * (rng.normal(size=signed_distances.shape) * 1e-7 - signed_distances)).astype(
        dtype
    )
    np.testing.assert_array_equal(
        NearestCenterSearch(centers)(values, execution)[0], reference.find_nearest_centers(values, centers)[0]
    )


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -np.inf, 1e200])
@pytest.mark.parametrize("row_count", [1, 100, 200_000])
def test_rejects_a_row_with_a_non_finite_distance(invalid_value, row_count, execution):
    values = np.ones((row_count, 3))
    values[-1, 2] = invalid_value
    with pytest.raises(InvalidArgument, match=f"row {row_count - 1} ") as raised:
        NearestCenterSearch(np.eye(3))(values, execution)
    assert (raised.value.reason, raised.value.row) == (Reason.INVALID_VALUE, row_count - 1)
