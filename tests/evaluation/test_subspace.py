import numpy as np
import pytest

from covey_service.engines.subspace.base import SearchOutput
from covey_service.engines.subspace.clusters import RaggedArray, SubspaceClusters
from covey_service.evaluation.e4sc import compute_e4sc
from covey_service.evaluation.subspace import score_search
from tests.reference import scores as reference


def build_clusters(clusters):
    columns, rows = (
        RaggedArray.from_lists([np.array(pair[side], int) for pair in clusters]) for side in (0, 1)
    )
    return SubspaceClusters(columns, rows, np.ones(len(clusters)))


@pytest.mark.parametrize("seed", range(8))
def test_search_scores_match_the_reference(seed, execution):
    random = np.random.default_rng(seed)
    values, truth = random.normal(size=(90, 4)), random.integers(3, size=90) * 10**12
    clusters = [
        (columns, np.sort(random.choice(90, random.integers(1, 30), replace=False)))
        for columns in ([0], [1], [0, 1], [0, 2], [1, 2], [0, 1, 2], [3])
        for _ in range(random.integers(1, 5))
    ]
    output = SearchOutput(build_clusters(clusters[:2]), build_clusters(clusters), 7)
    expected = reference.compute_subspace_scores(values, clusters, truth)
    expected["coverage"] = len({*clusters[0][1], *clusters[1][1]}) / 90
    assert score_search(values, output, truth, True, execution) == (pytest.approx(expected), {})
    assert list(score_search(values, output, None, False, execution)[0]) == ["coverage"]


@pytest.mark.parametrize(
    ("clusters", "expected"),
    [([], {"coverage": 0}), ([([0], [0, 1]), ([1], [1])], {"coverage": 2 / 3, "purity": 0.75})],
)
def test_scores_without_enough_clusters_are_undefined(clusters, expected, execution):
    output = SearchOutput(build_clusters(clusters), build_clusters(clusters), 3)
    values, undefined = score_search(np.eye(3), output, np.arange(3), True, execution)
    assert values == expected
    assert set(undefined) == {"purity", "silhouette", "silhouette_all_rows"} - set(expected)


@pytest.mark.parametrize("seed", range(20))
def test_e4sc_matches_the_reference_on_large_unsorted_and_repeated_indices(seed):
    random = np.random.default_rng(seed)
    rows, columns = random.integers(2**31, size=40), random.integers(random.choice([6, 2**31]), size=6)
    found, truth = (
        [
            (random.choice(columns, random.integers(1, 5)), random.choice(rows, random.integers(1, 30)))
            for _ in range(random.integers(1, 9))
        ]
        for _ in range(2)
    )
    assert compute_e4sc(build_clusters(found), build_clusters(truth)) == pytest.approx(
        reference.compute_e4sc(found, truth)
    )
    assert compute_e4sc(build_clusters(found), build_clusters(found[::-1])) == 1


def test_e4sc_of_empty_and_disjoint_lists():
    empty, one, other, no_cells = (
        build_clusters(pairs) for pairs in ([], [([0], [1])], [([1], [1])], [([], [])])
    )
    assert compute_e4sc(empty, empty) == 1
    assert (
        compute_e4sc(empty, one)
        == compute_e4sc(one, empty)
        == compute_e4sc(one, other)
        == compute_e4sc(no_cells, one)
        == 0
    )
