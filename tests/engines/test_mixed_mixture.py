"""The mixed mixture engine, against textbook EM and scikit-learn."""

import tracemalloc
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import covey
from covey.errors import Cancelled, InvalidArgument, Reason, ResourceExhausted
from covey_service.engines.mixed_mixture import MixedMixtureEngine
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit import public_data
from testkit.generators import make_blobs, make_latent_classes
from tests.reference import mixed_mixture as reference


def make_features(row_count, numeric_count, level_counts, k, missing_fraction=0.1):
    values, classes = make_latent_classes(row_count, numeric_count, level_counts, k, missing_fraction)
    return Features(values, np.array([0] * numeric_count + level_counts)), classes


def fit_engine(engine, features, **execution_options):
    return engine.fit(features, ExecutionContext(**execution_options))


def predict_rows(engine, state, values, **execution_options):
    return engine.create_predictor(state)(values, ExecutionContext(**execution_options))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("row_count", "numeric_count", "level_counts", "k"),
    [(65, 1, [3], 1), (333, 3, [], 2), (500, 0, [2, 3, 4, 5, 3], 3), (3001, 4, [2, 7, 20], 11)],
)
def test_iteration_matches_reference(row_count, numeric_count, level_counts, k, is_weighted):
    features = make_features(row_count, numeric_count, level_counts, k)[0]
    values, categories = features.values, features.categories
    weights = np.random.default_rng(0).lognormal(size=row_count) if is_weighted else np.ones(row_count)
    features = replace(features, weights=weights if is_weighted else None)
    engine = MixedMixtureEngine(k, restarts=1, regularization=0.01, max_iterations=3, tolerance=0)
    previous, fitted = fit_engine(replace(engine, max_iterations=2), features), fit_engine(engine, features)

    responsibilities = predict_rows(engine, previous.state, values).probabilities
    expected_weights, distributions = reference.run_m_step(
        values, categories, responsibilities * weights[:, None], 0.01
    )
    assert_allclose(fitted.details["weights"], expected_weights, rtol=1e-9)
    for centers, category_count, distribution in zip(fitted.details["centers"].T, categories, distributions):
        assert_allclose(centers, distribution.argmax(axis=1) if category_count else distribution[:, 0])
    responsibilities, log_likelihoods = reference.run_e_step(
        values, categories, expected_weights, distributions
    )
    prediction = predict_rows(engine, fitted.state, values)
    assert_allclose(prediction.probabilities, responsibilities, rtol=1e-8)
    assert_array_equal(prediction.labels, responsibilities.argmax(axis=1))
    assert_array_equal(prediction.labels, fitted.labels)

    parameter_count = k * (2 * numeric_count + sum(level_counts) - len(level_counts)) + k - 1
    deviance = -2 * weights @ log_likelihoods
    assert fitted.details["log_likelihood"] == pytest.approx(np.average(log_likelihoods, weights=weights))
    assert fitted.details["bic"] == pytest.approx(deviance + parameter_count * np.log(weights.sum()))
    assert fitted.details["aic"] == pytest.approx(deviance + 2 * parameter_count)
    assert (fitted.details["iterations"], fitted.details["converged"]) == (3, False)


def test_numeric_table_matches_scikit_learn():
    values = make_blobs(2000, 4, 3)
    values /= values.std(axis=0)  # with unit variances, both regularizations are equal
    fitted = fit_engine(MixedMixtureEngine(3, tolerance=1e-12), Features.from_numeric(values))
    peer = sklearn.mixture.GaussianMixture(
        3, covariance_type="diag", reg_covar=1e-3, tol=1e-12, random_state=0
    ).fit(values)
    assert adjusted_rand_score(fitted.labels, peer.predict(values)) == 1
    assert fitted.details["bic"] == pytest.approx(peer.bic(values), rel=1e-8)


@pytest.mark.parametrize("row_count", [1500, 12_000])
def test_bic_recovers_the_latent_classes(row_count):
    features, classes = make_features(row_count, 6, [2, 3, 4, 5, 6, 6], 4)
    fits = {k: fit_engine(MixedMixtureEngine(k), features) for k in range(2, 7)}
    assert min(fits, key=lambda k: fits[k].details["bic"]) == 4
    assert fits[4].details["converged"] is True
    assert adjusted_rand_score(classes, fits[4].labels) > 0.8


