"""`KMeansEngine` against the reference implementations and scikit-learn."""

import tracemalloc

import numpy as np
import pytest
from sklearn import cluster

from covey.errors import Cancelled, InvalidArgument, Reason
from covey_service.engines.capabilities import ValidatingPredictor
from covey_service.engines.kmeans import KMeansEngine
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit import public_data
from testkit.generators import make_blobs
from tests.reference import kmeans as reference

INIT_METHODS = ["auto", "k-means++", "random"]
METRICS = ["euclidean", "cosine", "hamming"]


def fit_and_verify(values, *arguments, thread_count=2, **options):
    """Fit `values`, and assert the invariants of every fit."""
    engine, execution = KMeansEngine(*arguments, **options), ExecutionContext(thread_count=thread_count)
    original_values = values.copy()
    result = engine.fit(Features.from_numeric(values), execution)
    np.testing.assert_array_equal(values, original_values)
    assert list(np.unique(result.labels)) == list(range(len(result.details["centers"])))
    prediction = engine.create_predictor(result.state)(values, execution)
    np.testing.assert_array_equal(prediction.labels, result.labels)
    exponent = 2 if engine.metric == "euclidean" else 1
    assert result.details["inertia"] == pytest.approx(
        (prediction.distances**exponent).sum(), rel=1e-9, abs=1e-300
    )
    return result


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("row_count", "column_count", "k"), [(30, 2, 2), (900, 3, 12), (500, 17, 5), (200, 130, 3)]
)
@pytest.mark.parametrize("max_iterations", [2, 300])
def test_matches_reference_lloyd(metric, dtype, row_count, column_count, k, max_iterations):
    values = make_blobs(row_count, column_count, 3, dtype)
    initial_centers = values[:k].astype(float)
    result = fit_and_verify(
        values, centers=initial_centers, tolerance=0, metric=metric, max_iterations=max_iterations
    )
    labels, centers = reference.run_lloyd(values, initial_centers, max_iterations, metric == "cosine")
    np.testing.assert_array_equal(result.labels, labels)
    np.testing.assert_allclose(result.details["centers"], centers, atol=1e-12)


