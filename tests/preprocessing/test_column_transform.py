"""`scale="auto"` with every algorithm, and the results that it converts back to the table's units."""

import numpy as np
import pytest
from scipy import stats

import covey
from covey_service.preprocessing.column_transform import ColumnTransform
from covey_service.preprocessing.encoding import Encoding
from testkit.samples import ALGORITHMS, is_same_partition

TRANSFORM = ColumnTransform(
    lower=np.array([0.0, -np.inf, -2]),
    upper=np.array([np.inf, 9, 2.0]),
    origins=np.array([-1.0, 10, 0]),
    directions=np.array([1.0, -1, 0]),
)


def make_skewed_groups(rows=300, seed=0):
    """Three groups that are round and far apart only in logarithms."""
    truth = np.arange(rows) % 3
    logarithms = np.array([[0, 0], [3, 0], [0, 3]])[truth] + np.random.default_rng(seed).normal(
        0, 0.3, (rows, 2)
    )
    return np.exp(logarithms), truth


def test_transform_follows_its_definition():
    values = np.array([[3.0, 4, 1], [-5, 20, 7], [np.nan] * 3])
    expected = [[np.log(4), -np.log(6), 1], [0, 0, 2], [np.nan] * 3]
    np.testing.assert_allclose(TRANSFORM.transform_values(values), expected)
    restored = TRANSFORM.invert_values(TRANSFORM.transform_values(values))
    np.testing.assert_allclose(restored, [[3, 4, 1], [0, 9, 2], [np.nan] * 3], atol=1e-12)


@pytest.mark.parametrize(("index", "value"), [((2, 0), 0.0), ((2, 1), 9.0), ((3, 2), 2.0), ((0, 2), np.nan)])
def test_transform_that_could_give_nan_is_rejected(index, value):
    array = TRANSFORM.to_array()
    ColumnTransform.from_array(array)
    array[index] = value
    with pytest.raises(covey.InvalidArgument, match="column transform"):
        ColumnTransform.from_array(array)


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.kind)
def test_every_algorithm_stores_and_applies_transform(local, algorithm):
    values, truth = make_skewed_groups()
    if isinstance(algorithm, covey.Dbscan):
        algorithm = covey.Dbscan(eps=0.2)
    model = local.fit(values, algorithm, scale="auto")
    restored = local.import_model(local.export_model(model))
    assert restored.scale == "auto"
    assert restored.predict(values).labels.tolist() == model.predict(values).labels.tolist()
    assert local.evaluate(None, model.labels, truth=truth, metrics=["purity"])["purity"] > 0.95
    assert len(restored.predict([[-1e9, 1e9]]).labels) == 1  # outside the domain of a logarithm


def test_centers_are_in_table_units_and_restart_same_fit(local):
    values, truth = make_skewed_groups()
    model = local.fit(values, covey.KMeans(3), scale="auto")
    assert is_same_partition(model.labels, truth)
    assert model.predict(model.centers).distances.max() < 1e-9
    restarted = local.fit(values, covey.KMeans(init=model.centers, max_iterations=1), scale="auto")
    np.testing.assert_allclose(restarted.centers, model.centers)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
def test_likelihood_and_covariance_follow_change_of_variables(local, execution, covariance):
    values = stats.lognorm(0.8, scale=500).ppf(np.linspace(0.02, 0.98, 500))[:, None]
    model = local.fit(values, covey.GaussianMixture(1, covariance=covariance), scale="auto")
    encoding, encoded = Encoding.fit_transform(covey.Table(values), "auto", None, False, execution)
    assert encoding.column_transform.directions.all()
    features = encoded.features.values[:, 0]
    slopes = np.gradient(features, values[:, 0])
    log_densities = stats.norm(features.mean(), features.std()).logpdf(features) + np.log(slopes)
    assert model.log_likelihood == pytest.approx(log_densities.mean(), abs=1e-3)
    center_slope = np.interp(model.centers.item(), values[:, 0], slopes)
    assert np.sqrt(model.covariances.item()) == pytest.approx(features.std() / center_slope, rel=1e-3)


def test_integer_weights_equal_repeated_rows(local):
    values, _ = make_skewed_groups(rows=90)
    weights = np.random.default_rng(0).integers(0, 4, len(values))
    algorithm = covey.KMeans(init=values[:3])
    weighted = local.fit(values, algorithm, scale="auto", sample_weight=weights)
    np.testing.assert_allclose(
        weighted.centers, local.fit(values.repeat(weights, 0), algorithm, scale="auto").centers
    )


def test_cobweb_update_profiles_in_table_units(local):
    values, _ = make_skewed_groups()
    model = local.fit(values[:200], covey.Cobweb(), scale="auto").update(values[200:])
    np.testing.assert_allclose(model.profile.overall[0], values.mean(axis=0), rtol=0.05)
