"""The Gaussian mixture engine, against textbook EM and scikit-learn."""

import tracemalloc
from dataclasses import asdict, dataclass, replace

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from covey.errors import Cancelled, InvalidArgument, Reason, ResourceExhausted
from covey_service.engines.kmeans import KMeansEngine
from covey_service.engines.mixture import GaussianMixtureEngine, model
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit import generators, public_data
from tests.reference import mixture as reference

parametrize_covariance = pytest.mark.parametrize("covariance", ["full", "diag", "tied", "spherical"])
PARAMETERS = ("weights", "centers", "covariances")


def fit_engine(engine, values, weights=None, **execution_options):
    features = replace(Features.from_numeric(values), weights=weights)
    return engine.fit(features, ExecutionContext(**execution_options))


def predict_rows(engine, fitted, values, **execution_options):
    return engine.create_predictor(fitted.state)(values, ExecutionContext(**execution_options))


@parametrize_covariance
@pytest.mark.parametrize(
    ("row_count", "column_count", "k"), [(33, 1, 2), (129, 3, 3), (300, 4, 1), (1001, 18, 5)]
)
def test_matches_reference(covariance, row_count, column_count, k):
    values = generators.make_blobs(row_count, column_count, k, seed=row_count) * np.linspace(
        1, 5, column_count
    )
    engine = GaussianMixtureEngine(k, covariance, 1e-3, max_iterations=6, tolerance=0, seed=3, restarts=1)
    fitted = fit_engine(engine, values)
    expected = reference.fit_mixture(
        values, fit_engine(KMeansEngine(k, seed=3), values).labels, covariance, 1e-3, 6
    )
    for name, array in zip(PARAMETERS, expected):
        assert_allclose(fitted.details[name], array, rtol=1e-9, atol=1e-10)
    responsibilities, log_likelihood = reference.run_e_step(values, *expected, covariance)
    assert fitted.details["log_likelihood"] == pytest.approx(log_likelihood, rel=1e-11)
    assert fitted.details["iterations"] == 6
    assert fitted.details["converged"] is False

    actual = predict_rows(engine, fitted, values)
    assert_allclose(actual.probabilities, responsibilities, rtol=1e-7, atol=1e-300)
    assert_array_equal(actual.labels, responsibilities.argmax(axis=1))
    assert_array_equal(actual.labels, fitted.labels)
    precisions = np.linalg.inv(reference.expand_covariances(expected[2], covariance, k, column_count))[
        actual.labels
    ]
    deviations = values - expected[1][actual.labels]
    assert_allclose(actual.distances**2, np.einsum("ri,rij,rj->r", deviations, precisions, deviations))


@parametrize_covariance
@pytest.mark.parametrize("source", ["blobs", "uci/seeds.csv", "uci/banknote.csv"])
def test_matches_scikit_learn_from_same_initialization(covariance, source, execution):
    values = generators.make_blobs(3000, 6, 4) if source == "blobs" else public_data.load_matrix(source)[0]
    values /= values.std(axis=0)  # with unit variances, both regularizations are equal
    engine = GaussianMixtureEngine(4, covariance, restarts=1)
    initial, fitted = engine.initialize_parameters(values, execution), fit_engine(engine, values)
    precisions = (
        np.linalg.inv(initial.covariances) if covariance in ("full", "tied") else 1 / initial.covariances
    )
    peer = sklearn.mixture.GaussianMixture(
        4,
        covariance_type=covariance,
        weights_init=initial.weights,
        means_init=initial.centers,
        precisions_init=precisions,
    ).fit(values)
    assert fitted.details["converged"] is True
    assert fitted.details["iterations"] == peer.n_iter_
    assert_array_equal(fitted.labels, peer.predict(values))
    expected = {
        "weights": peer.weights_,
        "centers": peer.means_,
        "covariances": peer.covariances_,
        "log_likelihood": peer.score(values),
        "bic": peer.bic(values),
        "aic": peer.aic(values),
    }
    for name, value in expected.items():
        assert_allclose(fitted.details[name], value, rtol=1e-7, atol=1e-9, strict=True)