@pytest.mark.parametrize("tolerance", [0, 1e-4, 1e-2])
@pytest.mark.parametrize("name", ["shapes/sipu_birch1", "uci/segmentation", "uci/winequality_white"])
def test_matches_scikit_learn(name, tolerance):
    values, _ = public_data.load_matrix(f"{name}.csv")
    values += np.random.default_rng(0).normal(size=values.shape) * 1e-3  # avoids ties, which rounding decides
    initial_centers = values[:: len(values) // 12][:12]
    expected = cluster.KMeans(12, init=initial_centers, n_init=1, tol=tolerance, max_iter=40).fit(values)
    result = fit_and_verify(values, centers=initial_centers, tolerance=tolerance, max_iterations=40)
    np.testing.assert_array_equal(result.labels, expected.labels_)
    assert result.details["inertia"] == pytest.approx(expected.inertia_)


@pytest.mark.parametrize(("metric", "init"), [*zip(METRICS, INIT_METHODS), ("euclidean", "k-means++")])
def test_result_is_bit_identical_for_any_thread_count(metric, init):
    values = make_blobs(60_000, 12, 20).round(0 if metric == "hamming" else 9)
    expected, *results = (
        fit_and_verify(values, 20, init, metric=metric, max_iterations=9, thread_count=count)
        for count in (1, 2, 8)
    )
    for result in results:
        np.testing.assert_array_equal(result.labels, expected.labels)
        np.testing.assert_equal(result.details, expected.details)


def test_float32_is_exact_far_from_the_origin():
    result = fit_and_verify(np.array([[10000], [10000.5], [10010], [10010.5]], np.float32), 2)
    assert result.labels[0] == result.labels[1] != result.labels[2] == result.labels[3]
    assert result.details["inertia"] == 0.25


@pytest.mark.parametrize(("scale", "shift"), [(1, 1.7e9), (2.0**-330, 0), (2.0**-200, 0), (2.0**320, 0)])
def test_labels_are_invariant_to_scale_and_translation(scale, shift):
    values = np.round(make_blobs(2000, 3, 6) * 1024) / 1024
    expected, transformed = fit_and_verify(values, 6), fit_and_verify(values * scale + shift, 6)
    np.testing.assert_array_equal(transformed.labels, expected.labels)
    np.testing.assert_allclose(
        (transformed.details["centers"] - shift) / scale, expected.details["centers"], atol=1e-6
    )


def test_cosine_is_invariant_to_row_norm():
    values = make_blobs(300, 4, 3)
    expected = fit_and_verify(values, 3, metric="cosine")
    np.testing.assert_allclose(np.linalg.norm(expected.details["centers"], axis=1), 1)
    for factors in (np.arange(1.0, 301)[:, None], 1e-99):
        np.testing.assert_array_equal(
            fit_and_verify(values * factors, 3, metric="cosine").labels, expected.labels
        )
    assert fit_and_verify(np.array([[1.0, 0], [-1, 0]]), 1, metric="cosine").details["inertia"] == 2


def test_reassigned_huge_value_does_not_corrupt_incremental_sums():
    values = np.array([[-9e30], [-1e30], [1e30], [9e30], [0.1], [0.2], [0.6], [-3e29], [2e29]])
    result = fit_and_verify(
        values, centers=np.array([[-1.7e31], [-1e30], [0.0], [3e29], [1e31]]), tolerance=0
    )
    means = [values[result.labels == label].mean() for label in range(5)]
    np.testing.assert_allclose(result.details["centers"].ravel(), means)
    values = np.array([[0.1], [0.2], [0.6], [6e29], [1e30]])
    result = fit_and_verify(values, centers=np.array([[0.0], [1.5e30]]), tolerance=0)
    np.testing.assert_allclose(result.details["centers"].ravel(), [0.3, 8e29])


def test_empty_cluster_relocation_matches_scikit_learn():
    values = make_blobs(800, 3, 5)
    initial_centers = np.vstack([values[:5], [[1e3, 0, 0]]])
    expected = cluster.KMeans(6, init=initial_centers, n_init=1, max_iter=3).fit(values)
    np.testing.assert_allclose(
        fit_and_verify(values, centers=initial_centers, max_iterations=3).details["centers"],
        expected.cluster_centers_,
    )


@pytest.mark.parametrize("metric", METRICS)
def test_empty_clusters_are_relocated(metric):
    values = make_blobs(500, 4, 5).round() + 0.5
    result = fit_and_verify(values, centers=np.full((9, 4), 1e3), metric=metric, max_iterations=1)
    assert len(set(result.labels)) == 9


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
@pytest.mark.parametrize("init", INIT_METHODS)
@pytest.mark.parametrize(("k", "copy_count"), [(5, 1), (6, 1), (9, 6000)])
def test_rejects_k_above_the_distinct_row_count(metric, init, k, copy_count):
    values = np.tile([[0, 0], [1, 1], [1, 1], [1, 0], [0, 1]], (copy_count, 1)) * 0.1
    with pytest.raises(InvalidArgument, match="only 4 distinct rows") as raised:
        fit_and_verify(values, k, init, metric=metric)
    assert raised.value.parameter == "k"
    result = fit_and_verify(values, 4, init, metric=metric)
    assert result.details["inertia"] == 0
    assert result.details["iterations"] <= 3


def test_finds_distinct_rows_outside_the_sample():
    values = np.zeros((50_000, 2))
    values[[3, 999, 40_000], 0] = 1, 2, 3
    assert fit_and_verify(values, 4).details["inertia"] == 0


@pytest.mark.parametrize("init", INIT_METHODS)
def test_k_equal_to_one_or_the_row_count(init):
    values = np.array([[1.0], [4], [5]])
    assert sorted(fit_and_verify(values, 3, init).details["centers"].ravel()) == [1, 4, 5]
    assert fit_and_verify(values, 1, init).details["centers"] == pytest.approx(10 / 3)
    assert fit_and_verify(values[:1], 1, init).details["inertia"] == 0


@pytest.mark.parametrize("seed", range(4))
def test_k_modes_matches_reference(seed):
    rng = np.random.default_rng(seed)
    values = rng.choice([-2.5, 0, 0.25, 7, np.nan], (120, 9))
    values[7], values[:, 4] = np.nan, np.nan
    result = fit_and_verify(values, centers=values[:4], metric="hamming")
    labels, centers, inertia = reference.run_k_modes(values, values[:4])
    np.testing.assert_array_equal(result.labels, labels)
    np.testing.assert_array_equal(result.details["centers"], centers)
    assert result.details["inertia"] == pytest.approx(inertia)


def test_k_modes_recovers_the_soybean_classes():
    table, classes = public_data.load_frame("categorical/soybean_small.csv")
    codes = np.column_stack([table[name].factorize()[0] for name in table]).astype(float)
    assert len(set(zip(fit_and_verify(codes, 4, metric="hamming", restarts=10).labels, classes))) == 4


@pytest.mark.parametrize(
    ("options", "parameter", "message"),
    [
        ({"k": 0}, "k", "^k must"),
        ({"k": 2**62}, "k", "^k must"),
        ({"init": "best"}, "init", "^init"),
        ({"restarts": 0}, "restarts", "^restarts"),
        ({"max_iterations": 0}, "max_iterations", "^max_iterations"),
        ({"tolerance": np.nan}, "tolerance", "^tolerance"),
        ({"seed": -1}, "seed", "^seed"),
        ({"metric": "manhattan"}, "metric", "KMedoids"),
        ({"metric": "nearby"}, "metric", "^metric"),
        ({"centers": np.ones((3, 3))}, "k", "centers has 3 rows"),
        ({"centers": np.ones((2, 2))}, "centers", "3 columns"),
        ({"centers": np.full((2, 3), np.nan)}, "centers", "^centers must be finite"),
        ({"centers": np.zeros((2, 3)), "metric": "cosine"}, "centers", "^centers has a row of zeros"),
    ],
)
def test_rejects_invalid_parameters(options, parameter, message):
    with pytest.raises(InvalidArgument, match=message) as raised:
        fit_and_verify(np.eye(3), **{"k": 2} | options)
    assert raised.value.parameter == parameter


@pytest.mark.parametrize(
    "centers", [np.ones(3), np.ones((0, 3)), np.ones((2, 3), int), np.full((2, 3), np.inf)]
)
def test_rejects_invalid_state(centers):
    with pytest.raises(InvalidArgument, match="centers") as raised:
        KMeansEngine(2).create_predictor({"centers": centers})
    assert raised.value.reason == Reason.INVALID_MODEL


def test_only_the_euclidean_predictor_validates_values():
    predictors = [
        KMeansEngine(3, metric=metric).create_predictor({"centers": np.eye(3)}) for metric in METRICS
    ]
    is_validating = [
        isinstance(predictor, ValidatingPredictor) and predictor.checks_values for predictor in predictors
    ]
    assert is_validating == [True, False, False]


@pytest.mark.parametrize("metric", METRICS)
def test_cancellation_stops_a_running_fit(metric):
    class CancelOnKMeansProgress(ExecutionContext):
        def report_progress(self, stage, *counts):
            super().report_progress(stage, *counts)
            self.cancel()

    with pytest.raises(Cancelled):
        KMeansEngine(9, metric=metric).fit(
            Features.from_numeric(make_blobs(100_000, 9, 9).round() + 0.5), CancelOnKMeansProgress()
        )


@pytest.mark.parametrize(
    ("metric", "init"), [*zip(METRICS, INIT_METHODS), ("hamming", "auto"), ("cosine", "auto")]
)
@pytest.mark.parametrize(
    ("row_count", "column_count", "k"), [(40_000, 2, 5), (300, 500, 100), (9000, 40, 30)]
)
def test_memory_estimate_bounds_peak_allocation(metric, init, row_count, column_count, k, execution):
    data = Features.from_numeric(make_blobs(row_count, column_count, k, np.float32))
    engine = KMeansEngine(k, init, metric=metric, restarts=2, max_iterations=2)
    engine.fit(data, execution)  # loads the kernels
    tracemalloc.start()
    engine.fit(data, execution)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes <= engine.estimate_memory(row_count, column_count)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("seed", range(3))
def test_moved_center_bounds_preserve_exact_labels(metric, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(3000, 4)) @ rng.normal(size=(4, 110)) + rng.normal(size=(3000, 110))
    result = fit_and_verify(values, 40, centers=values[:40], tolerance=0.0, metric=metric)
    assert result.details["iterations"] > 15  # enough for most centers to become stationary
    points = reference.normalize_rows(values) if metric == "cosine" else values
    np.testing.assert_array_equal(
        result.labels, reference.find_nearest_centers(points, result.details["centers"])[0]
    )
    if metric == "euclidean":
        expected = cluster.KMeans(40, init=values[:40], n_init=1, tol=0).fit(values)
        np.testing.assert_array_equal(result.labels, expected.labels_)
        assert result.details["iterations"] in (expected.n_iter_, expected.n_iter_ - 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("outlier_slice", [slice(0, None, 2), slice(5, None, 300)])
def test_labels_are_exact_with_high_dimensional_outliers(dtype, outlier_slice):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1500, 3)) @ rng.normal(size=(3, 140)) + rng.normal(size=(1500, 140))
    values[outlier_slice] += 300
    values = values.astype(dtype)
    for max_iterations in (2, 9, 100):
        result = fit_and_verify(
            values, 40, centers=values[:40].astype(float), tolerance=0.0, max_iterations=max_iterations
        )
        expected = reference.find_nearest_centers(values.astype(float), result.details["centers"])[0]
        np.testing.assert_array_equal(result.labels, expected)
