"""What the search finds, on tables whose clusters are known."""

import numpy as np
import pytest
from sklearn.datasets import make_circles, make_moons

from covey_service.engines.subspace.auto import AutoEngine
from covey_service.engines.subspace.base import SearchOptions
from covey_service.evaluation.e4sc import compute_e4sc
from covey_service.runtime.execution import ExecutionContext
from testkit import planted, public_data, subspace_truth
from testkit.subspace_truth import build_clusters


def find_clusters(values):
    return AutoEngine().search(values, SearchOptions(), ExecutionContext()).clusters


def assert_found(values, truth, min_e4sc):
    clusters = find_clusters(values)
    assert len(clusters) == len(truth)
    assert compute_e4sc(clusters, build_clusters(truth)) >= min_e4sc


@pytest.mark.parametrize("name", subspace_truth.OPENSUBSPACE)
def test_opensubspace(name):
    assert_found(*subspace_truth.load_opensubspace(public_data.get_path("opensubspace"), name), 0.97)


def test_nested_clusters_are_both_found():
    values, truth = subspace_truth.load_opensubspace(public_data.get_path("opensubspace"), "D10")
    clusters = find_clusters(values)
    by_columns = {tuple(columns): rows for columns, rows in zip(clusters.columns, clusters.rows)}
    assert [(len(columns), len(rows)) for columns, rows in truth[:2]] == [(5, 301), (8, 151)]
    for columns, rows in truth[:2]:
        assert len(np.setxor1d(by_columns[tuple(columns)], rows)) <= 3


@pytest.mark.parametrize("name", subspace_truth.ELKI)
def test_elki(name):
    values, truth = subspace_truth.load_elki(public_data.get_path("elki"), name)
    assert_found(values, truth, 0.93)
    assert {tuple(columns) for columns in find_clusters(values).columns} == {
        tuple(columns) for columns, _ in truth
    }


@pytest.mark.parametrize("name", planted.CASES)
def test_generated_clusters(name):
    # Noise that falls on a curve cannot be told from it.
    assert_found(*planted.CASES[name](0), 0.8 if name.split()[0] in planted.CURVES else 0.9)


@pytest.mark.parametrize("make", [make_moons, lambda *size, **rest: make_circles(*size, factor=0.5, **rest)])
def test_adjacent_shapes_are_not_merged(make):
    values, labels = make(1000, noise=0.04, random_state=0)
    assert_found(values, [(np.arange(2), np.flatnonzero(labels == label)) for label in (0, 1)], 0.95)


@pytest.mark.parametrize("shape", [(150, 8), (1500, 5)])
@pytest.mark.parametrize("name", planted.NULLS)
def test_independent_columns_give_no_cluster(name, shape):
    tables = (planted.NULLS[name](np.random.default_rng(seed), shape) for seed in range(20))
    assert sum(len(find_clusters(values)) > 0 for values in tables) <= 1


def test_point_mass_is_a_cluster():
    values = np.random.default_rng(0).random((500, 4))
    values[:50] = values[0]
    assert_found(values, [(np.arange(4), np.arange(50))], 0.9)


@pytest.mark.parametrize("name", ["banknote", "seeds", "vertebral_3c", "winequality_red", "yeast"])
def test_real_tables_give_short_lists(name):
    assert 1 <= len(find_clusters(public_data.load_matrix(f"uci/{name}.csv")[0])) <= 15


def test_skewed_spending_is_correlation_and_not_a_cluster():
    values = public_data.load_matrix("uci/wholesale.csv")[0]
    output = AutoEngine().search(values, SearchOptions(), ExecutionContext())
    assert len(output.clusters) == 0
    assert [group.tolist() for group in output.correlated_columns] == [[2, 3, 5]]  # milk, grocery, detergents
