"""Agglomerative clustering against the linkages' definitions and SciPy."""

import tracemalloc

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist

from covey.errors import Cancelled, InvalidArgument, ResourceExhausted
from covey_service.engines.agglomerative import AgglomerativeEngine, matrix
from covey_service.engines.agglomerative.linkages import LINKAGE_CODES
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit import generators, public_data
from tests.reference import agglomerative as reference
from tests.reference.distances import compute_pairwise_distances

SCIPY_LINKAGES = [linkage for linkage in LINKAGE_CODES if linkage != "group_average"]
ANY_METRIC_LINKAGES = ["single", "complete", "average", "group_average"]


def fit_engine(values, *arguments, execution=None, **options):
    values = np.array(values, float).reshape(len(values), -1).copy()
    return AgglomerativeEngine(*arguments, **options).fit(
        Features.from_numeric(values), execution or ExecutionContext()
    )


def fit_linkage_matrix(values, *arguments, **options):
    return fit_engine(values, *arguments, **options).details["linkage"]


def assert_merges_closest_pairs(linkage, values, distances, linkage_matrix):
    heights, min_heights, sizes = reference.replay_merges(linkage, values, distances, linkage_matrix)
    np.testing.assert_allclose(linkage_matrix[:, 2], heights, atol=1e-12)
    np.testing.assert_allclose(linkage_matrix[:, 2], min_heights, atol=1e-12)
    np.testing.assert_array_equal(linkage_matrix[:, 3], sizes)


@pytest.mark.parametrize("linkage", LINKAGE_CODES)
@pytest.mark.parametrize(("column_count", "value_count"), [(1, 40), (2, 7), (3, 10**6), (30, 2)])
def test_every_merge_is_a_closest_pair(linkage, column_count, value_count):
    rng = np.random.default_rng(column_count)
    values = rng.integers(value_count, size=(60, column_count))[rng.integers(60, size=70)] / value_count
    assert_merges_closest_pairs(linkage, values, cdist(values, values), fit_linkage_matrix(values, linkage))


@pytest.mark.parametrize("linkage", ANY_METRIC_LINKAGES)
@pytest.mark.parametrize("metric", ["manhattan", "cosine", "hamming", "gower"])
def test_non_euclidean_metrics_match_reference(linkage, metric, execution):
    rng = np.random.default_rng(1)
    values, categories = rng.integers(1, 5, (45, 3)).astype(float), np.array([0, 0, 5])
    engine = AgglomerativeEngine(linkage, k=4, metric=metric)
    if engine.accepts_categories:
        values[rng.random(values.shape) < 0.15] = values[:2] = np.nan
    distances = compute_pairwise_distances(metric, values, categories)
    fitted = engine.fit(Features(values, categories), execution)
    assert_merges_closest_pairs(linkage, values, distances, fitted.details["linkage"])
    predicted = engine.create_predictor(fitted.state)(values, execution)
    np.testing.assert_allclose(predicted.distances, distances.min(axis=1), atol=1e-12)


@pytest.mark.parametrize("linkage", SCIPY_LINKAGES)
@pytest.mark.parametrize(
    "make_values", [generators.make_blobs, generators.make_separated_blobs, generators.make_uniform_noise]
)
@pytest.mark.parametrize("column_count", [2, 10, 40])
def test_agrees_with_scipy(linkage, make_values, column_count):
    values = make_values(1300, column_count, 7)
    np.testing.assert_allclose(
        fit_linkage_matrix(values, linkage), hierarchy.linkage(values, linkage), rtol=1e-9
    )


@pytest.mark.parametrize("linkage", SCIPY_LINKAGES)
def test_agrees_with_scipy_on_real_data(linkage):
    values, _ = public_data.load_matrix("uci/banknote.csv")
    np.testing.assert_allclose(
        fit_linkage_matrix(values, linkage)[:, 2], hierarchy.linkage(values, linkage)[:, 2], atol=1e-9
    )


@pytest.mark.parametrize("linkage", ["complete", "average", "group_average"])
def test_evicted_rows_are_recomputed(linkage, monkeypatch):
    values, rankings = generators.make_uniform_noise(90, 20, 1), []
    monkeypatch.setattr(matrix, "_BATCH_SIZE", 8)

    def predict_reversed_order(queue, predict_order=matrix._predict_access_order):
        rankings.append(predict_order(queue))
        return rankings[-1][::-1]

    monkeypatch.setattr(matrix, "_predict_access_order", predict_reversed_order)
    assert_merges_closest_pairs(linkage, values, cdist(values, values), fit_linkage_matrix(values, linkage))
    assert len(rankings) > 1


