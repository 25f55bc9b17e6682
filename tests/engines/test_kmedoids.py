"""The k-medoids engine, against brute-force swaps and the `kmedoids` package."""

import tracemalloc

import kmedoids
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from covey.errors import Cancelled, InvalidArgument, Reason, ResourceExhausted
from covey_service.engines.kmedoids import KMedoidsEngine
from covey_service.engines.kmedoids.distances import create_distance_source
from covey_service.engines.kmedoids.fasterpam import run_fasterpam
from covey_service.neighbors.metrics import CATEGORICAL_METRICS, METRIC_CODES, FittedMetric
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit import public_data
from testkit.generators import make_blobs, make_duplicated_rows
from tests.reference import kmedoids as reference
from tests.reference.distances import compute_pairwise_distances


def fit_engine(values, *args, execution=None, **kwargs):
    data = Features.from_numeric(np.array(values, float).reshape(len(values), -1))
    return KMedoidsEngine(*args, **kwargs).fit(data, execution or ExecutionContext())


def make_features(metric, row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    values, categories = rng.normal(size=(row_count, column_count)), np.zeros(column_count, np.int64)
    if metric in CATEGORICAL_METRICS:
        categorical_count = column_count if metric == "hamming" else column_count // 2
        values[:, :categorical_count], categories[:categorical_count] = (
            rng.integers(4, size=(row_count, categorical_count)),
            4,
        )
        values[rng.random(values.shape) < 0.1] = np.nan
        values[-1] = np.nan
    return Features(values, categories)


def optimize_medoids(values, metric, initial_medoids):
    medoids, execution = np.array(initial_medoids), ExecutionContext()
    run_fasterpam(
        create_distance_source(METRIC_CODES[metric], values, execution), medoids, np.empty(0), execution
    )
    return medoids.tolist()


@pytest.mark.parametrize("k", [1, 2, 7])
@pytest.mark.parametrize("column_count", [4, 50])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_swaps_match_reference(metric, column_count, k):
    data = make_features(metric, 70, column_count, seed=k)
    values = FittedMetric.from_features(metric, data).transform_rows(data.values)
    assert optimize_medoids(values, metric, range(k)) == reference.run_fasterpam(
        compute_pairwise_distances(metric, data.values), range(k)
    )


@pytest.mark.parametrize(("row_count", "column_count", "k"), [(2100, 3, 12), (1500, 60, 5), (600, 8, 60)])
def test_cost_matches_kmedoids_package(row_count, column_count, k):
    values = make_blobs(row_count, column_count, 9)
    expected = kmedoids.fasterpam(cdist(values, values), np.arange(k), n_cpu=1)
    medoids = optimize_medoids(values, "euclidean", range(k))
    assert cdist(values[medoids], values).min(0).sum() == pytest.approx(expected.loss, rel=1e-12)


@pytest.mark.parametrize(("name", "k"), [("uci/seeds.csv", 3), ("shapes/fcps_hepta.csv", 7)])
def test_medoids_match_kmedoids_package_on_real_data(name, k):
    values, _ = public_data.load_matrix(name)
    expected = kmedoids.fasterpam(cdist(values, values), k, random_state=0, n_cpu=1)
    assert fit_engine(values, k).details["medoids"].tolist() == sorted(expected.medoids)


@pytest.mark.parametrize("column_count", [6, 50])
@pytest.mark.parametrize("metric", [name for name in METRIC_CODES if name != "haversine"])
def test_fit_is_local_optimum_and_predict_reproduces_labels(metric, column_count, execution):
    data = make_features(metric, 45, column_count, seed=1)
    original_values, engine = data.values.copy(), KMedoidsEngine(4, metric)
    fitted = engine.fit(data, execution)
    distances = compute_pairwise_distances(metric, data.values, data.categories)
    medoids = fitted.details["medoids"].tolist()
    assert fitted.details["inertia"] == pytest.approx(reference.compute_cost(distances, medoids))
    eligible_rows = np.flatnonzero(np.isnan(data.values).mean(axis=1) <= 0.5)
    medoid_indices = np.searchsorted(eligible_rows, medoids).tolist()
    assert (
        reference.run_fasterpam(distances[np.ix_(eligible_rows, eligible_rows)], medoid_indices)
        == medoid_indices
    )
    np.testing.assert_array_equal(fitted.details["centers"], data.values[medoids])
    predicted = engine.create_predictor(fitted.state)(data.values, execution)
    np.testing.assert_array_equal(predicted.labels, fitted.labels)
    np.testing.assert_allclose(predicted.distances, distances[medoids].min(0), atol=1e-12)
    np.testing.assert_array_equal(data.values, original_values)


@pytest.mark.parametrize("sample", [None, 300])
def test_thread_count_invariance(sample):
    values = make_duplicated_rows(3000, 5, 8)
    first, *others = (
        fit_engine(values, 8, sample=sample, execution=ExecutionContext(thread_count))
        for thread_count in (1, 2, 8)
    )
    for other in others:
        np.testing.assert_equal((other.labels, other.details), (first.labels, first.details))


def test_clara_approximates_exact_cost_over_all_rows():
    values = make_blobs(3000, 4, 5)
    exact, sampled = fit_engine(values, 5), fit_engine(values, 5, sample=400)
    distances = cdist(values[sampled.details["medoids"]], values)
    np.testing.assert_array_equal(sampled.labels, distances.argmin(0))
    assert sampled.details["inertia"] == pytest.approx(distances.min(0).sum())
    assert sampled.details["inertia"] < 1.05 * exact.details["inertia"]
    np.testing.assert_equal(fit_engine(values, 5, sample=10**9).details, exact.details)


def test_sampling_finds_rare_distinct_rows():
    assert fit_engine([0] * 5000 + [1, 2], 3, sample=10).details["inertia"] == 0


@pytest.mark.parametrize(("shape", "memory_limit"), [((60_000, 1), 2**40), ((3000, 100), 50_000_000)])
def test_large_table_is_rejected_unless_sampled(shape, memory_limit):
    values, execution = make_blobs(*shape, 2), ExecutionContext(memory_limit=memory_limit)
    with pytest.raises(ResourceExhausted, match="set sample") as error:
        fit_engine(values, 2, execution=execution)
    assert error.value.parameter == "sample"
    assert len(fit_engine(values, 2, sample=100, execution=execution).labels) == len(values)


@pytest.mark.parametrize(
    ("shape", "engine"),
    [
        ((2000, 3), KMedoidsEngine(200)),
        ((1500, 20), KMedoidsEngine(3, "gower")),
        ((50_000, 8), KMedoidsEngine(3, "cosine", sample=200)),
    ],
)
def test_memory_estimate_is_upper_bound(shape, engine, execution):
    data = Features.from_numeric(make_blobs(*shape, 3, np.float32))
    fit_engine(np.eye(3, 64), 2)
    tracemalloc.start()
    engine.fit(data, execution)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= engine.estimate_memory(*shape) <= 3 * peak


@pytest.mark.parametrize(("k", "sample"), [(5, None), (9, None), (5, 5)])
def test_error_reports_distinct_row_count(k, sample):
    with pytest.raises(InvalidArgument, match="only 4 distinct rows"):
        fit_engine([(0, 0), (1, 1), (1, 1), (1, 0), (0, 1), (-0.0, 0)], k, sample=sample)


def test_no_empty_cluster_when_missing_values_give_zero_distances():
    for seed in range(6):
        assert fit_engine([(1, np.nan), (1, 2), (1, 3)], 3, "hamming", seed=seed).labels.tolist() == [0, 1, 2]


def test_minimum_and_maximum_k():
    assert fit_engine([1, 4, 5], 3).labels.tolist() == [0, 1, 2]
    assert fit_engine([1, 4, 5], 1).details["medoids"].tolist() == [1]
    assert fit_engine([7], 1).details["inertia"] == 0


@pytest.mark.parametrize(("scale", "shift"), [(1e-99, 0), (1e95, 0), (1, 1.8e9)])
def test_invariant_to_scale_and_translation(scale, shift, execution):
    values = np.array([[0.0], [1], [3], [20], [21], [23]]) * scale + shift
    fitted = fit_engine(values, 2)
    assert fitted.details["medoids"].tolist() == [1, 4]
    assert fitted.details["inertia"] / scale == pytest.approx(6)
    predicted = KMedoidsEngine(2).create_predictor(fitted.state)(values, execution)
    np.testing.assert_allclose(predicted.distances / scale, [1, 0, 2] * 2)


def test_extreme_outlier_does_not_round_away_swap_gains():
    assert fit_engine([*range(101), 1e30], 2).details["medoids"].tolist() == [50, 101]


@pytest.mark.parametrize("invalid", [{"k": 0}, {"k": 10**12}, {"metric": "l3"}, {"sample": 2}, {"seed": -1}])
def test_invalid_parameter_is_named(invalid):
    with pytest.raises(InvalidArgument, match=f"^{next(iter(invalid))} ") as error:
        KMedoidsEngine(**{"k": 3, **invalid})
    assert error.value.parameter in invalid


@pytest.mark.parametrize(
    "corruption", [{"centers": np.ones((3, 1))}, {"ranges": np.ones((2, 2))}, {"ranges": np.zeros((2, 1))}]
)
def test_corrupt_state_is_rejected(corruption):
    with pytest.raises(InvalidArgument, match=next(iter(corruption))) as error:
        KMedoidsEngine(2, "gower").create_predictor(fit_engine([1, 2, 3], 2, "gower").state | corruption)
    assert error.value.reason == Reason.INVALID_MODEL


def test_cancelled_fit_raises():
    with pytest.raises(Cancelled):
        fit_engine(make_blobs(500, 2, 3), 3, execution=ExecutionContext(cancelled=True))


def test_mostly_missing_row_is_not_a_medoid(execution):
    rng = np.random.default_rng(0)
    groups, noise_category = np.arange(200) % 2, np.arange(200) // 2 % 2
    values = np.column_stack([noise_category, groups[:, None] + rng.normal(0, 0.2, (200, 4))])
    values[[0, 2], 1:] = np.nan  # each is at distance 0 from half of the table
    fitted = KMedoidsEngine(2, "gower").fit(Features(values, np.array([2, 0, 0, 0, 0])), execution)
    assert not {0, 2} & set(fitted.details["medoids"])
    assert len(set(zip(fitted.labels[3:], groups[3:]))) == 2
