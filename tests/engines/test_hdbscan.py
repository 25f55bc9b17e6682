"""HDBSCAN against the reference implementation, scikit-learn and the hdbscan package."""

import tracemalloc

import hdbscan
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import HDBSCAN
from sklearn.metrics.pairwise import haversine_distances

from covey.errors import Cancelled, InvalidArgument, Reason
from covey_service.engines.hdbscan import HdbscanEngine
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit.generators import make_blobs, make_labelled_blobs
from testkit.samples import is_same_partition
from tests.reference import hdbscan as reference

SCIPY_METRICS = {"euclidean": "euclidean", "manhattan": "cityblock", "cosine": "cosine"}


def fit_hdbscan(values, *arguments, weights=None, thread_count=2, **parameters):
    data = Features(values, np.zeros(values.shape[1], np.int64), weights)
    return HdbscanEngine(*arguments, **parameters).fit(data, ExecutionContext(thread_count=thread_count))


def make_grid_case(seed):
    """Return integer values, which have duplicate rows and tied distances, and parameters for them."""
    rng = np.random.default_rng(seed)
    column_count = rng.choice([1, 2, 2, 3, 11])
    values = make_labelled_blobs(rng.integers(20, 150), column_count, 4, seed=seed, separation=3.0)[0]
    parameters = {
        "min_cluster_size": int(rng.integers(2, 9)),
        "min_points": int(rng.integers(1, 9)),
        "metric": ("euclidean", "manhattan")[seed % 2],
        "selection": "leaf" if seed % 3 == 0 else "eom",
    }
    return (values * rng.choice([0.7, 2, 5, 1000])).round() + 0.0, parameters


@pytest.mark.parametrize("seed", range(60))
def test_fit_equals_the_definition(seed):
    values, parameters = make_grid_case(seed)
    fitted = fit_hdbscan(values, **parameters)
    distances = cdist(values, values, SCIPY_METRICS[parameters.pop("metric")])
    labels, strengths, scores, root = reference.fit(distances, **parameters)
    details = fitted.details
    np.testing.assert_array_equal(fitted.labels, labels)
    np.testing.assert_allclose(details["probabilities"], strengths)
    np.testing.assert_allclose(details["outlier_scores"], scores, atol=1e-14)
    expected_nodes = [(len(node.rows), node.birth_distance) for node in root.iter_subtree()]
    assert sorted(zip(details["tree_sizes"][1:], details["tree_birth_distances"][1:])) == sorted(
        expected_nodes[1:]
    )
    assert details["tree_sizes"][0] == len(values)
    parent_deaths = details["tree_death_distances"][details["tree_parents"][1:]]
    np.testing.assert_array_equal(parent_deaths, details["tree_birth_distances"][1:])
    is_selected = details["tree_labels"] >= 0
    cluster_sizes = np.bincount(labels[labels >= 0])
    np.testing.assert_array_equal(
        details["tree_sizes"][is_selected], cluster_sizes[details["tree_labels"][is_selected]]
    )


@pytest.mark.parametrize("metric", SCIPY_METRICS)
@pytest.mark.parametrize("selection", ["eom", "leaf"])
@pytest.mark.parametrize("column_count", [3, 20])
@pytest.mark.parametrize("min_points", [1, 2, 8])
def test_fit_matches_scikit_learn(metric, selection, column_count, min_points):
    values = make_blobs(600, column_count, 6)
    fitted = fit_hdbscan(values, 15, min_points, metric, selection)
    peer = HDBSCAN(15, min_points, metric=metric, cluster_selection_method=selection, copy=True).fit(values)
    assert fitted.labels.max() > 0
    if min_points <= 2:  # mutual reachability is then the plain distance, which has no ties
        assert is_same_partition(fitted.labels, peer.labels_)
        np.testing.assert_allclose(fitted.details["probabilities"], peer.probabilities_, rtol=1e-8)
    else:  # scikit-learn merges tied edges in turn, which gives it a few more clustered rows, or clusters
        is_clustered, is_peer_clustered = fitted.labels >= 0, peer.labels_ >= 0
        label_pairs = np.column_stack([fitted.labels, peer.labels_])[is_clustered & is_peer_clustered]
        assert len(np.unique(label_pairs, axis=0)) == peer.labels_.max() + 1 <= fitted.labels.max() + 2
        if fitted.labels.max() == peer.labels_.max():
            assert (is_clustered <= is_peer_clustered).all()
        assert (is_peer_clustered & ~is_clustered).sum() <= 3 * (fitted.labels.max() + 1)


