import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

from covey.errors import Cancelled, InvalidArgument
from covey_service.evaluation.scores import EXTERNAL, INTERNAL, compute_scores, estimate_memory, warm_up
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit import public_data
from testkit.generators import make_labelled_blobs
from tests.reference import scores as reference
from tests.reference.distances import compute_pairwise_distances


def score_labels(values, labels, truth=None, names=(), metric="euclidean", execution=None):
    data = None if values is None else Features.from_numeric(np.array(values).reshape(len(values), -1) * 1.0)
    truth = None if truth is None else np.asarray(truth, np.int64)
    return compute_scores(
        data, np.asarray(labels, np.int64), truth, names, metric, execution or ExecutionContext()
    )


def make_uneven_labels(random, sizes, noise):
    names = random.choice(10**15, len(sizes), replace=False)
    return random.permutation(np.repeat([-1, *names], [noise, *sizes]))


SIZES = [[3, 1, 2], [40, 33, 1, 64], [500, 129, 2, 1, 300, 70, 128], [2] * 150, [1300, 160], [5, 900]]


@pytest.mark.parametrize("sizes", SIZES, ids=lambda sizes: f"{sum(sizes)}-in-{len(sizes)}")
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_silhouette_and_dunn_match_the_reference(sizes, metric):
    random = np.random.default_rng(len(sizes))
    labels = make_uneven_labels(random, sizes, noise=7)
    values = random.normal(size=(len(labels), 11)) + labels[:, None] % 3
    distances = metrics.pairwise_distances(values, metric=metric)
    expected = reference.compute_silhouettes(distances, labels)
    actual = score_labels(values, labels, metric=metric)
    np.testing.assert_allclose(actual.details["row_silhouettes"], expected, atol=1e-10)
    by_cluster = [expected[labels == cluster].mean() for cluster in actual.details["clusters"]]
    np.testing.assert_allclose(actual.details["cluster_silhouettes"], by_cluster, atol=1e-10)
    assert actual.values["dunn"] == pytest.approx(reference.compute_dunn(distances, labels))
    single = score_labels(values, labels, names=["dunn"], metric=metric)
    assert single.values == {"dunn": actual.values["dunn"]}


@pytest.mark.parametrize(("rows", "columns", "clusters"), [(1500, 1, 400), (2500, 2, 40), (900, 16, 5)])
@pytest.mark.parametrize("shift", [0, 1e9, 1e14])
@pytest.mark.parametrize("separation", [0.1, 30])
def test_pruning_does_not_change_silhouettes(rows, columns, clusters, shift, separation):
    values, labels = make_labelled_blobs(rows, columns, clusters, separation=separation)
    values = (values * (1 + labels[:, None] % 4)).round(1) + shift
    single, full = (
        score_labels(values, labels - 1, names=names).details for names in (["silhouette"], INTERNAL)
    )
    np.testing.assert_allclose(single["row_silhouettes"], full["row_silhouettes"], atol=1e-12)


@pytest.mark.parametrize("metric", ["hamming", "gower"])
def test_categories_and_missing_values(metric, execution):
    random = np.random.default_rng(0)
    values, labels = random.integers(-3, 3, (60, 5)) * 1.0, random.integers(-1, 4, 60)
    values[random.random(values.shape) < 0.15], values[0], labels[0] = np.nan, np.nan, 9
    values[1], labels[1] = np.nan, 2
    categories = np.array([0, 0, 0, 6, 6])
    values[:, 3:] += 3
    actual = compute_scores(Features(values, categories), labels, None, (), metric, execution)
    distances = compute_pairwise_distances(metric, values, categories)
    expected = reference.compute_silhouettes(distances, labels)
    np.testing.assert_allclose(actual.details["row_silhouettes"], expected, atol=1e-12)
    assert actual.values["dunn"] == pytest.approx(reference.compute_dunn(distances, labels))


@pytest.mark.parametrize("name", ["uci/seeds.csv", "uci/yeast.csv"])
def test_real_data_agrees_with_scikit_learn(name):
    values, classes = public_data.load_matrix(name)
    labels = np.unique(classes, return_inverse=True)[1]
    actual = score_labels(values, labels).values
    assert actual["silhouette"] == pytest.approx(metrics.silhouette_score(values, labels))
    assert actual["davies_bouldin"] == pytest.approx(metrics.davies_bouldin_score(values, labels))
    assert actual["calinski_harabasz"] == pytest.approx(metrics.calinski_harabasz_score(values, labels))


