"""Lumbermark against the reference implementation, and on shapes with known clusters."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles, make_moons

from covey.errors import InvalidArgument, Reason
from covey_service.engines.lumbermark import LumbermarkEngine
from covey_service.engines.lumbermark.cuts import cut_tree, root_tree
from covey_service.neighbors.boruvka import EdgeList
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit.generators import make_blobs
from testkit.samples import is_same_partition
from tests.reference import lumbermark as reference


def fit_lumbermark(values, k, metric="euclidean", thread_count=2):
    return LumbermarkEngine(k, metric).fit(
        Features.from_numeric(values), ExecutionContext(thread_count=thread_count)
    )


@pytest.mark.parametrize("seed", range(30))
def test_cuts_equal_the_reference(seed, execution):
    rng, row_count = np.random.default_rng(seed), 120
    children = np.arange(1, row_count)
    parents = np.maximum(children - rng.integers(1, 2 + seed, row_count - 1), 0)
    pairs = rng.permutation(rng.permutation(row_count)[np.column_stack([children, parents])])
    weights, k, min_size = (
        rng.integers(3, size=row_count).astype(float),
        int(rng.integers(1, 45)),
        float(seed % 5),
    )
    edges = EdgeList(pairs, np.arange(row_count - 1.0))
    clusters = cut_tree(edges, root_tree(pairs), weights, k, min_size, execution)
    expected = reference.cut_tree(pairs, weights, k, min_size)
    assert clusters is None if expected is None else is_same_partition(clusters, expected)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(
    "shape",
    [make_moons(600, noise=0.05, random_state=0), make_circles(600, noise=0.04, factor=0.5, random_state=0)],
)
def test_outliers_do_not_become_clusters(shape, metric):
    values, classes = shape
    outliers = np.random.default_rng(0).normal(0, 30, (8, 2))
    assert is_same_partition(fit_lumbermark(np.vstack([values, outliers]), 2, metric).labels[:600], classes)


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (7, 2), (60, 2), (60, 12)])
def test_every_k_up_to_the_distinct_rows_is_reached(shape):
    values = np.tile(make_blobs(*shape, 3), (1 + shape[1] % 2, 1))
    for k in range(1, shape[0] + 1):
        labels = fit_lumbermark(values, k).labels
        assert list(dict.fromkeys(labels)) == list(range(k))
    with pytest.raises(InvalidArgument, match=f"only {shape[0]} distinct rows") as caught:
        fit_lumbermark(values, shape[0] + 1)
    assert caught.value.parameter == "k"


@pytest.mark.parametrize("shape", [(40_000, 2), (2000, 12)])
def test_result_does_not_depend_on_thread_count(shape):
    values = make_blobs(*shape, 8).round(2)
    np.testing.assert_array_equal(*(fit_lumbermark(values, 8, thread_count=count).labels for count in (1, 3)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("column_count", [3, 12])
def test_predict_uses_the_nearest_training_row(metric, column_count, execution):
    values = make_blobs(900, column_count, 4)
    fitted = fit_lumbermark(values[:700], 4, metric)
    prediction = LumbermarkEngine(4, metric).create_predictor(fitted.state)(values, execution)
    distances = cdist(values, values[:700], metric)
    np.testing.assert_array_equal(prediction.labels, fitted.labels[distances.argmin(axis=1)])
    np.testing.assert_allclose(prediction.distances, distances.min(axis=1), atol=1e-12)


def test_state_with_too_many_clusters_is_rejected():
    with pytest.raises(InvalidArgument) as caught:
        LumbermarkEngine(2).create_predictor(fit_lumbermark(make_blobs(100, 2, 3), 3).state)
    assert caught.value.reason == Reason.INVALID_MODEL


def test_integer_weights_equal_repeated_rows(execution):
    rng = np.random.default_rng(0)
    values, counts = rng.random((200, 2)), rng.integers(1, 4, 200)
    weighted = LumbermarkEngine(4).fit(Features(values, np.zeros(2, np.int64), 1.0 * counts), execution)
    repeated = LumbermarkEngine(4).fit(Features.from_numeric(values.repeat(counts, axis=0)), execution)
    np.testing.assert_array_equal(weighted.labels.repeat(counts), repeated.labels)


@pytest.mark.parametrize("weight_scale", [1e-20, 0.3, 1e20])
def test_fractional_weights_give_k_clusters(weight_scale, execution):
    rng = np.random.default_rng(0)
    data = Features(rng.random((60, 2)), np.zeros(2, np.int64), weight_scale * rng.lognormal(size=60))
    assert len(np.unique(LumbermarkEngine(40).fit(data, execution).labels)) == 40