@parametrize_covariance
def test_singular_covariances_give_a_finite_mixture(covariance):
    values = np.vstack([np.full((50, 2), 8.0), np.random.default_rng(0).normal(size=(200, 2))])
    values = np.ascontiguousarray(values[:, [0, 1, 1]]) * 1e6
    engine = GaussianMixtureEngine(2, covariance)
    fitted = fit_engine(engine, values)
    assert all(np.isfinite(value).all() for value in fitted.details.values())
    assert_allclose(predict_rows(engine, fitted, values).probabilities.sum(axis=1), 1)
    assert_array_equal(fitted.labels == fitted.labels[0], np.arange(250) < 50)


@parametrize_covariance
@pytest.mark.parametrize(("scale", "shift"), [(1e-90, 0), (1e90, 0), (1, 1.7e9)])
def test_invariant_to_scale_and_translation(covariance, scale, shift):
    values = generators.make_separated_blobs(400, 3, 3)
    values[:, 1] = 0.1
    engine = GaussianMixtureEngine(3, covariance)
    original, transformed = fit_engine(engine, values), fit_engine(engine, values * scale + shift)
    assert_array_equal(transformed.labels, original.labels)
    assert_allclose(transformed.details["covariances"] / scale**2, original.details["covariances"], atol=1e-5)
    assert transformed.details["log_likelihood"] == pytest.approx(
        original.details["log_likelihood"] - 3 * np.log(scale)
    )


@pytest.mark.parametrize("covariance", ["full", "diag", "tied"])
def test_regularization_is_relative_to_column_variance(covariance):
    values = np.random.default_rng(0).normal(size=(500, 2)) * [1e8, 1e-8]
    covariances = fit_engine(GaussianMixtureEngine(1, covariance), values).details["covariances"]
    matrix = reference.expand_covariances(covariances, covariance, 1, 2)[0]
    assert_allclose(matrix.diagonal(), values.var(axis=0), rtol=2e-6)


@parametrize_covariance
def test_single_row_and_distance_overflow(covariance):
    engine = GaussianMixtureEngine(1, covariance)
    assert fit_engine(engine, np.array([[3.0, 4.0]])).details["centers"].tolist() == [[3, 4]]
    engine = GaussianMixtureEngine(2, covariance)
    fitted = fit_engine(engine, generators.make_blobs(100, 2, 2) * 1e-90)
    assert_allclose(predict_rows(engine, fitted, np.array([[1e100, -1e100]])).probabilities.sum(), 1)


@parametrize_covariance
def test_thread_count_invariance_and_unmodified_input(covariance):
    values = generators.make_blobs(30_000, 9, 6, np.float32)
    original_values, engine = values.copy(), GaussianMixtureEngine(6, covariance, max_iterations=3)
    first, *others = (fit_engine(engine, values, thread_count=thread_count) for thread_count in (1, 2, 8))
    for other in others:
        np.testing.assert_equal(asdict(other), asdict(first))
    assert_array_equal(values, original_values)
    assert_array_equal(predict_rows(engine, first, values.astype(float)).labels, first.labels)


