"""DBSCAN against the reference implementation, scikit-learn and ELKI."""

import tracemalloc

import numpy as np
import pytest
from sklearn.cluster import DBSCAN
from sklearn.metrics import pairwise_distances

from covey.errors import Cancelled, InvalidArgument
from covey_service.engines.dbscan import DbscanEngine
from covey_service.neighbors import kdtree, prefilter
from covey_service.neighbors.haversine import EARTH_RADIUS_KM
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit import public_data
from tests.reference import dbscan as reference

METRICS = ("euclidean", "cosine", "haversine", "manhattan", "hamming", "gower")


def fit_dbscan(values, eps, min_points, thread_count=2):
    return DbscanEngine(eps, min_points).fit(
        Features.from_numeric(values), ExecutionContext(thread_count=thread_count)
    )


def predict_dbscan(fitted, eps, values):
    return DbscanEngine(eps).create_predictor(fitted.state)(values, ExecutionContext())


def make_random_case(seed):
    """Return rounded values with duplicate rows, so that many pairs lie at exactly eps."""
    rng = np.random.default_rng(seed)
    row_count, column_count = rng.choice([1, 7, 65, 300, 900]), rng.choice([1, 2, 3, 5, 9, 20])
    centers = rng.normal(0, 3, (4, column_count))
    values = (centers[rng.integers(4, size=row_count)] + rng.normal(size=(row_count, column_count))).round(
        seed % 2
    )
    values = values[rng.integers(max(1, row_count // rng.choice([1, 1, 100])), size=row_count)]
    min_points = int(rng.choice([1, 2, 4, 10, 150]))
    core_distances = np.sort(reference.compute_squared_distances(values, values))[
        :, min(min_points, row_count - 1)
    ]
    eps = float(np.sqrt(rng.choice(core_distances))) or 1.0
    return values.astype(rng.choice([np.float32, np.float64])), eps, min_points


@pytest.mark.parametrize("seed", range(120))
def test_fit_and_predict_equal_reference(seed):
    values, eps, min_points = make_random_case(seed)
    labels, is_core = reference.fit_dbscan(values, eps, min_points)
    original_values = values.copy()
    fitted = fit_dbscan(values, eps, min_points)
    np.testing.assert_array_equal(fitted.labels, labels)
    np.testing.assert_array_equal(fitted.state["cores"], values[is_core])
    np.testing.assert_array_equal(values, original_values)
    np.testing.assert_array_equal(predict_dbscan(fitted, eps, values).labels, labels)
    queries = values[:50] + np.random.default_rng(seed).integers(-1, 2, values[:50].shape)
    prediction = predict_dbscan(fitted, eps, queries)
    np.testing.assert_array_equal(
        (prediction.labels, prediction.distances),
        reference.predict_dbscan(values[is_core], labels[is_core], eps, queries),
    )


@pytest.mark.parametrize("offset", [0, 40, 1e4, 1e30])
def test_prefilter_keeps_pairs_at_exactly_eps(offset, execution):
    values = np.random.default_rng(0).integers(0, 3, (1200, 10)).astype(float)
    values[:200, :5] += offset
    assert len(prefilter.build_prefilter(kdtree.build_tree(values, 64, execution), 2.0, execution))
    np.testing.assert_array_equal(fit_dbscan(values, 2.0, 9).labels, reference.fit_dbscan(values, 2.0, 9)[0])


@pytest.mark.parametrize(
    ("name", "eps", "min_points", "row_count"),
    [("shapes/chameleon_t4_8k.csv", 8, 15, None), ("large/letter.csv", 3, 8, 4000)],
)
def test_agrees_with_scikit_learn_on_real_data(name, eps, min_points, row_count):
    values = public_data.load_matrix(name)[0][:row_count]
    expected = DBSCAN(eps, min_samples=min_points, algorithm="kd_tree").fit(values)
    fitted = fit_dbscan(values, eps, min_points)
    np.testing.assert_array_equal(fitted.state["labels"], expected.labels_[expected.core_sample_indices_])
    np.testing.assert_array_equal(fitted.labels < 0, expected.labels_ < 0)


def test_cluster_sizes_match_elki():
    values = public_data.load_matrix("elki/3clusters-and-noise-2d.csv")[0]
    assert sorted(np.bincount(fit_dbscan(values, 0.04, 20).labels + 1)) == [29, 50, 101, 150]


@pytest.mark.parametrize(("shape", "eps"), [((150_000, 2), 0.012), ((6000, 12), 2.0)])
def test_labels_are_independent_of_thread_count(shape, eps):
    values = np.random.default_rng(0).normal(size=shape)
    expected_labels, *other_labels = (
        fit_dbscan(values, eps, 4, thread_count).labels for thread_count in (1, 2, 8)
    )
    assert expected_labels.max() > 5
    assert all(np.array_equal(expected_labels, labels) for labels in other_labels)


def test_dense_blobs_take_linear_memory():
    rng = np.random.default_rng(0)
    blob_labels = np.repeat(np.arange(12), 15_000)
    values = rng.normal(0, 15, (len(blob_labels), 2)) + 1000 * blob_labels[:, None]
    fit_dbscan(values[:10], 40, 10)
    tracemalloc.start()
    labels = fit_dbscan(values, 40, 10).labels
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(labels, blob_labels)
    assert peak_bytes <= DbscanEngine(40, 10).estimate_memory(*values.shape)


def test_heavily_duplicated_rows():
    values = np.random.default_rng(0).integers(0, 3, (300_000, 1)).astype(float)
    labels = fit_dbscan(values, 0.5, 1000).labels
    assert len(set(zip(labels.tolist(), values[:, 0].tolist()))) == labels.max() + 1 == 3
    middle_core_fit = fit_dbscan(values, 1, 250_000)
    assert (middle_core_fit.labels == 0).all()
    assert (middle_core_fit.state["cores"] == 1).all()


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1.7e9), (1e-200, 0), (1e90, 0)])
def test_predict_returns_nearest_core_label_or_noise(scale, shift):
    fitted = fit_dbscan(np.array([[0], [0.1], [0.2]]) * scale + shift, 0.15 * scale, 2)
    prediction = predict_dbscan(fitted, 0.15 * scale, np.array([[0.25], [5]]) * scale + shift)
    assert prediction.labels.tolist() == [0, -1]
    np.testing.assert_allclose(prediction.distances, np.array([0.05, 4.8]) * scale, rtol=1e-4)


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("eps", 0),
        ("eps", -1),
        ("eps", np.nan),
        ("eps", np.inf),
        ("min_points", 0),
        ("min_points", 2**70),
        ("metric", "chebyshev"),
    ],
)
def test_invalid_parameter_is_named_in_error(parameter, value):
    with pytest.raises(InvalidArgument, match=parameter) as error:
        DbscanEngine(**{"eps": 1, parameter: value})
    assert error.value.parameter == parameter