@pytest.mark.parametrize("linkage", LINKAGE_CODES)
@pytest.mark.parametrize("column_count", [4, 30])
def test_tied_dendrogram_is_independent_of_thread_count(linkage, column_count):
    values = np.random.default_rng(0).integers(2 + 24 // column_count, size=(2500, column_count))
    first, *others = (
        fit_linkage_matrix(values, linkage, execution=ExecutionContext(thread_count=thread_count))
        for thread_count in (1, 2, 8)
    )
    assert hierarchy.is_valid_linkage(first)
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("linkage", LINKAGE_CODES)
def test_result_is_invariant_to_scale_and_translation(linkage, execution):
    values = np.round(generators.make_blobs(200, 3, 4) * 2**16) / 2**16
    expected = fit_engine(values, linkage, k=5)
    for scale, shift in [(2.0**-330, 0), (2.0**300, 0), (1, 2.0**31)]:
        transformed = values * scale + shift
        fitted = fit_engine(transformed, linkage, k=5)
        np.testing.assert_allclose(
            fitted.state["linkage"] / [1, 1, scale, 1], expected.state["linkage"], 1e-10
        )
        predicted = AgglomerativeEngine(linkage).create_predictor(fitted.state)(transformed, execution)
        np.testing.assert_array_equal(predicted.labels, expected.labels)


def test_cuts_under_an_inversion():
    fitted = fit_engine([(0, 0), (1, 0), (0.5, 0.9)], "centroid", k=2)
    np.testing.assert_allclose(fitted.details["linkage"][:, 2], [1, 0.9])
    assert fitted.labels.tolist() == [0, 0, 1]
    assert AgglomerativeEngine.cut_tree(fitted.state, None, 0.95).tolist() == [0, 1, 2]
    assert AgglomerativeEngine.cut_tree(fitted.state, None, 1.0).tolist() == [0, 0, 0]


@pytest.mark.parametrize("linkage", LINKAGE_CODES)
def test_boundary_values_of_k_and_row_count(linkage):
    assert fit_engine([1, 4, 5], linkage, k=3).labels.tolist() == [0, 1, 2]
    assert fit_engine([1, 4, 5], linkage, k=1).labels.tolist() == [0, 0, 0]
    assert fit_engine([1, 4, 5], linkage).labels.tolist() == [0, 1, 1]
    assert fit_engine([1, 4], linkage).labels.tolist() == [0, 1]
    assert fit_engine([1], linkage).labels.tolist() == [0]
    assert fit_engine([7, 7, 7], linkage, threshold=0).labels.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must"),
        ({"k": 4}, "only 3 rows"),
        ({"k": 2, "threshold": 1.0}, "not both"),
        ({"threshold": np.nan}, "threshold"),
        ({"threshold": -1.0}, "threshold"),
        ({"linkage": "median"}, "linkage must"),
        ({"metric": "hamming"}, "means of clusters"),
    ],
)
def test_invalid_parameters_are_rejected(options, message):
    with pytest.raises(InvalidArgument, match=message) as error:
        fit_engine([1, 4, 5], **options)
    assert error.value.parameter in options


def test_corrupt_linkage_matrix_is_rejected():
    state = fit_engine([1, 4, 5]).state
    state["linkage"][0, 1] = 4
    with pytest.raises(InvalidArgument, match="linkage"):
        AgglomerativeEngine.cut_tree(state, 2, None)


def test_memory_error_suggests_linear_memory_linkages():
    values, execution = generators.make_blobs(5000, 2, 3), ExecutionContext(memory_limit=50_000_000)
    with pytest.raises(ResourceExhausted, match="single, centroid and ward"):
        fit_engine(values, "group_average", execution=execution)
    assert fit_engine(values, "ward", k=3, execution=execution).labels.max() == 2


@pytest.mark.parametrize(
    ("linkage", "row_count", "column_count"),
    [
        ("single", 33_000, 2),
        ("ward", 33_000, 2),
        ("ward", 1030, 300),
        ("average", 2000, 2),
        ("average", 8200, 2),
        ("complete", 8200, 6),
    ],
)
def test_memory_estimate_is_an_upper_bound(linkage, row_count, column_count, execution):
    data = Features.from_numeric(generators.make_blobs(row_count, column_count, 3, np.float32))
    engine = AgglomerativeEngine(linkage)
    engine.fit(data, execution)  # compiles the kernels
    tracemalloc.start()
    engine.fit(data, execution)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes <= engine.estimate_memory(row_count, column_count)


@pytest.mark.parametrize("linkage", ["single", "average", "ward"])
def test_stops_when_cancelled_while_merging(linkage):
    class CancelOnMerge(ExecutionContext):
        def raise_if_stopped(self):
            self.cancelled = self.progress.stage == "merging"
            super().raise_if_stopped()

    with pytest.raises(Cancelled):
        fit_engine(generators.make_blobs(2000, 2, 3), linkage, execution=CancelOnMerge())


@pytest.mark.parametrize("linkage", ["complete", "average", "group_average"])
@pytest.mark.parametrize(
    "values", [np.indices((2,) * 11).reshape(11, -1).T, np.eye(600)], ids=["cube", "simplex"]
)
def test_ties_cause_bounded_row_recomputation(linkage, values, monkeypatch):
    computed_ids = []

    def record_computed_rows(linkage, search, cache, batch_ids, execution, compute_rows=matrix._compute_rows):
        computed_ids.extend(batch_ids)
        compute_rows(linkage, search, cache, batch_ids, execution)

    monkeypatch.setattr(matrix, "_compute_rows", record_computed_rows)
    fit_linkage_matrix(values, linkage)
    assert len(values) <= len(computed_ids) <= 3 * len(values)