@dataclass
class ListPartitions:
    partitions: list

    @property
    def row_count(self):
        return sum(map(len, self.partitions))

    def sample_rows(self, count, seed):
        values = np.vstack(self.partitions)
        return values[:: -(-len(values) // count)].copy()

    def map_partitions(self, function, argument):
        return [function(partition, argument, ExecutionContext()) for partition in self.partitions]


@parametrize_covariance
def test_partitioned_fit_matches_in_memory_fit(covariance, execution):
    values, engine = generators.make_blobs(2000, 5, 3), GaussianMixtureEngine(3, covariance)
    actual = engine.fit_partitions(ListPartitions(np.split(values, [1, 700, 700, 1500])), execution)
    assert len(actual.labels) == 0
    for name, value in fit_engine(engine, values).details.items():
        assert_allclose(actual.details[name], value, rtol=1e-9, atol=1e-12)


def test_partitioned_fit_uses_rows_outside_the_sample(execution, monkeypatch):
    monkeypatch.setattr(model, "SAMPLE_ROWS", 100)
    values, engine = generators.make_separated_blobs(5000, 3, 3), GaussianMixtureEngine(3)
    actual, expected = (
        engine.fit_partitions(ListPartitions(np.split(values, 5)), execution),
        fit_engine(engine, values),
    )
    assert actual.details["bic"] == pytest.approx(expected.details["bic"], rel=1e-9)


def make_parallel_clusters(row_count, column_count, k, seed):
    """Clusters 30 times longer than wide and 7 widths apart, under a random rotation and column scales."""
    rng = np.random.default_rng(seed)
    classes, values = rng.integers(k, size=row_count), 30 * rng.normal(size=(row_count, column_count))
    values[:, 0] = rng.normal(size=row_count) + 7 * classes
    rotation = np.linalg.qr(rng.normal(size=(column_count, column_count)))[0]
    return values @ rotation * 10 ** rng.uniform(-1, 1, column_count), classes


@pytest.mark.parametrize("covariance", ["full", "tied"])
@pytest.mark.parametrize(
    ("row_count", "column_count", "k"), [(600, 2, 3), (600, 5, 5), (5000, 2, 2), (5000, 6, 4)]
)
def test_restarts_separate_parallel_elongated_clusters(covariance, row_count, column_count, k, execution):
    for seed in range(4):
        values, classes = make_parallel_clusters(row_count, column_count, k, seed)
        engine = GaussianMixtureEngine(k, covariance)
        fitted = fit_engine(engine, values)
        assert adjusted_rand_score(classes, fitted.labels) > 0.98
        assert adjusted_rand_score(classes, fit_engine(replace(engine, restarts=1), values).labels) < 0.5
        partitioned = engine.fit_partitions(ListPartitions(np.split(values, 4)), execution)
        assert partitioned.details["bic"] == pytest.approx(fitted.details["bic"], rel=1e-9)


def test_restarts_find_a_separating_column_in_a_wide_table():
    rng = np.random.default_rng(0)
    classes, values = rng.integers(2, size=3000), rng.normal(size=(3000, 100))
    values[:, 90] = 0.01 * (values[:, 90] + 10 * classes)
    assert adjusted_rand_score(classes, fit_engine(GaussianMixtureEngine(2, "diag"), values).labels) == 1


def test_bic_selects_three_parallel_elongated_clusters():
    values = np.loadtxt(public_data.get_path("faults/parallel_elongated.csv"), delimiter=",", skiprows=1)
    assert min(range(1, 7), key=lambda k: fit_engine(GaussianMixtureEngine(k), values).details["bic"]) == 3


@parametrize_covariance
@pytest.mark.parametrize("row_count", [300, 3000])
def test_restarts_never_lower_the_likelihood(covariance, row_count):
    values = generators.make_blobs(row_count, 3, 9) * [1, 10, 100]
    single, restarted = (
        fit_engine(GaussianMixtureEngine(5, covariance, restarts=count), values) for count in (1, 8)
    )
    assert restarted.details["log_likelihood"] >= single.details["log_likelihood"]


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_restarts_do_not_collapse_onto_a_flag(covariance):
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=500)
    values = np.column_stack([rng.normal(size=500) + 10 * classes, rng.integers(2, size=500)])
    assert adjusted_rand_score(classes, fit_engine(GaussianMixtureEngine(2, covariance), values).labels) == 1


@parametrize_covariance
@pytest.mark.parametrize("row_count", [201, 2001])
def test_integer_weights_match_repeated_rows(covariance, row_count):
    values = make_parallel_clusters(row_count, 3, 3, seed=1)[0]
    repeat_counts, engine = (
        np.random.default_rng(0).integers(1, 6, row_count),
        GaussianMixtureEngine(3, covariance),
    )
    actual = fit_engine(engine, values, repeat_counts.astype(float))
    expected = fit_engine(engine, values.repeat(repeat_counts, axis=0))
    assert adjusted_rand_score(actual.labels.repeat(repeat_counts), expected.labels) == 1
    for name in ("log_likelihood", "bic", "aic", "iterations"):
        assert actual.details[name] == pytest.approx(expected.details[name], rel=1e-9)


@parametrize_covariance
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_fractional_weights_match_reference(covariance, scale):
    values, weights = generators.make_blobs(333, 3, 3), scale * np.random.default_rng(0).lognormal(size=333)
    engine = GaussianMixtureEngine(3, covariance, 1e-3, max_iterations=5, tolerance=0, restarts=1)
    fitted, labels = fit_engine(engine, values, weights), fit_engine(KMeansEngine(3), values, weights).labels
    expected = reference.fit_mixture(values, labels, covariance, 1e-3, 5, weights)
    for name, array in zip(PARAMETERS, expected):
        assert_allclose(fitted.details[name], array, rtol=1e-9, atol=1e-10)
    log_likelihood = reference.run_e_step(values, *expected, covariance, weights)[1]
    assert fitted.details["log_likelihood"] == pytest.approx(log_likelihood, rel=1e-11)
    parameter_count = {"full": 29, "diag": 20, "tied": 17, "spherical": 14}[covariance]
    expected_bic = parameter_count * np.log(weights.sum()) - 2 * weights.sum() * log_likelihood
    assert fitted.details["bic"] == pytest.approx(expected_bic)


@parametrize_covariance
@pytest.mark.parametrize(("row_count", "column_count", "k"), [(40_000, 2, 3), (600, 150, 4)])
def test_memory_estimate_is_upper_bound(covariance, row_count, column_count, k):
    values, engine = (
        generators.make_blobs(row_count, column_count, k),
        GaussianMixtureEngine(k, covariance, max_iterations=2),
    )
    fit_engine(engine, values)
    tracemalloc.start()
    fit_engine(engine, values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= engine.estimate_memory(row_count, column_count)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("k", 0),
        ("k", 10**9),
        ("covariance", "round"),
        ("regularization", -1),
        ("regularization", np.nan),
        ("max_iterations", 0),
        ("tolerance", np.nan),
        ("seed", -1),
        ("restarts", 0),
    ],
)
def test_invalid_parameter_is_named(name, value):
    with pytest.raises(InvalidArgument, match=name) as error:
        GaussianMixtureEngine(**{"k": 2, name: value})
    assert error.value.parameter == name


