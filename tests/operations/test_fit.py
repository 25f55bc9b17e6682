"""Fit, update and Cut, in local mode and over gRPC."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.stats import multivariate_normal

import covey
from testkit.samples import ALGORITHMS, is_same_partition, make_customers, make_three_blobs


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.kind)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_algorithm_fits_and_predicts(client, algorithm, dtype):
    values, truth = make_three_blobs()
    model = client.fit(values.astype(dtype), algorithm)
    assert model.labels.dtype == np.int64
    assert is_same_partition(model.labels, truth)
    np.testing.assert_array_equal(model.predict(values).labels, model.labels)
    np.testing.assert_array_equal(client.predict(model.id, values[:1].tolist()).labels, model.labels[:1])
    np.testing.assert_array_equal(client.get_model(model.id).labels, model.labels)
    assert model.profile.sizes.tolist() == [50, 50, 50]


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.kind)
def test_model_shares_no_memory_with_caller(local, algorithm):
    values, _ = make_three_blobs()
    original = values.copy()
    model = local.fit(values, algorithm)
    np.testing.assert_array_equal(values, original)
    labels = model.labels.copy()
    values[:] = model.labels[:] = 0
    if model.centers is not None:
        model.centers[:] = 0
    np.testing.assert_array_equal(model.predict(original).labels, labels)


def test_model_copies_initial_centers(local):
    values, _ = make_three_blobs()
    centers = values[:3].copy()
    model = local.fit(values, covey.KMeans(init=centers))
    exported = local.export_model(model)
    centers[:] = 0
    assert local.export_model(model) == exported


def test_result_is_independent_of_memory_layout(client):
    values, _ = make_three_blobs()
    expected = client.fit(values, covey.KMeans(3)).centers
    read_only = values.copy()
    read_only.flags.writeable = False
    for variant in (
        np.asfortranarray(values),
        np.repeat(values, 2, axis=1)[:, ::2],
        read_only,
        values.astype(">f8"),
    ):
        np.testing.assert_array_equal(client.fit(variant, covey.KMeans(3)).centers, expected)


@pytest.mark.parametrize("scale", ["standard", "minmax", "robust"])
def test_scaled_fit_reports_original_units(client, scale):
    rng = np.random.default_rng(0)
    truth = np.arange(400) % 2
    values = np.column_stack(
        [rng.normal(0, 1e6, 400), *(truth + rng.normal(0, 0.05, (3, 400))), np.ones(400)]
    )
    assert not is_same_partition(client.fit(values, covey.KMeans(2)).labels, truth)
    model = client.fit(values, covey.KMeans(2), scale=scale)
    assert is_same_partition(model.labels, truth)
    np.testing.assert_allclose(
        model.centers, [values[model.labels == label].mean(axis=0) for label in (0, 1)]
    )
    np.testing.assert_array_equal(model.predict(values[:5]).labels, model.labels[:5])
    refitted = client.fit(values, covey.KMeans(init=model.centers[::-1]), scale=scale)
    np.testing.assert_array_equal(refitted.labels, 1 - model.labels)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
def test_scaled_mixture_likelihood_matches_unscaled_data(local, covariance):
    values = make_three_blobs()[0] * [1, 100, 0.01, 7]
    model = local.fit(values, covey.GaussianMixture(3, covariance=covariance), scale="standard")
    covariances = [model.covariances] * 3 if covariance == "tied" else model.covariances
    components = zip(model.weights, model.centers, covariances)
    density = sum(
        weight * multivariate_normal(mean, component_covariance).pdf(values)
        for weight, mean, component_covariance in components
    )
    assert model.log_likelihood == pytest.approx(np.log(density).mean())
    parameter_count = (model.aic + 2 * 150 * model.log_likelihood) / 2
    assert model.bic == pytest.approx(-2 * 150 * model.log_likelihood + parameter_count * np.log(150))


def test_cut_matches_scipy(client):
    values = np.random.default_rng(0).normal(size=(60, 3))
    model = client.fit(values, covey.Agglomerative("average", k=2))
    np.testing.assert_allclose(model.linkage, hierarchy.linkage(values, "average"))
    assert is_same_partition(model.cut(k=7), hierarchy.fcluster(model.linkage, 7, "maxclust"))
    assert is_same_partition(model.cut(threshold=1.5), hierarchy.fcluster(model.linkage, 1.5, "distance"))
    with pytest.raises(covey.InvalidArgument, match="one of k and threshold"):
        model.cut()
    with pytest.raises(covey.FailedPrecondition, match="agglomerative"):
        client.fit(values, covey.KMeans(2)).cut(k=3)


def test_cobweb_update_matches_single_fit(client):
    table, _ = make_customers()
    table.loc[100:, "plan"] = "trial"
    single_fit = client.fit(table, covey.Cobweb())
    base_model = client.fit(table[:60], covey.Cobweb())
    updated = base_model.update(table[60:][["plan", "age", "income"]])
    assert updated.id != base_model.id
    assert (updated.info.rows, base_model.tree.sizes[0]) == (120, 60)
    assert updated.columns == single_fit.columns
    np.testing.assert_array_equal(updated.tree.parents, single_fit.tree.parents)
    np.testing.assert_allclose(updated.tree.centers, single_fit.tree.centers)
    np.testing.assert_array_equal(updated.labels, single_fit.labels[60:])


def test_unstored_model_cannot_predict(client):
    model = client.fit(make_three_blobs()[0], covey.KMeans(3), store=False)
    assert (model.id, len(model.labels)) == ("", 150)
    with pytest.raises(covey.FailedPrecondition, match="stored"):
        model.predict(make_three_blobs()[0])


def test_large_table_and_result_use_streaming_rpc(client):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1_000_000, 10))
    values[::2] += 10
    model = client.fit(values, covey.GaussianMixture(2, covariance="diag", max_iterations=2))
    assert is_same_partition(model.labels[:1000], np.arange(1000) % 2)
    probabilities = model.predict(values).probabilities
    assert probabilities.nbytes > 4 << 20
    np.testing.assert_array_equal(probabilities.argmax(axis=1), model.labels)


@pytest.mark.parametrize(
    ("data", "algorithm", "cause"),
    [
        ([[1, 2], [3, np.nan]], covey.KMeans(1), "row 1, column 1 is missing"),
        ([[1, 2], [-np.inf, 4]], covey.KMeans(1), "row 1, column 0 is infinite"),
        ([[1, 2], [1e200, 4]], covey.KMeans(1), "row 1, column 0 is beyond"),
        ([[1e-200], [3e-200]], covey.KMeans(2), "too small"),
        ([[1, 2], [3]], covey.KMeans(1), "row 1 has 1 values, but row 0 has 2"),
        ([], covey.KMeans(1), "no rows"),
        (np.empty((0, 3)), covey.KMeans(1), "no rows"),
        ([[], []], covey.KMeans(1), "no columns"),
        ([1, 2, 3], covey.KMeans(1), "1-D"),
        ([[1], [4], [5]], covey.KMeans(0), r"\bk\b"),
        ([[1], [4], [5]], covey.KMeans(-2), r"\bk\b"),
        ([[1], [4], [5]], covey.KMeans(1.5), r"\bk\b"),
        ([[1], [4], [5]], covey.KMeans(2, metric="chebyshev"), "metric must be one of"),
        ([[1], [4], [5]], covey.Agglomerative("ward", metric="hamming"), "(?i)ward"),
        ([[1], [4], [5]], covey.Dbscan(eps=float("nan")), "eps"),
        ([[1], [4], [5]], covey.Auto(), "covey.Algorithm"),
        ([[0, 0], [1, 1], [1, 1], [1, 0], [0, 1]], covey.KMeans(5), "4 distinct rows"),
    ],
)
def test_invalid_input_error_names_cause(client, data, algorithm, cause):
    with pytest.raises(covey.InvalidArgument, match=cause):
        client.fit(data, algorithm)
    assert client.fit([[1], [4], [5]], covey.KMeans(3)).inertia == 0


def test_float32_with_large_offset_or_magnitude(client):
    offset_values = np.array([[10000], [10000.5], [10010], [10010.5]], np.float32)
    assert client.fit(offset_values, covey.KMeans(2)).inertia == pytest.approx(0.25)
    large_values = np.array([[1], [2], [8], [9]], np.float32) * np.float32(1e30)
    model = client.fit(large_values, covey.KMeans(2))
    assert is_same_partition(model.labels, [0, 0, 1, 1])
    np.testing.assert_array_equal(model.predict(large_values).labels, model.labels)


def test_memory_error_suggests_alternative(client):
    values = np.random.default_rng(0).normal(size=(1_000_000, 2))
    with pytest.raises(covey.ResourceExhausted, match=r"(?i)single.*ward"):
        client.fit(values, covey.Agglomerative("group_average", k=2))
    with pytest.raises(covey.ResourceExhausted, match="sample"):
        client.fit(values, covey.KMedoids(3))


def test_unnamed_local_model_has_rules_of_table_as_it_was_fitted(local):
    values, _ = make_three_blobs()
    unnamed, named = (local.fit(values, covey.KMeans(3), name=name) for name in (None, "eager"))
    values[:] = 0
    assert repr(unnamed.get_rules()) == repr(named.get_rules())
    assert [rule.precision for rule in unnamed.get_rules()] == [1, 1, 1]