def test_inconsistent_state_is_rejected():
    with pytest.raises(InvalidArgument, match="labels"):
        DbscanEngine(1).create_predictor({"cores": np.zeros((3, 2)), "labels": np.zeros(2, np.int64)})


@pytest.mark.parametrize("metric", METRICS)
def test_stops_when_cancelled(metric):
    with pytest.raises(Cancelled):
        DbscanEngine(1, metric=metric).fit(
            Features.from_numeric(np.ones((9, 2))), ExecutionContext(cancelled=True)
        )


def fit_features(engine, values, weights=None, categories=None, thread_count=2):
    categories = np.zeros(values.shape[1], np.int64) if categories is None else categories
    return engine.fit(Features(values, categories, weights), ExecutionContext(thread_count=thread_count))


def make_metric_case(metric, row_count=1500):
    """Return an engine and rows that give several clusters, border rows and noise."""
    rng = np.random.default_rng(0)
    if metric == "haversine":  # clusters at both poles, and across the antimeridian
        latitudes = np.clip(rng.choice([-90, 0, 40, 90], row_count) + rng.normal(0, 3, row_count), -90, 90)
        longitudes = rng.normal(0, np.where(np.abs(latitudes) > 70, 300, 3)) % 360 - 180
        return DbscanEngine(90, 8, metric), np.column_stack([latitudes, longitudes])
    values = rng.normal(0, 4, (6, 10))[rng.integers(6, size=row_count)] + rng.normal(size=(row_count, 10))
    eps = {"euclidean": 2.4, "cosine": 0.02, "manhattan": 6, "hamming": 0.3, "gower": 0.04}[metric]
    return DbscanEngine(eps, 8, metric), values.round() if metric == "hamming" else values


@pytest.mark.parametrize("metric", ["manhattan", "hamming", "gower"])
@pytest.mark.parametrize("seed", range(30))
def test_tile_metrics_equal_reference(metric, seed, execution):
    values, _, min_points = make_random_case(seed)
    rng = np.random.default_rng(seed)
    categories = np.zeros(values.shape[1], np.int64)
    if metric != "manhattan":
        categories[0], values[:, 0] = 3, rng.integers(3, size=len(values))
        values[(rng.random(values.shape) < 0.2) & (rng.random(values.shape[1]) < seed % 3 / 2)] = np.nan
    weights = rng.integers(1, 12, len(values)) / 4 if seed % 4 == 0 else None
    distances = reference.compute_tile_distances(metric, values, categories)
    eps = float(rng.choice(np.sort(distances)[:, min(min_points, len(values) - 1)])) or 0.01
    expected_labels, is_core = reference.fit_precomputed(distances, eps, min_points, weights)
    engine = DbscanEngine(eps, min_points, metric)
    fitted = fit_features(engine, values, weights, categories)
    np.testing.assert_array_equal(fitted.labels, expected_labels)
    np.testing.assert_array_equal(fitted.state["cores"], values[is_core])
    prediction = engine.create_predictor(fitted.state)(values, execution)
    np.testing.assert_array_equal(prediction.labels, expected_labels)
    np.testing.assert_array_equal(prediction.distances, distances[:, is_core].min(axis=1, initial=np.inf))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("metric", METRICS[:-1])