@parametrize_covariance
def test_invalid_input_cancellation_and_corrupt_state_raise(covariance):
    values = np.array([[0.0, 0], [1, 1], [1, 1], [1, 0], [0, 1]])
    with pytest.raises(InvalidArgument, match="4 distinct rows"):
        fit_engine(GaussianMixtureEngine(5, covariance), values)
    with pytest.raises(InvalidArgument, match="raise regularization") as error:
        fit_engine(GaussianMixtureEngine(1, covariance, regularization=0), np.ones((5, 2)))
    assert error.value.parameter == "regularization"
    engine = GaussianMixtureEngine(2, covariance)
    with pytest.raises(Cancelled):
        fit_engine(engine, values, cancelled=True)
    fitted = fit_engine(engine, values)
    with pytest.raises(InvalidArgument, match="2 columns"):
        predict_rows(engine, fitted, np.ones((1, 3)))
    with pytest.raises(ResourceExhausted, match="fewer rows") as error:
        predict_rows(engine, fitted, np.ones((1000, 2)), memory_limit=10_000)
    assert error.value.reason == Reason.MEMORY_LIMIT
    for name, array in fitted.state.items():
        for corrupted in (array[:1], array * np.nan):
            with pytest.raises(InvalidArgument):
                predict_rows(engine, replace(fitted, state={**fitted.state, name: corrupted}), values)
