"""The haversine metric in k-medoids, linkages and scores, against scikit-learn's distances."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics import silhouette_score
from sklearn.metrics.pairwise import haversine_distances

import covey
from covey.errors import InvalidArgument
from covey_service.neighbors.haversine import EARTH_RADIUS_KM


@pytest.fixture(scope="module")
def client():
    return covey.Client.local()


@pytest.fixture(scope="module")
def locations():
    """Groups of 50 rows around the north pole, across the antimeridian, and at the origin."""
    rng = np.random.default_rng(0)
    polar = np.column_stack([rng.uniform(87, 90, 50), rng.uniform(-180, 180, 50)])
    pacific = np.column_stack([rng.normal(-20, 2, 50), (rng.normal(0, 2, 50) % 360) - 180])
    return np.vstack([polar, pacific, rng.normal(0, 2, (50, 2))])


def compute_distances(locations):
    return EARTH_RADIUS_KM * haversine_distances(np.radians(locations))


@pytest.mark.parametrize("linkage", ["single", "complete", "average"])
def test_linkage_heights_match_scipy(client, locations, linkage):
    model = client.fit(locations, covey.Agglomerative(linkage=linkage, k=3, metric="haversine"))
    expected = hierarchy.linkage(squareform(compute_distances(locations), checks=False), linkage)
    np.testing.assert_allclose(model.linkage[:, 2], expected[:, 2], rtol=1e-7)
    np.testing.assert_array_equal(model.predict(locations).labels, model.labels)


def test_medoids_minimize_kilometers(client, locations):
    model = client.fit(locations, covey.KMedoids(k=3, metric="haversine"))
    groups = [compute_distances(group).sum(axis=0) for group in np.split(locations, 3)]
    assert model.inertia == pytest.approx(sum(costs.min() for costs in groups))
    np.testing.assert_array_equal(model.predict(locations).labels, np.repeat(range(3), 50))


def test_silhouette_matches_scikit_learn(client, locations):
    labels = np.repeat(range(3), 50)
    scores = client.evaluate(locations, labels, distance="haversine")
    expected = silhouette_score(compute_distances(locations), labels, metric="precomputed")
    assert scores["silhouette"] == pytest.approx(expected)


def test_latitude_out_of_range_is_rejected(client):
    with pytest.raises(InvalidArgument, match="row 1 has a latitude of 91"):
        client.fit([[0.0, 0.0], [91.0, 0.0]], covey.KMedoids(k=1, metric="haversine"))
