"""In k-medoids and Ward linkage, an integer weight equals repeating the row."""

import numpy as np
import pytest
from scipy.cluster import hierarchy

import covey


@pytest.fixture(scope="module")
def client():
    return covey.Client.local()


def make_weighted_rows(seed, column_count):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(301, column_count)), rng.integers(1, 6, 301)


@pytest.mark.parametrize(("seed", "column_count", "k"), [(0, 2, 1), (1, 3, 7), (2, 40, 4)])
def test_weighted_medoids_equal_repeated_rows(client, seed, column_count, k):
    values, weights = make_weighted_rows(seed, column_count)
    algorithm = covey.KMedoids(k=k, seed=seed)
    weighted = client.fit(values, algorithm, sample_weight=weights)
    repeated = client.fit(values.repeat(weights, axis=0), algorithm)
    np.testing.assert_array_equal(weighted.centers, repeated.centers)
    assert weighted.inertia == pytest.approx(repeated.inertia)


def test_sampled_medoids_report_the_weighted_cost(client):
    values, weights = make_weighted_rows(0, 2)
    model = client.fit(values, covey.KMedoids(k=3, sample=50), sample_weight=weights / 7)
    distances = np.linalg.norm(values - np.asarray(model.centers)[model.labels], axis=1)
    assert model.inertia == pytest.approx(distances @ weights / 7)


@pytest.mark.parametrize("column_count", [2, 20])
@pytest.mark.parametrize("weight_scale", [1, 1 / 64])
def test_weighted_ward_heights_match_scipy_on_repeated_rows(client, column_count, weight_scale):
    values, weights = make_weighted_rows(3, column_count)
    model = client.fit(values, covey.Agglomerative(linkage="ward"), sample_weight=weights * weight_scale)
    expected = hierarchy.ward(values.repeat(weights, axis=0))[-300:, 2] * np.sqrt(weight_scale)
    np.testing.assert_allclose(model.linkage[:, 2], expected, rtol=1e-9)
