"""Tables with correlated, categorical or incomplete columns."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_wine

from covey_service.engines.subspace.auto import AutoEngine
from covey_service.engines.subspace.base import SearchOptions
from covey_service.evaluation.e4sc import compute_e4sc
from covey_service.runtime.execution import ExecutionContext
from testkit import correlated, planted
from testkit.subspace_truth import build_clusters, compute_best_f1, compute_class_f1


def run_search(values, **options):
    return AutoEngine().search(values, SearchOptions(**options), ExecutionContext())


@pytest.mark.parametrize("shape", [(300, 8), (2000, 12)])
@pytest.mark.parametrize("name", correlated.UNIMODAL)
def test_unimodal_table_has_correlated_columns_and_no_cluster(name, shape):
    output = run_search(correlated.UNIMODAL[name](np.random.default_rng(0), shape))
    assert len(output.clusters) == 0
    assert len(output.correlated_columns) > 0


def test_correlated_groups_exclude_independent_columns():
    values = correlated.draw_correlated_pair(np.random.default_rng(0), (500, 6))
    values[:, 5] = np.exp(-values[:, 3] + 0.3 * values[:, 5])
    assert [group.tolist() for group in run_search(values).correlated_columns] == [[0, 1], [3, 5]]


@pytest.mark.parametrize("seed", range(3))
def test_clusters_in_a_factor_background(seed):
    values, truth = correlated.make_factor_clusters(seed)
    assert compute_e4sc(run_search(values).clusters, build_clusters(truth)) >= 0.93


@pytest.mark.parametrize("load_table", [load_breast_cancer, load_wine])
def test_real_classes_are_found_and_recur(load_table):
    values, classes = load_table(return_X_y=True)
    values = np.ascontiguousarray(values)
    output = run_search(values, builds_model=True)
    assert compute_class_f1(list(output.clusters.rows), classes) >= 0.9
    assert output.clusters.rows.sizes.max() < 0.8 * len(values)
    assigned = AutoEngine().create_assigner(output.state)(values, ExecutionContext())
    assert np.array_equal(assigned.values, output.clusters.rows.values)
    kept_rows = np.flatnonzero(np.arange(len(values)) % 100)
    refits = [kept_rows[rows] for rows in run_search(values[kept_rows]).clusters.rows]
    assert min(compute_best_f1(rows, refits) for rows in output.clusters.take(np.arange(2)).rows) >= 0.9


def test_nested_cluster_names_its_parent():
    values, truth = planted.make_nested(0)
    output = run_search(values)
    sizes, parents = output.clusters.rows.sizes, output.diagnostics.parents
    assert np.count_nonzero(parents >= 0) == len(truth) // 2
    assert sizes[parents >= 0] / sizes[parents[parents >= 0]] == pytest.approx(0.5, abs=0.05)
    assert (output.diagnostics.lifts > 2.5).all()
    assert (output.diagnostics.stabilities > 0.9).all()


def test_cluster_of_categories_and_a_range():
    rng = np.random.default_rng(0)
    values = np.column_stack(
        [rng.integers(4, size=(2000, 3)), rng.integers(2, size=2000), rng.random((2000, 3))]
    )
    values[:250, 1], values[:250, 3], values[:250, 5] = 2, 1, rng.normal(0.7, 0.015, 250)
    clusters = run_search(values, categorical_columns=[0, 1, 2]).clusters
    assert [columns.tolist() for columns in clusters.columns] == [[1, 3, 5]]
    assert compute_best_f1(np.arange(250), list(clusters.rows)) >= 0.9


def test_independent_categories_give_no_cluster():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.integers([2, 2, 3, 5, 9], size=(1500, 5)), rng.normal(size=(1500, 2))])
    assert len(run_search(values, categorical_columns=range(5)).clusters) == 0


@pytest.mark.parametrize("draw_table", [planted.NULLS["log-normal"], correlated.draw_factor_model])
def test_missing_values_cause_no_cluster(draw_table):
    rng = np.random.default_rng(0)
    values = draw_table(rng, (1500, 8))
    values[rng.random(values.shape) < np.linspace(0, 0.5, 8)] = np.nan
    assert len(run_search(values).clusters) == 0


def test_rows_with_missing_values_join_their_cluster():
    values, truth = planted.make_planted_clusters(0, dimensions=(4, 8))
    values[np.random.default_rng(0).random(values.shape) < 0.08] = np.nan
    assert compute_e4sc(run_search(values).clusters, build_clusters(truth)) >= 0.93