@pytest.mark.parametrize(("rows", "columns", "clusters"), [(50, 1, 3), (1500, 9, 600), (70_000, 17, 5)])
def test_centroid_scores_exclude_noise(rows, columns, clusters):
    values, labels = make_labelled_blobs(rows, columns, clusters)
    actual = score_labels(values, labels - 1, names=["inertia", "davies_bouldin", "calinski_harabasz"]).values
    values, labels = values[labels > 0], labels[labels > 0]
    inertia = sum(values[labels == label].var(0).sum() * (labels == label).sum() for label in set(labels))
    assert actual["inertia"] == pytest.approx(inertia)
    assert actual["davies_bouldin"] == pytest.approx(metrics.davies_bouldin_score(values, labels))
    assert actual["calinski_harabasz"] == pytest.approx(metrics.calinski_harabasz_score(values, labels))


@pytest.mark.parametrize("seed", range(40))
def test_external_scores_match_scikit_learn_and_the_reference(seed):
    random = np.random.default_rng(seed)
    rows = random.choice([8, 30, 400])
    labels = random.integers(-1, random.choice([2, 6, 200]), rows)
    truth = np.where(random.random(rows) < 0.5, labels, random.integers(random.choice([2, 90]), size=rows))
    truth = truth * random.choice([1, -3, 2**55])
    actual = score_labels(None, labels, truth)
    clusters = [np.flatnonzero(labels == cluster) for cluster in actual.details["clusters"]]
    expected = {
        "purity": reference.compute_purity(clusters, truth),
        "ari": metrics.adjusted_rand_score(truth, labels),
        "nmi": metrics.normalized_mutual_info_score(truth, labels),
        "ami": metrics.adjusted_mutual_info_score(truth, labels),
    }
    if "pair_f1" not in actual.undefined:
        expected["pair_f1"] = reference.compute_pair_f1(labels, truth)
    assert actual.values == pytest.approx(expected, abs=1e-9)
    cells, counts = np.unique([labels, truth], axis=1, return_counts=True)
    reported = [actual.details[name] for name in ("cell_clusters", "cell_classes", "cell_counts")]
    np.testing.assert_array_equal(reported, [*cells, counts])
    np.testing.assert_array_equal(actual.details["classes"], np.unique(truth))


def test_large_counts_do_not_overflow():
    labels, truth = np.random.default_rng(0).integers(2, size=(2, 600_000))
    actual = score_labels(None, labels, truth).values
    assert actual["ari"] == pytest.approx(metrics.adjusted_rand_score(truth, labels))
    assert abs(actual["ari"]) < 1e-4 and abs(actual["ami"]) < 1e-4


def test_extreme_labels_and_singleton_clusters():
    rows = np.arange(300_000)
    truth = np.where(rows % 2, np.iinfo(np.int64).max, np.iinfo(np.int64).min)
    actual = score_labels(None, rows << 40, truth)
    assert actual.values | {"nmi": 0} == {"purity": 1, "ari": 0, "nmi": 0, "ami": 0, "pair_f1": 0}
    assert len(actual.details["cell_counts"]) == len(rows)


def test_one_cluster_against_one_class_is_full_agreement():
    assert score_labels(None, [4, 4, 4], [0, 0, 0]).values == dict.fromkeys(EXTERNAL, 1.0)


def test_noise_is_not_scored_as_a_cluster():
    actual = score_labels([0, 1, 10, 11, 500], [0, 0, 1, 1, -1])
    assert actual.values == score_labels([0, 1, 10, 11], [0, 0, 1, 1]).values
    assert actual.noise_share == 0.2


def test_singleton_silhouette_is_zero():
    actual = score_labels([0, 0.1, 1], [0, 0, 1]).details["row_silhouettes"]
    np.testing.assert_allclose(actual, [0.9, 8 / 9, 0])


def test_large_offset_loses_no_precision():
    values = np.array([10000, 10000.5, 10010, 10010.5], np.float32)
    assert score_labels(values, [0, 0, 1, 1]).values["inertia"] == 0.25
    assert (
        score_labels(values.astype(float) + 1e15, [0, 0, 1, 1]).values
        == score_labels(values, [0, 0, 1, 1]).values
    )


