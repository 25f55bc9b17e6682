"""Great-circle distances against scikit-learn's."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from covey.errors import InvalidArgument
from covey_service.neighbors.haversine import convert_squared_chords, convert_to_unit_vectors


def test_distances_match_scikit_learn():
    values = np.random.default_rng(0).uniform([-90, -180], [90, 180], (200, 2))
    values[:4] = [[90, 0], [-90, 0], [0, 179.999], [0, -179.999]]
    vectors = convert_to_unit_vectors(values)
    distances = convert_squared_chords(cdist(vectors, vectors, "sqeuclidean"))
    np.testing.assert_allclose(distances, 6371.0088 * haversine_distances(np.radians(values)), rtol=1e-9)


@pytest.mark.parametrize("values", [[[90, -120], [90, 45]], [[-90, 0], [-90, 180]], [[10, -180], [10, 180]]])
def test_coordinates_of_one_point_give_the_same_bits(values):
    first, second = convert_to_unit_vectors(np.array(values, float))
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize(
    ("values", "message", "row"),
    [
        ([[0, 0], [91, 0]], "latitude of 91", 1),
        ([[0, -181]], "longitude of -181", 0),
        ([[0, 0, 0]], "2 columns", None),
    ],
)
def test_invalid_coordinates_are_rejected(values, message, row):
    with pytest.raises(InvalidArgument, match=message) as caught:
        convert_to_unit_vectors(np.array(values, float))
    assert caught.value.row == row