def test_restarts_raise_the_likelihood():
    features = make_features(600, 0, [3] * 10, 8)[0]
    single, restarted = (fit_engine(MixedMixtureEngine(8, count), features) for count in (1, 20))
    assert restarted.details["log_likelihood"] > single.details["log_likelihood"]


@pytest.mark.parametrize("row_count", [300, 3000])
def test_integer_weights_match_repeated_rows(row_count):
    features, engine = make_features(row_count, 3, [3, 4], 3)[0], MixedMixtureEngine(3)
    repeat_counts = np.random.default_rng(0).integers(1, 6, row_count)
    actual = fit_engine(engine, replace(features, weights=repeat_counts.astype(float)))
    expected = fit_engine(engine, replace(features, values=features.values.repeat(repeat_counts, axis=0)))
    assert_array_equal(actual.labels.repeat(repeat_counts), expected.labels)
    for name, value in expected.details.items():
        assert_allclose(actual.details[name], value, rtol=1e-8)


def test_unseen_categories_are_marginalized_like_missing_values():
    features = replace(make_features(400, 1, [3, 3], 2)[0], categories=np.array([0, 4, 3]))
    engine = MixedMixtureEngine(2)
    fitted = fit_engine(engine, features)
    rows = np.array([[0.5, code, 1] for code in (np.nan, 3, 4, 1e30, -1)] + [[np.nan] * 3, [1e100, 0, 0]])
    probabilities = predict_rows(engine, fitted.state, rows).probabilities
    assert_array_equal(probabilities[1:5], probabilities[[0] * 4])
    assert_allclose(probabilities[5], fitted.details["weights"])
    assert_allclose(probabilities.sum(axis=1), 1)


def test_flag_is_modeled_like_two_categories():
    features, engine = make_features(500, 2, [2, 2, 3], 2)[0], MixedMixtureEngine(2)
    expected = fit_engine(engine, features)
    actual = fit_engine(engine, replace(features, categories=np.array([0, 0, 0, 0, 3])))
    assert_array_equal(actual.labels, expected.labels)
    assert actual.details["bic"] == pytest.approx(expected.details["bic"])
    assert_allclose(actual.details["centers"][:, 2], expected.state["level_probabilities"][1])


def test_flag_with_each_value_in_a_different_task_is_two_valued():
    values = np.zeros((300_000, 3))
    values[150_000:, 0], values[:, 1], values[-1, 1] = 1, np.arange(300_000) // 200_000, 2
    fitted = fit_engine(MixedMixtureEngine(1), Features.from_numeric(values))
    assert fitted.state["level_counts"].tolist() == [2, 0, 1]


def test_constant_and_empty_columns_are_ignored():
    features, engine = make_features(500, 3, [3], 3)[0], MixedMixtureEngine(3)
    values = np.column_stack([features.values, np.full((500, 3), [0.1, np.nan, np.nan])])
    actual = fit_engine(engine, Features(values, np.array([0, 0, 0, 3, 0, 0, 2])))
    expected = fit_engine(engine, features)
    assert_array_equal(actual.labels, expected.labels)
    assert actual.details["bic"] == pytest.approx(expected.details["bic"])
    assert_array_equal(actual.details["centers"][:, 4:], np.full((3, 3), [0.1, np.nan, np.nan]))


@pytest.mark.parametrize("regularization", [0, 1e-3])
@pytest.mark.parametrize("value_count", [2, 3, 5])
def test_few_valued_noise_column_does_not_decide_the_clusters(value_count, regularization):
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=900)
    values = np.column_stack([rng.normal(size=900) + 12 * classes, rng.integers(value_count, size=900)])
    fitted = fit_engine(MixedMixtureEngine(3, regularization=regularization), Features.from_numeric(values))
    assert adjusted_rand_score(classes, fitted.labels) == 1


@pytest.mark.parametrize(("scale", "shift"), [(1e-90, 0), (1e90, 0), (1, 1.7e9)])
def test_invariant_to_scale_and_translation(scale, shift):
    features, engine = make_features(400, 3, [4], 3, missing_fraction=0)[0], MixedMixtureEngine(3)
    values = features.values * [scale, scale, scale, 1] + [shift, shift, shift, 0]
    original, transformed = fit_engine(engine, features), fit_engine(engine, replace(features, values=values))
    assert_array_equal(transformed.labels, original.labels)
    expected = original.details["log_likelihood"] - 3 * np.log(scale)
    assert transformed.details["log_likelihood"] == pytest.approx(expected)


