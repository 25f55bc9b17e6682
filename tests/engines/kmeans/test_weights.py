"""Row weights in k-means and bisecting k-means, against repeated rows, a reference and scikit-learn."""

import tracemalloc
from dataclasses import asdict

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from covey_service.engines.bisecting import BisectingKMeansEngine
from covey_service.engines.kmeans import KMeansEngine
from covey_service.engines.kmeans.row_view import create_row_view
from covey_service.engines.kmeans.sampling import draw_rows, normalize_weights, sample_stratified
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit.generators import make_blobs, make_separated_blobs
from tests.reference import kmeans as reference

ENGINES = [KMeansEngine(6), KMeansEngine(6, "k-means++", metric="cosine"), BisectingKMeansEngine(6)]


def fit_engine(engine, values, weights=None, **execution_options):
    features = Features(values, np.zeros(values.shape[1], np.int64), weights)
    return engine.fit(features, ExecutionContext(**execution_options))


def assert_matches_repeated_rows(engine, values, repeat_counts):
    actual = fit_engine(engine, values, repeat_counts.astype(float))
    expected = fit_engine(engine, values.repeat(repeat_counts, axis=0))
    assert adjusted_rand_score(actual.labels.repeat(repeat_counts), expected.labels) == 1
    assert actual.details["inertia"] == pytest.approx(expected.details["inertia"], rel=1e-9)
    assert actual.details.get("iterations") == expected.details.get("iterations")
    return actual, expected


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "hamming"])
@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
@pytest.mark.parametrize(("row_count", "max_weight"), [(300, 4), (300, 400), (9000, 9)])
def test_seeded_fit_matches_repeated_rows(metric, init, row_count, max_weight):
    for seed in range(2):
        values = make_blobs(row_count, 4, 9, seed=seed)
        values = values.round() if metric == "hamming" else values
        repeat_counts = np.random.default_rng(seed).integers(1, max_weight, row_count)
        assert_matches_repeated_rows(
            KMeansEngine(7, init, restarts=2, metric=metric, seed=seed), values, repeat_counts
        )


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "hamming"])
@pytest.mark.parametrize("center_rows", [[0, 1, 2, 3], [0, 0, 0, 1]], ids=["distinct", "empty clusters"])
@pytest.mark.parametrize("max_iterations", [1, 300])
def test_given_centers_match_repeated_rows(metric, center_rows, max_iterations):
    values = make_blobs(500, 11, 4, np.float32)
    values = values.round() if metric == "hamming" else values
    engine = KMeansEngine(centers=values[center_rows], metric=metric, max_iterations=max_iterations)
    actual, expected = assert_matches_repeated_rows(
        engine, values, np.random.default_rng(0).integers(1, 6, 500)
    )
    assert_allclose(actual.details["centers"], expected.details["centers"], atol=1e-10)


@pytest.mark.parametrize("split", ["variance", "size"])
@pytest.mark.parametrize(("row_count", "max_weight"), [(200, 4), (200, 600), (9000, 9)])
def test_bisecting_matches_repeated_rows(split, row_count, max_weight):
    repeat_counts = np.random.default_rng(1).integers(1, max_weight, row_count)
    actual, expected = assert_matches_repeated_rows(
        BisectingKMeansEngine(8, split), make_blobs(row_count, 3, 8), repeat_counts
    )
    for name, value in expected.details.items():
        assert_allclose(actual.details[name], value, atol=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_fractional_weights_match_reference_and_scikit_learn(seed):
    values, weights = make_blobs(800, 5, 6, seed=seed), np.random.default_rng(seed).lognormal(0, 2, 800)
    actual = fit_engine(KMeansEngine(centers=values[:6], tolerance=0), values, weights)
    labels, centers = reference.run_lloyd(values, values[:6], weights=weights)
    assert_array_equal(actual.labels, labels)
    assert_allclose(actual.details["centers"], centers, atol=1e-10)
    peer = sklearn.cluster.KMeans(6, init=values[:6], tol=0).fit(values, sample_weight=weights)
    assert_array_equal(actual.labels, peer.labels_)
    assert actual.details["inertia"] == pytest.approx(peer.inertia_, rel=1e-9)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_weight_scale_changes_only_the_inertia(engine, scale):
    values, weights = make_blobs(600, 3, 6), np.random.default_rng(0).random(600)
    original, scaled = fit_engine(engine, values, weights), fit_engine(engine, values, weights * scale)
    assert adjusted_rand_score(original.labels, scaled.labels) == 1
    assert scaled.details["inertia"] / scale == pytest.approx(original.details["inertia"])


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_extreme_weight_ratios_give_weighted_means(init):
    values, weights = (
        make_separated_blobs(3000, 2, 5),
        10 ** np.random.default_rng(0).uniform(-150, 150, 3000),
    )
    fitted = fit_engine(KMeansEngine(5, init, tolerance=0), values, weights)
    assert_array_equal(fitted.labels, reference.find_nearest_centers(values, fitted.details["centers"])[0])
    for label, center in enumerate(fitted.details["centers"]):
        is_member = fitted.labels == label
        assert_allclose(center, np.average(values[is_member], axis=0, weights=weights[is_member]), atol=1e-5)


def test_fractional_weights_are_drawn_proportionally():
    weights, rng = normalize_weights(np.tile([0.1, 0.2, 0.7], 2000))[0], np.random.default_rng(0)
    view = create_row_view(np.zeros((6000, 1)), weights=weights)
    sample = sample_stratified(view, 5000, rng)
    assert_allclose(np.bincount(sample.row_indices % 3, sample.weights) / 5000, [0.1, 0.2, 0.7], atol=0.02)
    assert_allclose(np.bincount(draw_rows(view, 5000, rng) % 3) / 5000, [0.1, 0.2, 0.7], atol=0.02)


@pytest.mark.parametrize("engine", ENGINES)
def test_thread_count_invariance_and_memory_estimate(engine):
    values, weights = make_blobs(70_000, 2, 6), np.random.default_rng(0).random(70_000)
    expected = fit_engine(engine, values, weights, thread_count=1)
    tracemalloc.start()
    actual = fit_engine(engine, values, weights, thread_count=4)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_equal(asdict(actual), asdict(expected))
    assert peak_bytes <= engine.estimate_memory(*values.shape)