def test_haversine_clusters_span_the_antimeridian_and_a_pole(execution):
    rng = np.random.default_rng(0)
    antimeridian_rows = np.column_stack([rng.normal(0, 1, 60), rng.normal(0, 1, 60) % 360 - 180])
    polar_rows = rng.uniform([88, -180], [90, 180], (60, 2))
    values, engine = np.vstack([antimeridian_rows, polar_rows]), HdbscanEngine(25, 2, "haversine")
    fitted = engine.fit(Features.from_numeric(values), execution)
    distances = 6371.0088 * haversine_distances(np.radians(values))
    assert fitted.labels.tolist() == [0] * 60 + [1] * 60
    np.testing.assert_allclose(fitted.details["tree_birth_distances"][1], distances[:60, 60:].min())
    _, strengths, _, _ = reference.fit(np.minimum(distances, distances.T), 25, 2)
    np.testing.assert_allclose(fitted.details["probabilities"], strengths)
    prediction = engine.create_predictor(fitted.state)(np.vstack([values, [[0, 180], [90, 0]]]), execution)
    assert prediction.labels.tolist() == [*fitted.labels, 0, 1]
    assert not prediction.distances[:-2].any()


def test_outlier_scores_and_predictions_match_the_hdbscan_package(execution):
    values = make_labelled_blobs(900, 2, 3, separation=6.0)[0]
    training_rows, new_rows = values[:600], values[600:]
    # Its min_samples does not count the row itself.
    peer = hdbscan.HDBSCAN(40, 1, approx_min_span_tree=False, prediction_data=True).fit(training_rows)
    fitted = fit_hdbscan(training_rows, 40, 2)
    assert is_same_partition(fitted.labels, peer.labels_)
    np.testing.assert_allclose(fitted.details["outlier_scores"], peer.outlier_scores_, atol=1e-9)
    prediction = HdbscanEngine(40, 2).create_predictor(fitted.state)(new_rows, execution)
    peer_labels = hdbscan.approximate_predict(peer, new_rows)[0]
    peer_label_map = dict(zip(fitted.labels, peer.labels_))
    # Its core distance of a new row takes one more neighbor, so it leaves a few more as noise.
    assert np.mean([peer_label_map[label] for label in prediction.labels] == peer_labels) > 0.97


@pytest.mark.parametrize("seed", range(30))
def test_result_does_not_depend_on_row_order(seed):
    values, parameters = make_grid_case(seed)
    order = np.random.default_rng(seed).permutation(len(values))
    fitted, shuffled = (
        fit_hdbscan(rows, **parameters, assign_noise=seed > 20) for rows in (values, values[order])
    )
    assert is_same_partition(fitted.labels[order], shuffled.labels)
    for key in ("probabilities", "outlier_scores"):
        np.testing.assert_array_equal(fitted.details[key][order], shuffled.details[key])


@pytest.mark.parametrize("seed", range(10))
def test_integer_weight_equals_repeating_the_row(seed):
    values, parameters = make_grid_case(seed)
    counts = np.random.default_rng(seed).integers(1, 5, len(values))
    weighted = fit_hdbscan(values, **parameters, weights=counts.astype(float))
    repeated_values = values.repeat(counts, axis=0)
    distances = cdist(repeated_values, repeated_values, SCIPY_METRICS[parameters.pop("metric")])
    labels, strengths, _, _ = reference.fit(distances, **parameters)
    np.testing.assert_array_equal(weighted.labels.repeat(counts), labels)
    np.testing.assert_allclose(weighted.details["probabilities"].repeat(counts), strengths)


@pytest.mark.parametrize("shape", [(40_000, 2), (3000, 12)])
def test_result_does_not_depend_on_thread_count(shape):
    values = make_blobs(*shape, 8).round(2)
    serial, parallel = (fit_hdbscan(values, thread_count=thread_count) for thread_count in (1, 3))
    np.testing.assert_equal((serial.state, serial.details), (parallel.state, parallel.details))


