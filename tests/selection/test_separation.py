import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from covey.errors import Cancelled
from covey_service.models.engine_factory import EngineSpec, create_clustering_engine
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from covey_service.selection.separation import find_separation, has_common_unit
from covey_service.selection.separation.graph import MutualGraph
from testkit import shapes


def separate_rows(values, k=None, min_cluster_size=None, weights=None, execution=None):
    data = Features(np.ascontiguousarray(values), np.zeros(values.shape[1], np.int64), weights)
    return find_separation(data, k, min_cluster_size, 0, execution or ExecutionContext())


def draw_blobs(sizes, column_count=2, distance=12):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    values = np.random.default_rng(0).normal(size=(len(labels), column_count))
    values[:, :2] += distance * np.c_[labels % 6, labels // 6]
    return values, labels


def compute_reference_ratios(points, labels, neighbor_count):
    is_near = cdist(points, points).argsort(1).argsort(1) <= neighbor_count
    is_edge, members = is_near & is_near.T, [labels == label for label in range(labels.max() + 1)]
    internal = []
    for rows in members:
        centered = points[rows] - points[rows].mean(0)
        quantiles = ((centered @ np.linalg.svd(centered)[2][0]).argsort().argsort() + 0.5) / rows.sum()
        cuts = np.linspace(0.38, 0.62, 2000)
        internal.append(
            np.mean([is_edge[rows][:, rows][quantiles < c][:, quantiles >= c].sum() for c in cuts])
        )
    ratios = []
    for label, rows in enumerate(members):
        counts = np.array([is_edge[rows][:, other].sum() * (other is not rows) for other in members])
        pair_ratios = np.minimum((counts + 0.5) / (np.minimum(internal, internal[label]) + 0.5), 4)
        ratios.append(pair_ratios @ counts / counts.sum() if counts.any() else pair_ratios[label])
    return ratios


def test_cut_ratios_match_brute_force(execution):
    points = np.random.default_rng(0).random((160, 2))
    labels = (3 * points[:, 0] ** 2).astype(np.int64)
    points[:30], labels[:30] = points[:30] + 5, 3
    ratios = MutualGraph.from_points(points, 9, execution).compute_cut_ratios(labels)
    np.testing.assert_allclose(ratios, compute_reference_ratios(points, labels, 9), rtol=0.005)


@pytest.mark.parametrize("is_k_given", [False, True])
@pytest.mark.parametrize("name", ["rings", "stripes", "discs", "assorted with noise", "few Gaussians"])
def test_shapes_are_recovered(name, is_k_given):
    values, truth = shapes.SHAPES[name](np.random.default_rng(1))
    labels = separate_rows(values, truth.max() + 1 if is_k_given else None).best.labels
    assert adjusted_rand_score(truth[truth >= 0], labels[truth >= 0]) > 0.9


def test_many_touching_gaussians_are_counted_by_kmeans():
    best = separate_rows(draw_blobs([50] * 30, distance=4.5)[0]).best
    assert (best.kind, best.cluster_count) == ("kmeans", 30)


def test_crossing_gaussians_get_a_mixture():
    values = np.random.default_rng(0).normal(size=(800, 2)) * np.repeat([[3, 0.4], [0.4, 3]], 400, axis=0)
    separation = separate_rows(values)
    assert (separation.best.kind, separation.best.cluster_count) == ("gaussian_mixture", 2)
    assert "overlap" in separation.reason
    data = Features.from_numeric(values)
    assert find_separation(data, None, None, 0, ExecutionContext(), has_common_unit=False) is None


@pytest.mark.parametrize("k", [None, 3])
def test_each_candidate_predicts_its_labels_after_a_refit(k, execution):
    values = shapes.draw_enclosed_gaussians(np.random.default_rng(0))[0]
    values = np.vstack([values, values[:50]])
    separation = separate_rows(values, k)
    assert len(separation.runners_up) == 3
    for candidate in (separation.best, *separation.runners_up):
        engine = create_clustering_engine(EngineSpec(candidate.kind, candidate.parameters))
        predict = engine.create_predictor(engine.fit(Features.from_numeric(values), execution).state)
        np.testing.assert_array_equal(predict(values, execution).labels, candidate.labels)
        assert len(np.unique(candidate.labels)) == candidate.cluster_count


def test_wide_table_is_decided_only_if_its_clusters_are_separated():
    values, truth = draw_blobs([150] * 3, 12)
    assert adjusted_rand_score(truth, separate_rows(values).best.labels) == 1
    assert separate_rows(draw_blobs([150] * 3, 12, distance=3)[0]) is None


@pytest.mark.parametrize("level_count", [2, 5])
def test_levels_of_a_column_are_not_clusters(level_count):
    rng = np.random.default_rng(0)
    assert separate_rows(np.c_[rng.normal(size=600), 3 * rng.integers(level_count, size=600)]) is None


def test_isolated_rows_get_no_cluster():
    values, truth = draw_blobs([100] * 3)
    best = separate_rows(np.vstack([values, [[90, 90], [-80, 70], [-81, 70]]])).best
    assert best.cluster_count == 3
    assert adjusted_rand_score(truth, best.labels[:300]) == 1


def test_small_separated_cluster_is_kept_unless_min_cluster_size_forbids_it():
    values = draw_blobs([900, 900, 15], distance=30)[0]
    assert sorted(np.bincount(separate_rows(values).best.labels)) == [15, 900, 900]
    assert np.bincount(separate_rows(values, min_cluster_size=50).best.labels).min() >= 50


def test_integer_weights_equal_repeated_rows():
    values = shapes.draw_moons(np.random.default_rng(1))[0]
    counts = np.random.default_rng(0).integers(1, 4, len(values))
    weighted, repeated = separate_rows(values, weights=1.0 * counts), separate_rows(values.repeat(counts, 0))
    assert weighted.best.parameters == repeated.best.parameters
    np.testing.assert_array_equal(weighted.best.labels.repeat(counts), repeated.best.labels)


@pytest.mark.parametrize(
    ("values", "k"),
    [
        (np.ones((50, 2)), None),
        (np.eye(3), None),
        (np.c_[np.arange(50.0), np.ones(50)], None),
        (draw_blobs([20, 20])[0], 1),
        (draw_blobs([20, 20])[0], 5),
    ],
)
def test_degenerate_input_is_left_to_the_consensus(values, k):
    assert separate_rows(values, k) is None


def test_cancellation_stops_the_search():
    with pytest.raises(Cancelled):
        separate_rows(draw_blobs([50, 50])[0], execution=ExecutionContext(cancelled=True))


def test_common_unit_ignores_one_outlier_and_constant_columns():
    values = np.random.default_rng(0).normal(size=(300, 3)) * [1, 4, 0]
    values[0, 0] = 1e6
    assert has_common_unit(values)
    assert not has_common_unit(values * [1, 10, 1])