def test_scaling_does_not_change_the_reported_likelihood():
    values = make_features(500, 3, [2, 2, 3], 3)[0].values * [1, 10, 100, 1, 7, 1]
    table = pd.DataFrame(values, columns=list("abcdef")).astype({"f": "category"})
    with covey.Client.local() as client:
        unscaled, scaled = (
            client.fit(table, covey.MixedMixture(3), scale=mode) for mode in ("none", "standard")
        )
        assert_array_equal(scaled.predict(table).labels, unscaled.labels)
    assert scaled.bic == pytest.approx(unscaled.bic)
    assert scaled.log_likelihood == pytest.approx(unscaled.log_likelihood)


def test_distinct_rows_outside_the_sample_are_found():
    values = np.zeros((100_000, 1))
    values[[5, 99_000], 0] = 1, 2
    features = Features(values, np.array([3]))
    assert fit_engine(MixedMixtureEngine(3), features).details["weights"].shape == (3,)
    with pytest.raises(InvalidArgument, match="3 distinct rows") as error:
        fit_engine(MixedMixtureEngine(4), features)
    assert error.value.parameter == "k"


@pytest.mark.parametrize(
    ("name", "k", "min_ari"), [("soybean_small", 4, 0.99), ("vote", 2, 0.5), ("mushroom", 2, 0.6)]
)
def test_recovers_the_classes_of_public_tables(name, k, min_ari):
    table, classes = public_data.load_frame(f"categorical/{name}.csv")
    with covey.Client.local() as client:
        assert adjusted_rand_score(classes, client.fit(table, covey.MixedMixture(k)).labels) > min_ari


def test_thread_count_invariance_and_memory_estimate():
    features = make_features(60_000, 3, [3, 200], 9)[0]
    features, engine = (
        replace(features, values=features.values.astype(np.float32)),
        MixedMixtureEngine(9, 2, max_iterations=3),
    )
    original_values, expected = features.values.copy(), fit_engine(engine, features, thread_count=1)
    tracemalloc.start()
    actual = fit_engine(engine, features, thread_count=8)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_equal(asdict(actual), asdict(expected))
    assert_array_equal(features.values, original_values)
    assert peak_bytes <= engine.estimate_memory(*features.values.shape)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("k", 0),
        ("restarts", 0),
        ("regularization", -1),
        ("max_iterations", 0),
        ("tolerance", np.nan),
        ("seed", -1),
    ],
)
def test_invalid_parameter_is_named(name, value):
    with pytest.raises(InvalidArgument, match=name) as error:
        MixedMixtureEngine(**{"k": 2, name: value})
    assert error.value.parameter == name


def test_invalid_input_cancellation_and_corrupt_state_raise():
    features, engine = make_features(100, 2, [3, 3], 2)[0], MixedMixtureEngine(2)
    with pytest.raises(InvalidArgument, match="every value is missing"):
        fit_engine(engine, Features.from_numeric(np.full((3, 2), np.nan)))
    with pytest.raises(Cancelled):
        fit_engine(engine, features, cancelled=True)
    with pytest.raises(ResourceExhausted, match="1,000,003 categories"):
        fit_engine(engine, replace(features, categories=np.array([0, 0, 3, 10**6])), memory_limit=10**8)
    state = fit_engine(engine, features).state
    with pytest.raises(InvalidArgument, match="4 columns"):
        predict_rows(engine, state, np.ones((1, 3)))
    corruptions = [(name, array[:1]) for name, array in state.items()]
    corruptions += [(name, array * np.nan) for name, array in state.items() if name != "thresholds"]
    corruptions += [
        ("level_counts", np.array(counts)) for counts in ([0, 0, 3, 4], [0, 0, 7, -1], [0, 0, 0, 6])
    ]
    for name, array in corruptions:
        with pytest.raises(InvalidArgument) as error:
            engine.create_predictor({**state, name: array})
        assert error.value.reason == Reason.INVALID_MODEL