@pytest.mark.parametrize("metric", SCIPY_METRICS)
@pytest.mark.parametrize("column_count", [2, 12])
@pytest.mark.parametrize("assign_noise", [False, True])
def test_predict_gives_training_rows_their_labels(metric, column_count, assign_noise, execution):
    values = make_blobs(900, column_count, 5, np.float32).round(1) + np.float32(0.05)
    engine = HdbscanEngine(8, metric=metric, assign_noise=assign_noise)
    fitted = engine.fit(Features.from_numeric(values), execution)
    prediction = engine.create_predictor(fitted.state)(values[::-1].copy(), execution)
    assert (fitted.labels.min() < 0) != assign_noise
    np.testing.assert_array_equal(prediction.labels[::-1], fitted.labels)
    np.testing.assert_array_equal(prediction.strengths[::-1], fitted.details["probabilities"])
    assert not prediction.distances.any()


@pytest.mark.parametrize(("assign_noise", "expected_labels"), [(False, [0, 1, 1, -1]), (True, [0, 1, 1, 1])])
def test_new_rows_weaken_with_distance(assign_noise, expected_labels, execution):
    engine = HdbscanEngine(5, 3, assign_noise=assign_noise)
    fitted = engine.fit(Features.from_numeric(np.r_[0.0:8, 50.0:58][:, None].copy()), execution)
    prediction = engine.create_predictor(fitted.state)(np.array([[3.5], [53.5], [66.0], [200.0]]), execution)
    assert prediction.labels.tolist() == expected_labels
    np.testing.assert_allclose(prediction.strengths, [1, 1, 0.1, 0])


def test_assign_noise_uses_the_nearest_clustered_row():
    values = make_blobs(500, 2, 4)
    plain, assigned = (fit_hdbscan(values, 10, assign_noise=flag) for flag in (False, True))
    members = np.flatnonzero(plain.labels >= 0)
    assert 0 < len(members) < len(values)
    np.testing.assert_array_equal(
        assigned.labels, plain.labels[members[cdist(values, values[members]).argmin(1)]]
    )


@pytest.mark.parametrize("values", [np.ones((1, 2)), np.ones((50, 11)), np.arange(4.0)[:, None]])
@pytest.mark.parametrize("assign_noise", [False, True])
def test_table_without_a_split_is_noise_or_one_cluster(values, assign_noise, execution):
    engine = HdbscanEngine(5, 1, assign_noise=assign_noise)
    fitted = engine.fit(Features.from_numeric(values), execution)
    assert set(fitted.labels) == set(fitted.details["tree_labels"]) == {0 if assign_noise else -1}
    assert all(np.isfinite(array).all() for array in fitted.details.values())
    np.testing.assert_array_equal(
        engine.create_predictor(fitted.state)(values + 0.5, execution).labels, fitted.labels
    )


@pytest.mark.parametrize(
    "parameters",
    [
        {"min_cluster_size": 1},
        {"min_cluster_size": 11},
        {"min_points": 0},
        {"min_points": 11},
        {"metric": "gower"},
        {"selection": "root"},
    ],
)
def test_invalid_parameter_is_named(parameters):
    with pytest.raises(InvalidArgument) as caught:
        fit_hdbscan(np.arange(10.0)[:, None], **parameters)
    assert [caught.value.parameter] == list(parameters)


def test_corrupt_state_is_rejected():
    state = fit_hdbscan(make_blobs(200, 2, 3)).state
    for key, array in state.items():
        for corrupt_array in (array[:0], array + 1000 if key == "labels" else array * np.nan):
            with pytest.raises(InvalidArgument) as caught:
                HdbscanEngine().create_predictor({**state, key: corrupt_array})
            assert caught.value.reason == Reason.INVALID_MODEL


@pytest.mark.parametrize("stage", ["neighbors", "merging", "selecting"])
@pytest.mark.parametrize("column_count", [2, 12])
def test_fit_can_be_cancelled_at_every_stage(stage, column_count):
    class CancellingContext(ExecutionContext):
        def report_progress(self, current_stage, *counts):
            self.cancelled |= current_stage == stage
            super().report_progress(current_stage, *counts)

    with pytest.raises(Cancelled):
        HdbscanEngine().fit(Features.from_numeric(make_blobs(500, column_count, 3)), CancellingContext())


@pytest.mark.parametrize("shape", [(60_000, 2), (20_000, 10), (8000, 11), (2000, 300)])
def test_memory_estimate_is_an_upper_bound(shape, execution):
    values, engine = make_blobs(*shape, 5, np.float32), HdbscanEngine(metric="cosine", assign_noise=True)
    values[1] = values[0]
    engine.warm_up(execution)
    tracemalloc.start()
    engine.fit(Features.from_numeric(values), execution)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes <= engine.estimate_memory(*shape) <= 6 * peak_bytes