@pytest.mark.parametrize("scale", [1e-99, 1e95])
def test_ratio_scores_are_scale_invariant(scale):
    values, labels = make_labelled_blobs(60, 3, 3)
    names = [name for name in INTERNAL if name != "inertia"]
    expected = score_labels(values, labels, names=names).values
    assert score_labels(values * scale, labels, names=names).values == pytest.approx(expected)


@pytest.mark.parametrize(
    ("values", "labels", "metric", "undefined"),
    [
        ([0, 1, 2], [-1, -1, -1], "euclidean", {*INTERNAL, "purity"}),
        ([0, 1, 2], [0, 0, -1], "euclidean", set(INTERNAL) - {"inertia"}),
        ([0, 1, 2], [0, 1, 2], "euclidean", {"dunn", "calinski_harabasz", "pair_f1"}),
        ([0.1, 0.1, 0.1, 7], [0, 0, 0, 1], "euclidean", {"dunn", "calinski_harabasz"}),
        ([-1, 1, -2, 2], [0, 0, 1, 1], "euclidean", {"davies_bouldin"}),
        ([0, 1, 2], [0, 0, 1], "gower", {"inertia", "davies_bouldin", "calinski_harabasz"}),
    ],
)
def test_an_undefined_score_has_a_reason_and_no_value(values, labels, metric, undefined):
    actual = score_labels(values, labels, range(len(labels)), metric=metric)
    assert set(actual.undefined) == undefined and all(actual.undefined.values())
    assert set(actual.values) == {*INTERNAL, *EXTERNAL} - undefined


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [0, -2]), "-2 in row 1"),
        ((None, [-7, 0], [0, 0]), "-7 in row 0"),
        (([0, 1], [0]), "data has 2 rows"),
        ((None, [0], [0, 1]), "truth has 2 rows"),
        ((None, [], []), "labels is empty"),
        ((None, [0]), "give data, truth or both"),
        (([0], [0], None, ["ari"]), "ari needs truth"),
        ((None, [0], [0], ["dunn"]), "dunn needs data"),
        (([0], [0], None, ["rand"]), "metrics must be one of"),
        (([0], [0], None, (), "chebyshev"), "metric must be one of"),
        (([1, 2, 0], [1, 1, 0], None, (), "cosine"), "row 2 is all zeros"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(InvalidArgument, match=message):
        score_labels(*arguments)


@pytest.mark.parametrize("names", [(), ["silhouette"]])
def test_results_are_independent_of_thread_count_and_input_is_unchanged(names):
    values, labels = make_labelled_blobs(7000, 4, 30, separation=10)
    labels[:300] = 30 + np.arange(300) // 3
    data, before = Features.from_numeric(values), (values.copy(), labels.copy())
    first, *others = (
        compute_scores(data, labels, labels % 4, names, "euclidean", ExecutionContext(n)) for n in (1, 2, 8)
    )
    for other in others:
        assert other.values == first.values
        np.testing.assert_array_equal(other.details["row_silhouettes"], first.details["row_silhouettes"])
    np.testing.assert_equal((values, labels), before)


@pytest.mark.parametrize(("columns", "clusters"), [(1, 3), (1, 10**6), (60, 10**6)])
@pytest.mark.parametrize("names", [(), ["silhouette"]])
def test_the_memory_estimate_is_an_upper_bound(columns, clusters, names, execution):
    random = np.random.default_rng(0)
    data = Features.from_numeric(random.random((6000, columns), np.float32))
    labels, truth = random.integers(clusters, size=(2, 6000))
    warm_up(execution)
    tracemalloc.start()
    compute_scores(data, labels, truth, names, "euclidean", execution)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= estimate_memory(6000, columns)


def test_a_long_pass_reports_progress_and_stops():
    class StopsOnProgress(ExecutionContext):
        def report_progress(self, *progress):
            super().report_progress(*progress)
            self.cancelled = True

    execution = StopsOnProgress(thread_count=1)
    with pytest.raises(Cancelled):
        score_labels(*make_labelled_blobs(20_000, 4, 3), names=["silhouette"], execution=execution)
    assert 0 < execution.progress.done < execution.progress.pending
