"""`BisectingKMeansEngine` against its definition and scikit-learn."""

import tracemalloc

import numpy as np
import pytest
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score

from covey.errors import InvalidArgument, Reason
from covey_service.engines.bisecting import BisectingKMeansEngine
from covey_service.runtime.arrays import Features
from covey_service.runtime.execution import ExecutionContext
from testkit import public_data
from testkit.generators import make_blobs, make_duplicated_rows
from tests.reference import kmeans as reference


def fit_bisecting(values, k, thread_count=2, **options):
    return BisectingKMeansEngine(k, **options).fit(
        Features.from_numeric(values), ExecutionContext(thread_count=thread_count)
    )


@pytest.mark.parametrize("split", ["variance", "size"])
@pytest.mark.parametrize(
    "values", [make_blobs(3000, 11, 9), make_duplicated_rows(2000, 2, 5, np.float32), make_blobs(40, 1, 2)]
)
def test_tree_satisfies_the_definition(values, split, execution):
    result = fit_bisecting(values, 32, split=split)
    tree, leaves = result.details, {0: np.arange(len(values))}
    centers = tree["tree_centers"]

    def compute_inertia(node):
        return np.square(values[leaves[node]] - centers[node]).sum()

    def get_priority(node):
        return (
            compute_inertia(node) if split == "variance" else len(leaves[node]) * (compute_inertia(node) > 0)
        )

    np.testing.assert_allclose(centers[0], values.mean(axis=0, dtype=float))
    assert (tree["tree_parents"][0], tree["tree_sizes"][0]) == (-1, len(values))
    for first_child in range(1, len(centers), 2):
        parent = tree["tree_parents"][first_child]
        assert get_priority(parent) == pytest.approx(max(map(get_priority, leaves)))
        assert tree["tree_labels"][parent] == -1
        radius, rows = np.sqrt(compute_inertia(parent) / len(leaves[parent])), leaves.pop(parent)
        sides = reference.find_nearest_centers(values[rows], centers[first_child : first_child + 2])[0]
        for side in (0, 1):
            leaves[first_child + side] = child_rows = rows[sides == side]
            assert tree["tree_sizes"][first_child + side] == len(child_rows)
            assert (
                np.linalg.norm(values[child_rows].mean(axis=0, dtype=float) - centers[first_child + side])
                < radius / 50
            )
    assert sorted(tree["tree_labels"][list(leaves)]) == list(range(32))
    for leaf, rows in leaves.items():
        assert (result.labels[rows] == tree["tree_labels"][leaf]).all()
    assert tree["inertia"] == pytest.approx(sum(map(compute_inertia, leaves)))

    prediction = BisectingKMeansEngine(32).create_predictor(result.state)(values, execution)
    np.testing.assert_array_equal(prediction.labels, result.labels)
    offsets = values - tree["centers"][result.labels]
    np.testing.assert_allclose(prediction.distances, np.linalg.norm(offsets, axis=1))


@pytest.mark.parametrize(
    ("split", "strategy"), [("variance", "biggest_inertia"), ("size", "largest_cluster")]
)
def test_quality_matches_scikit_learn(split, strategy):
    values, _ = public_data.load_matrix("uci/winequality_white.csv")
    expected = cluster.BisectingKMeans(8, bisecting_strategy=strategy, random_state=0).fit(values)
    result = fit_bisecting(values, 8, split=split)
    assert result.details["inertia"] < 1.02 * expected.inertia_
    # With nested pairs of groups, each split has a unique optimum.
    rng = np.random.default_rng(0)
    nested = (rng.random((900, 4)) < [0.6, 0.7, 0.8, 0.55]) * [1e6, 1e4, 1e2, 1.0]
    expected.set_params(n_clusters=6, init="k-means++").fit(nested)
    assert adjusted_rand_score(fit_bisecting(nested, 6, split=split).labels, expected.labels_) == 1


def test_result_is_bit_identical_for_any_thread_count():
    expected, *results = (
        fit_bisecting(make_blobs(70_000, 12, 20), 20, thread_count) for thread_count in (1, 2, 8)
    )
    for result in results:
        np.testing.assert_array_equal(result.labels, expected.labels)
        np.testing.assert_equal(result.details, expected.details)


@pytest.mark.parametrize(("scale", "shift"), [(1, 1.7e9), (2.0**-330, 0), (2.0**320, 0)])
def test_labels_are_invariant_to_scale_and_translation(scale, shift, execution):
    values = np.round(make_blobs(500, 3, 6) * 1024) / 1024
    transformed = values * scale + shift
    prediction = BisectingKMeansEngine(6).create_predictor(fit_bisecting(transformed, 6).state)(
        transformed, execution
    )
    np.testing.assert_array_equal(prediction.labels, fit_bisecting(values, 6).labels)


@pytest.mark.parametrize("split", ["variance", "size"])
def test_duplicate_rows_are_never_split(split):
    values = np.repeat([[0.1, 0.1], [0.3, 0.3], [0.3, 0.1], [0.1, 0.3]], [900, 2, 1, 1], axis=0)
    assert sorted(np.bincount(fit_bisecting(values, 4, split=split).labels)) == [1, 1, 2, 900]
    for k in (5, 2**40):
        with pytest.raises(InvalidArgument, match="only 4 distinct rows"):
            fit_bisecting(values, k, split=split)


def test_single_cluster_is_the_mean(execution):
    values = np.array([[1.0], [4], [7]])
    result = fit_bisecting(values, 1)
    assert result.details["inertia"] == 18
    prediction = BisectingKMeansEngine(1).create_predictor(result.state)(values, execution)
    assert list(prediction.distances) == [3, 0, 3]


@pytest.mark.parametrize("options", [{"k": 0}, {"split": "age"}, {"seed": -1}])
def test_rejects_invalid_parameters(options):
    with pytest.raises(InvalidArgument, match=f"^{next(iter(options))}"):
        BisectingKMeansEngine(**{"k": 2} | options)


@pytest.mark.parametrize("parents", [[-1, 0], [-1, 1, 1], [-1, -1, -1], [-1, 0, 0, 0, 0], [-1, 0, 0, 1, 2]])
def test_rejects_invalid_tree(parents):
    with pytest.raises(InvalidArgument, match="tree_parents") as raised:
        BisectingKMeansEngine(2).create_predictor(
            {"tree_parents": np.array(parents), "tree_centers": np.eye(len(parents))}
        )
    assert raised.value.reason == Reason.INVALID_MODEL


@pytest.mark.parametrize(
    ("row_count", "column_count", "k"), [(60_000, 1, 20), (300, 500, 100), (500, 1, 500)]
)
def test_memory_estimate_bounds_peak_allocation(row_count, column_count, k):
    values = make_blobs(row_count, column_count, k)
    fit_bisecting(values[:5], 2)  # loads the kernels
    tracemalloc.start()
    fit_bisecting(values, k)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes <= BisectingKMeansEngine(k).estimate_memory(row_count, column_count)