def test_metrics_and_weights_agree_with_scikit_learn(metric, is_weighted, execution):
    engine, values = make_metric_case(metric)
    weights = np.random.default_rng(1).exponential(size=len(values)) if is_weighted else None
    if metric == "haversine":
        distances = EARTH_RADIUS_KM * pairwise_distances(np.radians(values), metric=metric)
    else:
        distances = pairwise_distances(values, metric=metric)
    expected = DBSCAN(engine.eps, min_samples=8, metric="precomputed").fit(distances, sample_weight=weights)
    core_rows = expected.core_sample_indices_
    fitted = fit_features(engine, values, weights)
    assert fitted.labels.max() > 1
    assert len(core_rows) < np.count_nonzero(fitted.labels >= 0) < len(values)
    np.testing.assert_array_equal(fitted.state["labels"], expected.labels_[core_rows])
    np.testing.assert_array_equal(
        fitted.labels, reference.fit_precomputed(distances, engine.eps, 8, weights)[0]
    )
    prediction = engine.create_predictor(fitted.state)(values, execution)
    np.testing.assert_array_equal(prediction.labels, fitted.labels)
    np.testing.assert_allclose(
        prediction.distances, distances[:, core_rows].min(axis=1), rtol=1e-8, atol=1e-9
    )


@pytest.mark.parametrize("metric", METRICS)
def test_integer_weights_equal_repeated_rows(metric):
    engine, values = make_metric_case(metric)
    repeats = np.random.default_rng(1).choice([1, 2, 3, 20], len(values), p=[0.7, 0.2, 0.09, 0.01])
    labels = fit_features(engine, values, repeats.astype(float)).labels
    assert not np.array_equal(labels, fit_features(engine, values).labels)
    np.testing.assert_array_equal(
        np.repeat(labels, repeats), fit_features(engine, np.repeat(values, repeats, axis=0)).labels
    )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_fractional_and_extreme_weights(metric):
    values = np.repeat([0.0, 10, 20, 30, 40], [1000, 999, 2, 1, 1])[:, None]
    weights = np.concatenate([np.full(1999, 0.001), [0.3, 0.7, 1e30, 1e-30]])
    labels = fit_features(DbscanEngine(1, 1, metric), values, weights).labels
    np.testing.assert_array_equal(labels, np.repeat([0, -1, 1, 2, -1], [1000, 999, 2, 1, 1]))


@pytest.mark.parametrize("metric", METRICS)
def test_metric_is_independent_of_thread_count_and_within_memory_estimate(metric):
    engine, values = make_metric_case(metric, 12_000)
    weights = np.random.default_rng(1).uniform(0.05, 0.3, len(values))
    expected_labels = fit_features(engine, values, weights, thread_count=8).labels
    tracemalloc.start()
    labels = fit_features(engine, values, weights, thread_count=1).labels
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert expected_labels.max() > 1
    np.testing.assert_array_equal(labels, expected_labels)
    assert peak_bytes <= engine.estimate_memory(*values.shape)


@pytest.mark.parametrize(
    ("metric", "eps", "rows"),
    [
        ("haversine", 3, [[0, 179.99], [0, -179.99]]),
        ("haversine", 1e-6, [[90, 0], [90, 135]]),
        ("haversine", 3, [[-89.99, 10], [-89.99, -170]]),
        ("haversine", 30_000, [[33, 20], [-33, -160]]),
        ("cosine", 1, [[3, 0], [0, 5]]),
        ("cosine", 0.5, [[1, 1, 1, 1], [1, 0, 0, 0]]),
        ("cosine", 2, [[1, 1, 1], [-1, -1, -1]]),
    ],
)
def test_pair_on_sphere_is_within_eps(metric, eps, rows):
    assert fit_features(DbscanEngine(eps, 2, metric), np.array(rows, float)).labels.tolist() == [0, 0]


@pytest.mark.parametrize(("metric", "row"), [("haversine", [91, 0]), ("cosine", [0, 0])])
def test_row_outside_metric_domain_is_rejected(metric, row):
    with pytest.raises(InvalidArgument) as error:
        fit_features(DbscanEngine(1, metric=metric), np.array([[1.0, 1.0], row]))
    assert error.value.row == 1


@pytest.mark.parametrize("ranges", [np.zeros((2, 2)), np.ones((2, 3)), np.full((2, 2), np.inf)])
def test_invalid_gower_ranges_are_rejected(ranges):
    state = {"cores": np.zeros((1, 2)), "labels": np.zeros(1, np.int64), "ranges": ranges}
    with pytest.raises(InvalidArgument, match="ranges"):
        DbscanEngine(1, metric="gower").create_predictor(state)
